"""Random graphs, and the promises that every result must keep. See `python -m properties -h`."""
