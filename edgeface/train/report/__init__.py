"""The HTML reports that `train` and `evaluate` write."""
