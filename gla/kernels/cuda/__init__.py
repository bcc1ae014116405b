"""The fused CUDA decoder: kernels, their launch plan, and the pycuda launcher."""
