"""The formats of smalti's results."""
