"""Clustering of a graph: exact single, complete, average and Ward linkage, and multicuts."""
