"""Serialisable feature stages and scoring heads. Inference only."""
