"""Sparse convolution for point clouds in JAX and Flax."""

__version__ = "0.1.0"

from jaxsparse import data, interop, models, nn
from jaxsparse.errors import BackendError, CapacityError, SparseError
from jaxsparse.kernels import backend
from jaxsparse.ops import (
    avg_pool,
    broadcast,
    conv,
    conv_transpose,
    devoxelize,
    gather,
    global_pool,
    lookup,
    max_pool,
    moments,
    prune,
    save_maps,
    scatter,
    splat,
    sum_pool,
    union,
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
    "avg_pool",
    "backend",
    "broadcast",
    "cat",
    "check",
    "conv",
    "conv_transpose",
    "data",
    "devoxelize",
    "expand_shard",
    "gather",
    "global_pool",
    "interop",
    "lookup",
    "max_pool",
    "models",
    "moments",
    "nn",
    "prune",
    "save_maps",
    "scatter",
    "splat",
    "squeeze_shard",
    "sum_pool",
    "union",
    "voxelize",
]
