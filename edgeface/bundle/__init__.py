"""Bundles: signed files that transfer a model from the admin host to a door."""
