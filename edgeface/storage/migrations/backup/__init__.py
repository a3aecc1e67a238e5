"""Migrations of door backup formats. Those of its encryption are in `bundle.migrations`."""
