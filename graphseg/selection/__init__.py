"""Selections that grow from seeds through a hierarchy."""
