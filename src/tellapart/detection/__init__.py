"""Object detectors and box tables, which supply the boxes for cropping."""
