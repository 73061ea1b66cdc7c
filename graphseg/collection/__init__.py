"""Runs a job over a collection of images."""
