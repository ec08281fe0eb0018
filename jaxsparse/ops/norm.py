"""Batch statistics, exact across devices, and normalisation by them."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jaxsparse.errors import SparseError
from jaxsparse.kernels import norm as kernels
from jaxsparse.kernels.barrier import barrier
from jaxsparse.kernels.merge_moments import merge_moments, table_row
from jaxsparse.kernels.primitive import accumulator, in_own_row, no_tangent, vary_together
from jaxsparse.ops.mapped_axes import bound_axis, refuse_untracked_gradient
from jaxsparse.tensor import Fault
from jaxsparse.tensor.arguments import as_array, as_float

Groups = tuple[tuple[int, ...], ...]


def moments(
    feats: Any, mask: Any = None, axis_name: Hashable | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the count, mean and biased variance of each channel. With no row, all are zero.

    Args:
      feats: [..., C].
      mask: the entries that count: of shape `feats.shape[:-1]`, or one that broadcasts to
        `feats.shape`. What the others hold, NaN included, does not matter.
      axis_name: a mapped axis, or a tuple of them, whose devices' rows count together. That costs
        one `pmean`. Outside `shard_map` there are only the local rows.

    Returns:
      An int32 count (a scalar, or [C] if the mask has a channel axis), and the mean and variance,
      [C], in float32 or wider.

    Examples:
      >>> count, mean, variance = js.moments([[1.0], [3.0], [9.0]], mask=[True, True, False])
      >>> int(count), mean.tolist(), variance.tolist()
      (2, [2.0], [1.0])
    """
    rows, mask = masked_rows(as_float(as_array(feats, "feats")), mask)
    count, (mean, var), _ = statistics(rows, mask, Fault(), bound_axis(axis_name), None)
    return count[0] if mask.shape[1] == 1 else count, mean, var


def masked_rows(x: jax.Array, mask: Any, axis: int = -1) -> tuple[jax.Array, jax.Array]:
    """Returns x as [N, C], given its channel axis, and its mask as [N, 1] or [N, C]."""
    if not -x.ndim <= axis < x.ndim:
        raise SparseError(f"an array of shape {x.shape} has no channel axis {axis}")
    shape = x.shape
    x = jnp.moveaxis(x, axis, -1)
    mask = as_array(True if mask is None else mask, "mask").astype(bool)
    if mask.shape == x.shape[:-1]:
        mask = mask[..., None]
    elif mask.ndim <= x.ndim and all(
        m in (1, n) for m, n in zip(mask.shape[::-1], shape[::-1], strict=False)
    ):
        mask = jnp.moveaxis(mask[(None,) * (x.ndim - mask.ndim)], axis, -1)
    else:
        raise SparseError(
            f"the mask must have shape {x.shape[:-1]} or broadcast to {shape}; got {mask.shape}"
        )
    rows = math.prod(x.shape[:-1])
    mask = jnp.broadcast_to(mask, x.shape[:-1] + mask.shape[-1:])
    return x.reshape(rows, x.shape[-1]), mask.reshape(rows, mask.shape[-1])


@functools.partial(jax.jit, static_argnums=(3, 4))
def statistics(
    rows: jax.Array,
    mask: jax.Array,
    fault: Fault,
    axis: Hashable | None,
    groups: Groups | None,
    known: kernels.Moments | None = None,
) -> tuple[jax.Array, jax.Array, Fault]:
    """Returns the count, [mean, variance] and gravest fault of the devices along a `bound_axis`.

    `known` has the values of this device's own moments, if they have been taken already.
    """
    if axis is None:
        return *kernels.moments(rows, mask, known), fault
    rows, (state,) = refuse_untracked_gradient(rows, axis), jax.tree.leaves(fault)
    count, stats, state = _shared_moments(rows, mask, state, known, axis, groups)
    return count, stats, Fault(state)


@functools.partial(jax.jit, static_argnums=(5, 6))
def normalize(
    rows: jax.Array,
    mask: jax.Array,
    stats: jax.Array,
    scale: jax.Array | None,
    bias: jax.Array | None,
    epsilon: float,
    relu: bool,
    known: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns `(rows - mean) / sqrt(var + epsilon) * scale + bias` under the mask, else 0.

    Its coefficients and center follow. `known` has the coefficients, if they were computed already.
    """
    coefficients, center = affine_operands(stats, scale, bias, epsilon, rows.dtype)
    if known is not None:
        coefficients = kernels.with_value(coefficients, known)
    coefficients = barrier(coefficients)
    result = kernels.affine(rows, coefficients, center, mask, relu)
    return result, jax.lax.stop_gradient(coefficients), center


def normalized(
    rows: jax.Array, coefficients: jax.Array, center: jax.Array, mask: jax.Array
) -> jax.Array:
    """Repeats `normalize`, from the coefficients and center that it gave."""
    return kernels.affine(rows, coefficients, center, mask)


def rectified(
    rows: jax.Array, coefficients: jax.Array, center: jax.Array, mask: jax.Array
) -> jax.Array:
    """`normalized`, with ReLU."""
    return kernels.affine(rows, coefficients, center, mask, relu=True)


@functools.partial(jax.jit, static_argnums=(3, 4))
def affine_operands(
    stats: jax.Array,
    scale: jax.Array | None,
    bias: jax.Array | None,
    epsilon: float,
    dtype: np.dtype,
) -> tuple[jax.Array, jax.Array]:
    """Returns the coefficients and the center with which `affine` normalises rows of this type."""
    # Each cast to "varying" is a collective in the backward pass. So the statistics stay in one
    # array until they have been cast, and the coefficients enter `affine` as one array too.
    params = kernels.pair(1 if scale is None else scale, 0 if bias is None else bias)
    wide = accumulator(dtype)
    stats, params = vary_together(stats.astype(wide), params.astype(wide))
    return kernels.norm_coefficients(stats, params, epsilon), jax.lax.stop_gradient(stats)


@functools.partial(jax.custom_jvp, nondiff_argnums=(4, 5))
def _shared_moments(
    rows: jax.Array,
    mask: jax.Array,
    tag: jax.Array,
    known: kernels.Moments | None,
    axis: Hashable,
    groups: Groups | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    count, stats = kernels.moments(rows, mask, known)
    table = _table(table_row(count, stats, tag), axis)
    return merge_moments(table, _own_group(groups, axis), rows.shape[1], len(count))


@_shared_moments.defjvp
def _shared_moments_jvp(axis: Hashable, groups: Groups | None, primals: Any, dots: Any) -> Any:
    rows, mask, *_ = primals
    count, stats, tag = _shared_moments(*primals, axis, groups)
    sums = kernels.sums(dots[0], rows, stats[0], mask)
    if groups is None:
        # Rows that are the same on every device count once for each, as they do in the table.
        sums = jax.lax.psum(vary_together(sums, jax.lax.axis_index(axis))[0], axis)
    else:
        sums = jnp.where(_own_group(groups, axis)[:, None, None], _table(sums, axis), 0).sum(axis=0)
    count_dot, tag_dot = (ad.instantiate_zeros(no_tangent(x)) for x in (count, tag))
    return (count, stats, tag), (count_dot, kernels.moments_tangent(count, stats, sums), tag_dot)


def _table(row: jax.Array, axis: Hashable) -> jax.Array:
    """Stacks every device's array through one `pmean`."""
    return jax.lax.pmean(in_own_row(row * jax.lax.axis_size(axis), axis), axis)


def _own_group(groups: Groups | None, axis: Hashable) -> jax.Array:
    devices = jax.lax.axis_size(axis)
    if groups is None:
        return jnp.ones(devices, bool)
    if sorted(i for group in groups for i in group) != list(range(devices)):
        raise SparseError(f"axis_index_groups must name each of {devices} devices once: {groups}")
    group_of = np.empty(devices, np.int32)
    for number, group in enumerate(groups):
        group_of[list(group)] = number
    return jnp.asarray(group_of)[jax.lax.axis_index(axis)] == group_of
