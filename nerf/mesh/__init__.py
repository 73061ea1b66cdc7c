"""From a field to a triangle mesh of its subject."""
