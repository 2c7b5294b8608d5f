"""Benchmarks of `tellapart ui`."""
