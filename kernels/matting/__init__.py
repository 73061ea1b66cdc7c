"""Kernels that work along an outline: bands, keying, and alpha matting."""
