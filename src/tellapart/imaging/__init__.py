"""Finding, decoding and resizing images."""
