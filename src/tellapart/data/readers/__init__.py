"""One reader for each kind of DATA argument: a directory, a label table or an archive."""
