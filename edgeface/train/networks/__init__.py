"""Download of the pretrained networks, and their optimisation for speed and size."""
