"""Errors, file handling, names and other utilities that every package may import."""
