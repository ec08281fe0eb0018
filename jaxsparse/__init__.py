"""Sparse convolution for point clouds in JAX and Flax."""

__version__ = "0.1.0"

from jaxsparse import data, models, nn
from jaxsparse.errors import BackendError, CapacityError, SparseError
from jaxsparse.kernels import backend
from jaxsparse.ops import (
    conv,
    conv_transpose,
    devoxelize,
    gather,
    moments,
    save_maps,
    scatter,
    voxelize,
)
from jaxsparse.tensor import (
    Fault,
    Grid,
    SparseTensor,
    TensorField,
    cat,
    check,
    expand_shard,
    squeeze_shard,
)

__all__ = [
    "BackendError",
    "CapacityError",
    "Fault",
    "Grid",
    "SparseError",
    "SparseTensor",
    "TensorField",
    "backend",
    "cat",
    "check",
    "conv",
    "conv_transpose",
    "data",
    "devoxelize",
    "expand_shard",
    "gather",
    "models",
    "moments",
    "nn",
    "save_maps",
    "scatter",
    "squeeze_shard",
    "voxelize",
]
