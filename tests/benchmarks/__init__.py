"""Measurements, not tests. From the `tests` folder: `python -m benchmarks --help`."""
