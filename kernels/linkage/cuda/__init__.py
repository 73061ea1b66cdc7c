"""CUDA kernels and their drivers, on CuPy arrays and CuPy's current stream."""
