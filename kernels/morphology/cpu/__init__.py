"""The morphology kernels of a CPU."""
