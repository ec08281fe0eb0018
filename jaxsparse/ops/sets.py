"""Operations on sets of voxels: dropping some, joining two, and finding one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError
from jaxsparse.extend import (
    assume_sorted,
    covering_grid,
    is_sorted,
    require_same_space,
    require_tensor,
    tensor_on,
)
from jaxsparse.kernels.indexing import take_rows
from jaxsparse.kernels.kernel_map import rows_at
from jaxsparse.ops.gather_scatter import gather_rows, reduce_rows
from jaxsparse.ops.windows import cells_of
from jaxsparse.tensor import SparseTensor
from jaxsparse.tensor.arguments import as_array, as_int32
from jaxsparse.tensor.grid import first_rows, padded


def prune(x: SparseTensor, keep: Any, capacity: int | None = None) -> SparseTensor:
    """Drops voxels.

    Args:
      x: features [N, C].
      keep: bool [N]. What it says of padding rows does not matter.
      capacity: without one, the dropped rows become padding where they are. With one, the kept
        rows close up, in order, into that many.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.prune(x, x.feats[:, 0] > 5, capacity=2).coords.tolist()
      [[0, 1], [0, 4]]
    """
    grid, keep = require_tensor(x, SparseTensor, "prune").grid, as_array(keep, "keep")
    if keep.shape != (grid.rows,) or keep.dtype != bool:
        raise SparseError(
            f"keep must be bool [{grid.rows}], one for each row; got {keep.dtype} {keep.shape}"
        )
    keep &= grid.mask
    if capacity is None:
        coords = padded(grid.coords, keep)
        return tensor_on(x.feats, dataclasses.replace(grid, coords=coords))
    rows, fault = first_rows(keep, capacity, grid.stride)
    coords = padded(take_rows(grid.coords, rows), rows >= 0)
    grid = assume_sorted(dataclasses.replace(grid, coords=coords), is_sorted(grid)).with_fault(
        fault
    )
    return tensor_on(gather_rows(x.feats, rows), grid, masked=True)


def union(x: SparseTensor, y: SparseTensor, capacity: int | None = None) -> SparseTensor:
    """Returns the voxels of either tensor, sorted, with the features added where both have one.

    Features [N, C] and [M, C] become [capacity, C]. The default `capacity` is the one planned on x,
    or else N + M, which always suffices.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.union(x, js.SparseTensor([[5.0], [6.0]], [[0, 4], [0, 9]]), 4).feats.tolist()
      [[1.0], [10.0], [105.0], [6.0]]
    """
    a, b = (require_tensor(each, SparseTensor, "union").grid for each in (x, y))
    require_same_space(a, b, "union")
    if a.stride != b.stride:
        raise SparseError(f"union: strides {a.stride} and {b.stride} differ")
    if x.feats.shape[1] != y.feats.shape[1]:
        raise SparseError(f"union: {x.feats.shape[1]} and {y.feats.shape[1]} channels differ")
    cells, feats = jnp.concatenate([a.coords, b.coords]), jnp.concatenate([x.feats, y.feats])
    source = a.with_fault(b.fault)
    grid, index = covering_grid(cells, a.stride, source, new_sites=True, capacity=capacity)
    return tensor_on(reduce_rows(feats, index, grid.rows, "sum"), grid, masked=True)


def lookup(x: SparseTensor, coords: Any) -> jax.Array:
    """Returns int32 [...]: the row of x at each of `coords` [..., 1+D], or -1 if there is none.

    The coords are in x's cells, with the batch index first. They may repeat.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.lookup(x, [[0, 4], [0, 3]]).tolist()
      [2, -1]
    """
    grid, coords = require_tensor(x, SparseTensor, "lookup").grid, as_int32(coords, "coords")
    if coords.shape[-1:] != (1 + grid.ndim,):
        raise SparseError(
            f"coords must be [..., {1 + grid.ndim}], the batch index first; got {coords.shape}"
        )
    return rows_at(cells_of(grid), coords.reshape(-1, 1 + grid.ndim)).reshape(coords.shape[:-1])
