"""Benchmarks of training time, memory and accuracy."""
