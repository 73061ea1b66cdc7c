"""Readers of scene formats."""
