"""The benchmark. Run `python -m tests.bench --help`."""
