"""The scores that `smalti.metrics` offers."""
