"""Argument parsing and output functions shared by several commands."""
