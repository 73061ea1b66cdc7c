"""Superpixels, region graphs and segmentations."""
