"""Superpixels, features and boundary maps in tiles."""
