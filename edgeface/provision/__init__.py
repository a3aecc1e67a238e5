"""Door provisioning and maintenance: setup, diagnostics, updates and backups."""
