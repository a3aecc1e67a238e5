"""Speed and memory benchmarks, optionally compared with OpenCV's face pipeline."""
