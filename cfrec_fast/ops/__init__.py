"""The native kernels as torch operators, and the tensors they work on."""

from cfrec_fast.ops.native import choose_device, info

__all__ = ["choose_device", "info"]
