"""Kernels of the distance transform, the watershed and the detection of objects."""
