"""Polygons of labels, in memory and in tiles."""
