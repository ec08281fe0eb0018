"""Nearest neighbours and farthest-point sampling, within each sample."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.extend import Tensor, mark_fault, require_same_space, require_tensor
from jaxsparse.kernels.kd_tree import squared_distance
from jaxsparse.kernels.neighbours import farthest, nearest
from jaxsparse.kernels.norm import with_value
from jaxsparse.ops.gather_scatter import gather
from jaxsparse.tensor import SparseTensor
from jaxsparse.tensor.arguments import static_int

_LOW = 4096  # Cells.


def knn(x: Tensor[Any], queries: Tensor[Any], k: int) -> tuple[jax.Array, jax.Array]:
    """Finds, for each of M queries, the k nearest rows of x in the same sample.

    Either may be voxels or points; voxel c lies at `c * stride`. The search is exact. It uses a
    k-d tree, so a query's time grows with the logarithm of the rows, and memory with `M * k`.

    Returns:
      index: int32 [M, k], nearest first; of equally near rows, the earlier. -1 where the sample
        has too few, and for padding.
      distance: [M, k], in finest cells, and differentiable in positions. Infinite where the index
        is -1, and NaN after a fault.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> index, distance = js.knn(x, x, 2)
      >>> index[2].tolist(), distance[2].tolist()
      ([2, 1], [0.0, 3.0])
    """
    return _search(x, queries, math.inf, k, "knn")


def radius_search(
    x: Tensor[Any], queries: Tensor[Any], radius: Any, k: int
) -> tuple[jax.Array, jax.Array]:
    """`knn` among the rows that are at most `radius` finest cells from a query.

    Both results are [M, k]. Where more than k rows are that near, they are the nearest k, so a
    query has all of its neighbours if its last index is -1. The radius may be traced.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.radius_search(x, x, radius=1.5, k=2)[0].tolist()
      [[0, 1], [1, 0], [2, -1]]
    """
    if jnp.ndim(radius) or not (isinstance(radius, jax.core.Tracer) or radius >= 0):
        raise SparseError(f"radius must be one number, of 0 cells or more; got {radius}")
    return _search(x, queries, radius, k, "radius_search")


def farthest_points(x: Tensor[Any], count: int) -> jax.Array:
    """Returns int32 [batch_size, count]: rows of each sample that cover it evenly.

    The first is the sample's first row. Each next one is the farthest from those before it, and of
    equally far rows the earlier. -1 follows a sample's last row, and is all there is after a fault.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.farthest_points(x, 2).tolist()
      [[0, 2]]
    """
    require_tensor(x, Tensor, "farthest_points")
    index = farthest(_places(x), x.batch, x.batch_size, static_int(count, "count", 1))
    return jnp.where(x.fault.occurred, -1, index)


def _search(
    x: Tensor[Any], queries: Tensor[Any], radius: Any, k: int, name: str
) -> tuple[jax.Array, jax.Array]:
    layout = require_tensor(x, Tensor, f"{name}'s first argument").layout
    require_same_space(layout, require_tensor(queries, Tensor, f"{name}'s queries").layout, name)
    k, places, wanted = static_int(k, "k", 1), _places(x), _places(queries)
    index, squares = nearest(places, x.batch, wanted, queries.batch, radius, x.batch_size, k)
    return index, mark_fault(_distances(places, wanted, index, squares), x.fault | queries.fault)


@jax.jit
def _distances(places: jax.Array, wanted: jax.Array, index: jax.Array, known: Any) -> jax.Array:
    squares = with_value(squared_distance(wanted[:, None], gather(places, index)), known)
    apart = squares > 0  # The root has no derivative at zero.
    distance = jnp.where(apart, jnp.sqrt(jnp.where(apart, squares, 1)), 0)
    return jnp.where(index >= 0, distance, jnp.inf)


def _places(x: Tensor[Any]) -> jax.Array:
    """Returns [N, 2, D]: a high and a low part, as one float cannot tell far cells apart."""
    places = jnp.where(x.mask[:, None], x.layout.places, 0)
    low = jnp.fmod(places, _LOW)
    parts = jnp.stack([jax.lax.stop_gradient(places - low), low], axis=1)
    if isinstance(x, SparseTensor):
        return parts.astype(jnp.float32) * np.array(x.stride, np.float32)
    return parts
