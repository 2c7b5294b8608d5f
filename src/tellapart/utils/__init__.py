"""Helpers with no knowledge of the other packages."""
