"""The HTTP routes of the UI, one module per subject. They are private to its page."""
