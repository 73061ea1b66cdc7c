"""The voxel kernels for CUDA: twins of those in `cpu`, in float32 throughout."""
