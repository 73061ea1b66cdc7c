"""The rendering kernels for a CPU. On CUDA, torch compiles the same formulas."""
