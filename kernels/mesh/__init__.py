"""Rasterizing triangle meshes, and sampling photographs on them."""
