"""Weights from TorchSparse, MinkowskiEngine and spconv, and the input that they expect."""

from jaxsparse.interop.kernels import minkowski_kernel, spconv_kernel, torchsparse_kernel
from jaxsparse.interop.networks import load_minkowski, load_spconv, load_torchsparse
from jaxsparse.interop.preprocessing import SpvnasInput, spvnas_input

__all__ = [
    "SpvnasInput",
    "load_minkowski",
    "load_spconv",
    "load_torchsparse",
    "minkowski_kernel",
    "spconv_kernel",
    "spvnas_input",
    "torchsparse_kernel",
]
