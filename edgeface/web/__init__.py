"""The door's web page, the admin console, and their shared server, security and templates."""
