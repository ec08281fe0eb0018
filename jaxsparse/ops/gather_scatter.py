"""Gather and scatter of array rows, where an index outside the array means "none"."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError
from jaxsparse.kernels import gather_scatter as kernels
from jaxsparse.kernels.indexing import take_rows
from jaxsparse.kernels.pick import pick
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.kernels.segment_argmax import segment_argmax
from jaxsparse.kernels.segments import segments
from jaxsparse.tensor.arguments import as_array, as_float, as_int32, one_of, static_int


def gather(rows: Any, index: Any) -> jax.Array:
    """Returns `rows[index]`, with zeros where the index is negative or past the end.

    Args:
      rows: [N, ...].
      index: integers of any shape.

    Returns:
      [*index.shape, ...].

    Examples:
      >>> js.gather(np.array([5.0, 7.0]), np.array([1, -1, 0])).tolist()
      [7.0, 0.0, 5.0]
    """
    rows, index = _as_rows(rows), as_int32(index, "index")
    return gather_rows(_flat(rows), index.ravel()).reshape(index.shape + rows.shape[1:])


def scatter(rows: Any, index: Any, size: int, reduce: str = "sum") -> jax.Array:
    """Reduces the rows that share an index, in a fixed order. Returns [size, ...].

    Args:
      rows: [N, ...].
      index: int [N]. A row whose index is outside `0..size-1` is left out.
      size: the rows of the result. Those that no index names are zero.
      reduce: "sum", "mean" or "max". The first row that holds a maximum gets its gradient.

    Examples:
      >>> js.scatter(np.array([5.0, 7.0, 1.0]), np.array([1, 1, -1]), 2).tolist()
      [0.0, 12.0]
    """
    rows, index, size = _as_rows(rows), as_int32(index, "index"), static_int(size, "size")
    one_of(reduce, "reduce", ("sum", "mean", "max"))
    if index.shape != rows.shape[:1]:
        raise SparseError(f"index must be [{len(rows)}], one for each row; got {index.shape}")
    return reduce_rows(_flat(rows), index, size, reduce).reshape(size, *rows.shape[1:])


@jax.jit
def gather_rows(rows: jax.Array, index: jax.Array) -> jax.Array:
    """`gather` of [N, C] by int32 [M]."""
    if not jnp.issubdtype(rows.dtype, jnp.inexact):
        return take_rows(rows, index)
    return kernels.gather(rows, jnp.ones((1, len(index)), accumulator(rows.dtype)), index[None])


@functools.partial(jax.jit, static_argnums=(2, 3))
def reduce_rows(rows: jax.Array, index: jax.Array, size: int, reduce: str) -> jax.Array:
    """`scatter` of [N, C] by int32 [N], which also takes `reduce="first"`."""
    index = index[None]
    if reduce == "max":
        return greatest_rows(rows, index, size)
    order, starts = segments(index, size)
    counts = jnp.diff(starts)
    if reduce == "first":
        return gather_rows(rows, jnp.where(counts > 0, take_rows(order, starts[:-1]), -1))
    if reduce == "mean":
        rows = as_float(rows)
        shares = 1 / jnp.maximum(counts, 1).astype(accumulator(rows.dtype))
        return kernels.scatter(rows, take_rows(shares, index), index, size)
    if not jnp.issubdtype(rows.dtype, jnp.inexact) and rows.dtype.itemsize < 4:
        rows = rows.astype(jnp.int32)  # A sum of bytes would wrap round.
    return kernels.scatter(rows, jnp.ones(index.shape, accumulator(rows.dtype)), index, size)


def greatest_rows(rows: jax.Array, index: jax.Array, size: int) -> jax.Array:
    """Returns [size, C]: the maxima of `rows` [M, C] in their segments `index` [J, M], or 0."""
    return pick(rows, segment_argmax(rows, index, size), index)


def _as_rows(rows: Any) -> jax.Array:
    array = as_array(rows, "rows")
    if array.ndim == 0:
        raise SparseError("rows must have at least one axis")
    return array


def _flat(rows: jax.Array) -> jax.Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))
