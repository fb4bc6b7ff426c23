"""The fastest plain PyTorch versions that we could write, in float32, for CPU and CUDA."""
