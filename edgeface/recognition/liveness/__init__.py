"""Liveness cues for presentation attack detection (PAD, ISO/IEC 30107)."""
