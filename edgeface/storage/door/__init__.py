"""The door database: the audit log, the access list, and the door's local overrides."""
