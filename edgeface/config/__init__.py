"""The schema and parser of door.toml, the door's configuration file."""
