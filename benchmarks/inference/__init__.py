"""Benchmarks of prediction throughput."""
