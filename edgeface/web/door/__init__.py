"""The door's web page. Imported only when door.toml has a [web] section."""
