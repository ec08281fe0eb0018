"""Batch statistics, exact across devices, and normalisation by them."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.kernels import norm as kernels
from jaxsparse.kernels.primitive import vary_together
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


def bound_axis(axis_name: Hashable | None) -> Hashable | None:
    """Returns the axis to reduce over: None outside `shard_map`. Raises inside one that lacks it."""
    if axis_name is None:
        return None
    try:
        jax.lax.axis_size(axis_name)
    except NameError:
        if axes := jax.sharding.get_abstract_mesh().manual_axes:
            raise SparseError(
                f"statistics are to be shared over axis_name={axis_name!r}, but the enclosing "
                f"shard_map has the axes {axes}. Use one of those."
            ) from None
        return None
    return axis_name


@functools.partial(jax.jit, static_argnums=(3, 4))
def statistics(
    rows: jax.Array, mask: jax.Array, fault: Fault, axis: Hashable | None, groups: Groups | None
) -> tuple[jax.Array, jax.Array, Fault]:
    """Returns the count, [mean, variance] and fault of all devices along a `bound_axis`."""
    count, stats = kernels.moments(rows, mask)
    if axis is None:
        return count, stats, fault
    all_stats, integers = _share(stats, jnp.concatenate([count, fault.state]), axis)
    counts, faults = jnp.split(integers, [len(count)], axis=1)
    if groups is not None:
        counts = jnp.where(_own_group(groups, axis)[:, None], counts, 0)
        all_stats, _ = vary_together(all_stats, counts)
    return counts.sum(axis=0, dtype=jnp.int32), _merge(counts, all_stats), Fault(faults).fold()


@functools.partial(jax.jit, static_argnums=5)
def normalize(
    rows: jax.Array,
    mask: jax.Array,
    stats: jax.Array,
    scale: jax.Array | None,
    bias: jax.Array | None,
    epsilon: float,
) -> jax.Array:
    """Returns `(rows - mean) / sqrt(var + epsilon) * scale + bias` under the mask, else 0."""
    # Each cast to "varying" is a collective in the backward pass. So the statistics stay in one
    # array until they have been cast, and the coefficients enter `affine` as one array too.
    scale = jnp.ones(rows.shape[1]) if scale is None else scale
    bias = jnp.zeros(rows.shape[1]) if bias is None else bias
    wide = jnp.promote_types(rows.dtype, jnp.float32)
    (mean, var), (scale, bias) = vary_together(
        stats.astype(wide), jnp.stack([scale, bias]).astype(wide)
    )
    slope = scale * jax.lax.rsqrt(var + epsilon)
    center = jax.lax.stop_gradient(mean)
    return kernels.affine(rows, jnp.stack([slope, bias - (mean - center) * slope]), center, mask)


def _share(stats: jax.Array, integers: jax.Array, axis: Hashable) -> tuple[jax.Array, jax.Array]:
    """Returns every device's `stats` and `integers` along a new first axis, through one `pmean`.

    Each device fills its own row of a table of zeros. The integers, none of them negative, travel
    as 16-bit halves, which floats hold exactly.
    """
    devices = jax.lax.axis_size(axis)
    halves = jnp.concatenate([integers >> 16, integers & 0xFFFF])
    row = jnp.concatenate([stats.ravel(), halves.astype(stats.dtype)])
    own = jnp.arange(devices) == jax.lax.axis_index(axis)
    table = jax.lax.pmean(jnp.where(own[:, None], row * devices, 0), axis)
    high, low = jnp.split(jnp.rint(table[:, stats.size :]).astype(jnp.int32), 2, axis=1)
    return table[:, : stats.size].reshape(devices, *stats.shape), high << 16 | low


def _merge(counts: jax.Array, stats: jax.Array) -> jax.Array:
    """Chan's formula: the [mean, variance] of all the rows, from those of each device's."""
    counts = counts.astype(stats.dtype)
    shares = counts / jnp.maximum(counts.sum(axis=0), 1)
    means, variances = stats[:, 0], stats[:, 1]
    center = jax.lax.stop_gradient((shares * means).sum(axis=0))
    offsets = jnp.where(counts > 0, means - center, 0)
    offset = (shares * offsets).sum(axis=0)
    variance = (shares * (variances + jnp.square(offsets - offset))).sum(axis=0)
    return jnp.stack([center + offset, variance])


def _own_group(groups: Groups, axis: Hashable) -> jax.Array:
    devices = jax.lax.axis_size(axis)
    if sorted(i for group in groups for i in group) != list(range(devices)):
        raise SparseError(f"axis_index_groups must name each of {devices} devices once: {groups}")
    group_of = np.empty(devices, np.int32)
    for number, group in enumerate(groups):
        group_of[list(group)] = number
    return jnp.asarray(group_of)[jax.lax.axis_index(axis)] == group_of
