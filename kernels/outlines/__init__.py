"""Kernels that trace the outlines of labels, and simplify them."""
