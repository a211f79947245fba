"""The project's benchmarks. Run `python -m bench --help`."""
