"""Migrations from older stored formats, with one subpackage per database.

`vNNN_*.py` upgrades format N - 1 to N, and the subpackage lists these in order as `MIGRATIONS`.
`Database` runs the pending ones once, when it opens the file. A released migration must not change.
"""
