"""One module per command: its options, its call to the API, and the summary that it prints."""
