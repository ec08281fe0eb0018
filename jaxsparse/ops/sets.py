"""Operations on sets of voxels: dropping some, joining two, and finding one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError
from jaxsparse.kernels.indexing import take_rows
from jaxsparse.kernels.kernel_map import Window, kernel_map
from jaxsparse.ops.gather_scatter import gather_rows, reduce_rows
from jaxsparse.tensor import Grid, SparseTensor
from jaxsparse.tensor.arguments import as_array, as_int32
from jaxsparse.tensor.base import require_tensor
from jaxsparse.tensor.grid import first_rows


def prune(x: SparseTensor, keep: Any, capacity: int | None = None) -> SparseTensor:
    """Drops voxels.

    Args:
      x: features on N rows.
      keep: bool [N]. What it says of padding rows does not matter.
      capacity: without one, the dropped rows become padding where they are. With one, the kept
        rows close up, in order, into that many.
    """
    grid, keep = require_tensor(x, SparseTensor, "prune").grid, as_array(keep, "keep")
    if keep.shape != (grid.rows,) or keep.dtype != bool:
        raise SparseError(
            f"keep must be bool [{grid.rows}], one for each row; got {keep.dtype} {keep.shape}"
        )
    keep &= grid.mask
    if capacity is None:
        coords = _coords_at(
            grid.coords, jnp.where(keep, jnp.arange(grid.rows, dtype=jnp.int32), -1)
        )
        return SparseTensor.on(x.feats, dataclasses.replace(grid, coords=coords))
    rows, fault = first_rows(keep, capacity, grid.stride)
    grid = dataclasses.replace(grid, coords=_coords_at(grid.coords, rows)).with_fault(fault)
    return SparseTensor.on_masked(gather_rows(x.feats, rows), grid)


def union(x: SparseTensor, y: SparseTensor, capacity: int | None = None) -> SparseTensor:
    """Returns the voxels of either tensor, sorted, with the features added where both have one.

    The default `capacity` is the rows of both together, which always suffices.
    """
    a, b = (require_tensor(each, SparseTensor, "union").grid for each in (x, y))
    a.require_same_space(b, "union")
    if a.stride != b.stride:
        raise SparseError(f"union: strides {a.stride} and {b.stride} differ")
    if x.feats.shape[1] != y.feats.shape[1]:
        raise SparseError(f"union: {x.feats.shape[1]} and {y.feats.shape[1]} channels differ")
    cells, feats = jnp.concatenate([a.coords, b.coords]), jnp.concatenate([x.feats, y.feats])
    grid, index = Grid.grown(cells, a.stride, a.with_fault(b.fault), capacity)
    return SparseTensor.on_masked(reduce_rows(feats, index, grid.rows, "sum"), grid)


def lookup(x: SparseTensor, coords: Any) -> jax.Array:
    """Returns int32 [...]: the row of x at each of `coords` [..., 1+D], or -1 if there is none.

    The coords are in x's cells, with the batch index first. They may repeat.
    """
    grid, coords = require_tensor(x, SparseTensor, "lookup").grid, as_int32(coords, "coords")
    if coords.shape[-1:] != (1 + grid.ndim,):
        raise SparseError(
            f"coords must be [..., {1 + grid.ndim}], the batch index first; got {coords.shape}"
        )
    found = kernel_map(grid.coords, coords.reshape(-1, 1 + grid.ndim), Window.cube(1, grid.ndim))
    return found.reshape(coords.shape[:-1])


def _coords_at(coords: jax.Array, rows: jax.Array) -> jax.Array:
    """Returns `coords[rows]`, with padding where a row is -1."""
    taken = take_rows(coords, rows)
    return taken.at[:, 0].set(jnp.where(rows >= 0, taken[:, 0], -1))
