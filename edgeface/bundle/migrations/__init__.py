"""The older formats of bundles, and of the encryption of door and key backups.

`vNNN_*.py` reads format N - 1. These files are signed or encrypted, so they are converted in memory
and never rewritten.
"""
