"""Measurements on the training images that resolve the settings whose value is "auto"."""
