"""The run directory and the schemas of its files."""
