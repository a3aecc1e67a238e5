"""The door's side of the protocol: request handling and reports."""
