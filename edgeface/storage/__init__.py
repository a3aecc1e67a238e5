"""SQLite persistence for the door, the site and the console."""
