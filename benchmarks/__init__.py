"""Benchmarks against other libraries. Run them with `make bench`."""
