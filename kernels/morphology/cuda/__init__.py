"""The morphology kernels of a GPU."""
