"""The door service: event loop, recognition thread, control socket and integrations."""
