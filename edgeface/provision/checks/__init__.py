"""The checks that `doctor` runs. Each takes a CheckContext and yields CheckResults."""
