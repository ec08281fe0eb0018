"""A tensor's samples side by side, for attention and other work on all pairs of a sample."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError
from jaxsparse.extend import (
    Tensor,
    mark_fault,
    raise_if_known,
    require_tensor,
    sample_rows,
    tensor_on,
)
from jaxsparse.kernels.indexing import put_rows, take_rows
from jaxsparse.kernels.segments import segments
from jaxsparse.ops.gather_scatter import gather, gather_rows
from jaxsparse.tensor import Fault
from jaxsparse.tensor.arguments import as_array, static_int
from jaxsparse.tensor.base import T
from jaxsparse.tensor.fault import overflow_fault


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Padded:
    """Each of B samples in R rows: its own in order, then zeros.

    Attributes:
      feats: [B, R, C]; NaN after a fault.
      places: [B, R, D], the voxels' coordinates or the points' positions.
      mask: bool [B, R], the live rows.
      index: int32 [B, R], the tensor's row, or -1.
      fault: the tensor's, and an overflow if a sample has more than R rows.
    """

    feats: jax.Array
    places: jax.Array
    mask: jax.Array
    index: jax.Array
    fault: Fault


def to_padded(x: Tensor[Any], *, rows: int | None = None) -> Padded:
    """Returns voxels or points with an axis for the samples. Unlike `unbatch`, it works in `jit`.

    Args:
      x: features [N, C].
      rows: R, for each sample. The default follows the largest sample, as `collate` or a
        `CapacityPlan` has counted it. Without that, it is counted here, or inside a trace is N.

    Examples:
      >>> x = js.SparseTensor([[1.0], [3.0], [8.0]], [[0, 0], [0, 1], [1, 0]])  # two samples
      >>> js.to_padded(x, rows=2).feats[..., 0].tolist()
      [[1.0, 3.0], [8.0, 0.0]]
    """
    layout = require_tensor(x, Tensor, "to_padded").layout
    rows = sample_rows(layout) if rows is None else static_int(rows, "rows")
    index, overflow = _rows_by_sample(x.batch, x.batch_size, rows)
    fault = x.fault | raise_if_known(overflow)
    feats, places = gather(x.feats, index), gather(layout.places, index)
    return Padded(mark_fault(feats, fault), places, index >= 0, index, fault)


def from_padded(array: Any, x: T) -> T:
    """Returns x with the features `array` [batch_size, R, C], laid out as by `to_padded`.

    Examples:
      >>> x = js.SparseTensor([[1.0], [3.0], [8.0]], [[0, 0], [0, 1], [1, 0]])  # two samples
      >>> js.from_padded(2 * js.to_padded(x, rows=2).feats, x).feats.tolist()
      [[2.0], [6.0], [16.0]]
    """
    layout = require_tensor(x, Tensor, "from_padded's second argument").layout
    array = as_array(array, "from_padded's first argument")
    if array.ndim != 3 or len(array) != x.batch_size:
        raise SparseError(f"from_padded needs [{x.batch_size}, rows, C]; got shape {array.shape}")
    index, overflow = _rows_by_sample(x.batch, x.batch_size, array.shape[1])
    slots = jnp.arange(index.size, dtype=jnp.int32)
    slots = put_rows(jnp.full_like(x.batch, -1), index.ravel(), slots)
    feats = gather_rows(array.reshape(index.size, array.shape[2]), slots)
    return tensor_on(feats, layout.with_fault(raise_if_known(overflow)), masked=True)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _rows_by_sample(batch: jax.Array, samples: int, rows: int) -> tuple[jax.Array, Fault]:
    order, starts = segments(batch[None], samples)
    slots = starts[:-1, None] + jnp.arange(rows, dtype=jnp.int32)
    index = jnp.where(slots < starts[1:, None], take_rows(order, slots), -1)
    return index, overflow_fault(jnp.diff(starts).max(), rows, ())
