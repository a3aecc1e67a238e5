"""Drivers for cameras, locks, GPIO lines and network integrations."""
