"""Reads images. `images.open_image` gives a header, and the whole image is one window of it."""
