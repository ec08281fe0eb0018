"""Weights from TorchSparse, MinkowskiEngine and spconv."""

from jaxsparse.interop.kernels import minkowski_kernel, spconv_kernel, torchsparse_kernel
from jaxsparse.interop.networks import load_minkowski, load_spconv, load_torchsparse

__all__ = [
    "load_minkowski",
    "load_spconv",
    "load_torchsparse",
    "minkowski_kernel",
    "spconv_kernel",
    "torchsparse_kernel",
]
