"""Exports a model for other runtimes. An export never contains the access list."""
