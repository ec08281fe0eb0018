"""Attention within patches of each sample's rows, as in Point Transformer V3."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.extend import Cause, Tensor, fault_when, raise_if_known, require_tensor, tensor_on
from jaxsparse.kernels.attention import attention
from jaxsparse.kernels.indexing import put_rows, take_rows
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.kernels.segments import segments
from jaxsparse.tensor import Fault
from jaxsparse.tensor.arguments import as_array, as_float, as_int32, static_int
from jaxsparse.tensor.base import T


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Patches:
    """P patches of up to K rows, from `js.patches`. Each live row is a query of exactly one.

    Attributes:
      rows: int32 [P, K]: a patch's queries, then the keys that it borrows, then -1.
      sizes: int32 [P, 2]: its numbers of queries and of keys, which include the queries.
      slots: int32 [N]: where each row is a query, as an index into `rows.ravel()`; -1 on padding.
      batch: int32 [N], the tensor's.
      fault: the tensor's, and a mismatch if the order has left out a row.
    """

    rows: jax.Array
    sizes: jax.Array
    slots: jax.Array
    batch: jax.Array
    fault: Fault


def patches(x: Tensor[Any], size: int, order: Any = None) -> Patches:
    """Cuts each sample's rows into runs of `size`. Their number P depends only on the shapes.

    A short last patch borrows the rows before it as keys, so that it has `size` of them. A sample
    of fewer rows is one short patch. No patch has rows of two samples.

    Args:
      x: voxels or points.
      size: K.
      order: int [N], each row once, as from `js.curve_order`. By default rows keep their order.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> cut = js.patches(x, 1024, js.curve_order(x, "hilbert"))
      >>> js.patch_attention(js.cat([x, x, x]), cut, num_heads=2).feats.shape
      (2, 4)
    """
    layout, size = require_tensor(x, Tensor, "patches").layout, static_int(size, "size", 1)
    order = as_int32(np.arange(layout.rows) if order is None else order, "order")
    if order.shape != (layout.rows,):
        raise SparseError(f"order must be [{layout.rows}], each row once; got shape {order.shape}")
    rows, sizes, slots, lost = _cut(x.batch, order, x.batch_size, max(min(size, layout.rows), 1))
    fault = raise_if_known(fault_when({Cause.MISMATCH: lost}), lambda: "Here, order lacks a row.")
    return Patches(rows, sizes, slots, x.batch, x.fault | fault)


def patch_attention(
    qkv: T, patches: Patches, num_heads: int, *, positions: Any = None, rope_base: float = 10.0
) -> T:
    """Maps features [N, 3C] to [N, C]: each row attends to the keys of its patch.

    Args:
      qkv: the queries, keys and values side by side, each split into heads of C / num_heads.
      patches: made from a tensor with the same rows.
      num_heads: the results of which are concatenated.
      positions: float [N, D], for a rotary embedding. A head splits into a part for each axis, and
        in a part of 2n channels the pair (i, i + n) of q and k turns by the angle
        `position * rope_base ** (-i / n)`. Keep them near zero, as angles are float32.
      rope_base: see `positions`.

    Examples:
      >>> qkv = js.SparseTensor([[0.0, 0, 1], [0, 0, 3], [0, 0, 8]], [[0, 0], [0, 1], [1, 0]])
      >>> js.patch_attention(qkv, js.patches(qkv, 2), num_heads=1).feats.tolist()
      [[2.0], [2.0], [8.0]]
    """
    layout = require_tensor(qkv, Tensor, "patch_attention").layout
    heads, feats = static_int(num_heads, "num_heads", 1), as_float(qkv.feats)
    if not isinstance(patches, Patches) or patches.batch.shape != (layout.rows,):
        raise SparseError("patch_attention needs js.patches(x, size) of a tensor with these rows")
    if feats.shape[1] == 0 or feats.shape[1] % (3 * heads):
        raise SparseError(
            f"{feats.shape[1]} channels do not split into queries, keys and values of {heads} heads"
        )
    if positions is not None:
        feats = _rotated(feats, _checked(positions, qkv, heads), heads, float(rope_base))
    mismatch = raise_if_known(fault_when({Cause.MISMATCH: patches.batch != qkv.batch}))
    out = attention(feats, patches.rows, patches.sizes, heads)
    result: Any = tensor_on(out, layout.with_fault(patches.fault | mismatch), masked=True)
    return result


@functools.partial(jax.jit, static_argnums=(2, 3))
def _cut(batch: jax.Array, order: jax.Array, samples: int, size: int) -> tuple[jax.Array, ...]:
    grouped, starts = segments(take_rows(batch + 1, order)[None] - 1, samples)
    counts = jnp.diff(starts)
    firsts = jnp.cumulative_sum(-(-counts // size), dtype=jnp.int32, include_initial=True)
    patch = jnp.arange((len(batch) + samples * (size - 1)) // size, dtype=jnp.int32)
    sample = jnp.searchsorted(firsts[1:], patch, side="right")
    count, before = take_rows(counts, sample), (patch - firsts[sample]) * size
    queries, keys = (count - before).clip(0, size)[:, None], count.clip(max=size)[:, None]
    slot = jnp.arange(size, dtype=jnp.int32)
    place = (starts[sample] + before)[:, None] + jnp.where(slot < queries, slot, slot - size)
    rows = jnp.where(slot < keys, take_rows(take_rows(order, grouped), place), -1)
    own = jnp.where(slot < queries, rows, -1).ravel()
    slots = put_rows(jnp.full_like(batch, -1), own, jnp.arange(rows.size, dtype=jnp.int32))
    live = (batch >= 0) & (batch < samples)
    lost = (live & (slots < 0)).any() | (starts[-1] != live.sum())
    return rows, jnp.hstack([queries, keys]), slots, lost


def _checked(positions: Any, qkv: Tensor[Any], heads: int) -> jax.Array:
    positions, (rows, channels) = as_float(as_array(positions, "positions")), qkv.feats.shape
    if positions.ndim != 2 or len(positions) != rows or positions.shape[1] == 0:
        raise SparseError(f"positions must be [{rows}, D]; got shape {positions.shape}")
    if (width := channels // (3 * heads)) % (2 * positions.shape[1]):
        raise SparseError(
            f"a rotary embedding in {positions.shape[1]}-D needs heads of a multiple of "
            f"{2 * positions.shape[1]} channels, not {width}"
        )
    return jnp.where(qkv.mask[:, None], positions, 0)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _rotated(qkv: jax.Array, positions: jax.Array, heads: int, base: float) -> jax.Array:
    (rows, axes), channels, wide = positions.shape, qkv.shape[1] // 3, accumulator(qkv.dtype)
    pairs = channels // (2 * axes * heads)
    rates = jnp.asarray(base ** (-np.arange(pairs) / pairs), wide)
    angles = positions[:, None, :, None].astype(wide) * rates
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b = jnp.unstack(qkv[:, : 2 * channels].reshape(rows, 2 * heads, axes, 2, pairs), axis=3)
    turned = jnp.stack([a * cos - b * sin, b * cos + a * sin], axis=3).astype(qkv.dtype)
    return jnp.hstack([turned.reshape(rows, 2 * channels), qkv[:, 2 * channels :]])
