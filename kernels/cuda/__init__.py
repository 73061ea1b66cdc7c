"""CUDA kernels and their drivers, on CuPy arrays and CuPy's current stream.

An array's first axis runs over a batch of pictures of one size. A batch has fewer than 2³¹ pixels,
and shares one mask. No result depends on the order in which threads run, except for the last bits
of sums of floats.
"""
