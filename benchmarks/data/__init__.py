"""Benchmarks of duplicate detection and of the image cache."""
