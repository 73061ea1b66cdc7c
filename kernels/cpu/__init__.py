"""Numba kernels and their drivers. Nothing here validates: callers pass checked arrays.

Every raster is three-dimensional here, (depth, height, width), with depth 1 for a picture.
A *row* is one of its depth × height lines.
"""
