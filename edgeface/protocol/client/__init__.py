"""The admin host's side of the protocol: door connections and deployment."""
