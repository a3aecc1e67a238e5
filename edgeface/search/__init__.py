"""Population-based search algorithms, independent of the problem domain."""
