"""The workloads of `python -m tools.bench_growth`."""
