"""Laplacians of region graphs, and their lowest eigenpairs."""
