"""Reordering, shifting and dropping the coordinate axes of voxels or points."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.extend import (
    Cause,
    Tensor,
    covering_grid,
    fault_when,
    next_generation,
    raise_if_known,
    require_tensor,
    tensor_on,
)
from jaxsparse.kernels.kernel_map import MAX_COORD
from jaxsparse.ops.gather_scatter import reduce_rows
from jaxsparse.tensor import SparseTensor
from jaxsparse.tensor.arguments import one_of, static_int
from jaxsparse.tensor.base import T
from jaxsparse.tensor.layout import Stride


def move_axes(
    x: T,
    axes: Sequence[int] | None = None,
    *,
    offset: Any = 0,
    reduce: str = "mean",
    capacity: int | None = None,
) -> T:
    """Puts each voxel or point at `place[axes] + offset`, and keeps the capacities and the fault.

    Rows stay as they are, unless voxels lose an axis: those that then coincide are reduced, and the
    result is sorted. An offset or a dropped axis begins a generation of capacities, which starts
    with those of x that still hold.

    Args:
      x: features [N, C] on voxels or points.
      axes: the spatial axes to keep, in their new order: (2, 1, 0) turns x, y, z into z, y, x, and
        (0, 1) drops z. Strides follow their axes. The default is all of them.
      offset: a constant, or one for each axis of the result. For voxels it is whole cells of their
        own stride, and for points finest cells. Whole cells never round a point into another voxel.
      reduce: "mean", "sum" or "max", for voxels that merge.
      capacity: the rows of the merged voxels. The default is the planned number, or else N.

    Examples:
      >>> x = js.SparseTensor([[1.0]], [[0, 7, 8, 9]])
      >>> js.move_axes(x, (2, 1, 0)).coords.tolist()
      [[0, 9, 8, 7]]
    """
    layout = require_tensor(x, Tensor, "move_axes").layout
    one_of(reduce, "reduce", ("mean", "sum", "max"))
    axes, voxels = _checked_axes(axes, layout.ndim), isinstance(x, SparseTensor)
    offset = _checked_offset(offset, len(axes), whole=voxels)
    merges = voxels and len(axes) < layout.ndim
    if capacity is not None and not merges:
        raise SparseError(f"capacity={capacity} cannot apply: only voxels that lose an axis merge")

    stride = tuple(layout.stride[axis] if voxels else 1 for axis in axes)
    places = layout.places[:, np.array(axes)]
    if offset.any():
        places = places + offset.astype(np.int32) if voxels else _shifted(places, offset)
        far = layout.mask[:, None] & ((places < -MAX_COORD) | (places > MAX_COORD))
        layout = layout.with_fault(raise_if_known(fault_when({Cause.OUT_OF_RANGE: far})))
    if offset.any() or len(axes) < layout.ndim:
        layout = next_generation(layout, functools.partial(_heir, axes, offset * stride))

    if not voxels:
        return tensor_on(x.feats, dataclasses.replace(layout, positions=places))
    cells = jnp.column_stack([layout.batch, places])
    if not merges:
        return tensor_on(x.feats, dataclasses.replace(layout, coords=cells, stride=stride))
    options: dict[str, Any] = {"capacity": capacity, "bound": layout.rows}
    grid, index = covering_grid(cells, stride, layout, new_sites=False, **options)
    merged: Any = tensor_on(reduce_rows(x.feats, index, grid.rows, reduce), grid, masked=True)
    return merged


def _checked_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    given = [static_int(a, "each of axes", None) for a in axes] if np.ndim(axes) == 1 else []
    chosen = tuple(axis % ndim for axis in given if -ndim <= axis < ndim)
    if not given or len(set(chosen)) != len(given):
        raise SparseError(
            f"axes must list the spatial axes to keep, each once, from 0 to {ndim - 1}; got "
            f"{axes!r}. The batch index is not one of them."
        )
    return chosen


def _checked_offset(offset: Any, ndim: int, whole: bool) -> np.ndarray:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(offset)):
        raise SparseError(
            "offset must be known when tracing. To move points by computed amounts, use "
            "points.replace(positions=...)."
        )
    array = np.asarray(offset, np.float64)
    if array.shape not in ((), (ndim,)) or not (np.abs(array) <= MAX_COORD).all():
        raise SparseError(
            f"offset must be a number within 2^30 of zero, or {ndim} of them, one for each axis "
            f"of the result; got {offset!r}"
        )
    if whole and (array % 1).any():
        raise SparseError(f"voxels move by whole cells, not by {offset!r}")
    return np.broadcast_to(array, ndim)


def _shifted(positions: jax.Array, offset: np.ndarray) -> jax.Array:
    """Adds the offset. Where that is whole cells, no sum is rounded up into the next cell."""
    shift = offset.astype(positions.dtype)
    moved = positions + shift
    value, cell = jax.lax.stop_gradient((moved, jnp.floor(positions) + shift))
    rounded_up = (offset % 1 == 0) & (jnp.floor(value) > cell)
    return moved - jnp.where(rounded_up, value - jnp.nextafter(value, -jnp.inf), 0)


def _heir(axes: tuple[int, ...], shift: np.ndarray, stride: Stride) -> Stride | None:
    """A set gains no voxel by losing an axis, or by a shift that is a multiple of its stride."""
    if len(stride) <= max(axes):
        return None
    kept = tuple(stride[axis] for axis in axes)
    return None if (shift % kept).any() else kept
