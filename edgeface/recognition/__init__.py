"""Face recognition: the recognizer, the frame pipeline, tracking and liveness."""
