"""The protocol between the admin host and a door: messages, client and server."""
