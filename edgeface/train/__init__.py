"""Training on the admin host: builds a signed bundle from directories of photos."""
