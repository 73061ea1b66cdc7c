"""The grid field."""
