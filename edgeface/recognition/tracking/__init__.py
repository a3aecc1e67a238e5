"""Face tracks, presentations and score pooling across frames."""
