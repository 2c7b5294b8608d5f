"""The `tellapart` command: parse arguments, call the API and format results."""
