"""Benchmarks of calibration, label auditing and cropping."""
