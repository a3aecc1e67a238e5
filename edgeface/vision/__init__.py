"""Image decoding, face detection, alignment, quality assessment and liveness inference."""
