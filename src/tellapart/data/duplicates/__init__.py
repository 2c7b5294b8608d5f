"""Recognise copies of an image from its content, with NumPy alone."""
