"""The version of edgeface."""

__version__ = "0.3.0"
