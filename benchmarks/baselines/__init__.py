"""Reference implementations that share no code with Tellapart."""
