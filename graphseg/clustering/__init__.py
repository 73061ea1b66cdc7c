"""Clustering of the nodes of any graph."""
