"""Functional maps between images, and the nearest-neighbor graph that they run along."""
