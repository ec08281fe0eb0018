"""The sites that a window reaches from a set of voxels, repeats and padding rows included."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.kernels.kernel_map import Window, target_limit

Axis = tuple[int, int, int, int]  # A window's cells, stride, dilation and padding on one axis.


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def reached(
    coords: jax.Array, window: Window, transposed: bool, bounds: tuple[int, ...] | None
) -> jax.Array:
    """Returns cells [M, 1+D], with as many rows for each voxel as it can reach at most."""
    along = _finer if transposed else _coarser
    cells = coords[None, :, :1]
    for i, axis in enumerate(zip(*window, strict=True)):
        sites, valid = along(coords[:, 1 + i], axis)
        if bounds is not None:
            valid &= (sites >= 0) & (sites < min(bounds[i], 2**31 - 1))
        sites, valid = (jnp.tile(a, (len(cells), 1))[..., None] for a in (sites, valid))
        cells = jnp.repeat(cells, len(sites) // len(cells), axis=0)
        batch = jnp.where(valid, cells[..., :1], -1)
        cells = jnp.concatenate([batch, cells[..., 1:], sites], axis=-1)
    return cells.reshape(-1, coords.shape[1])


def _finer(cells: jax.Array, axis: Axis) -> tuple[jax.Array, jax.Array]:
    size, stride, dilation, padding = axis
    limit = target_limit(stride)
    offsets = np.arange(size, dtype=np.int32)[:, None] * dilation - padding
    sites = jnp.clip(cells, -limit, limit) * stride + offsets
    return sites, jnp.ones(sites.shape, bool)


def _coarser(cells: jax.Array, axis: Axis) -> tuple[jax.Array, jax.Array]:
    size, stride, dilation, padding = axis
    # The offsets that put a cell on the coarse lattice recur with this period.
    period = stride // math.gcd(stride, dilation)
    tried = np.arange(min(period, size), dtype=np.int32)[:, None]
    fits = (cells + padding - tried * dilation) % stride == 0
    offsets = (
        jax.lax.argmax(fits, 0, jnp.int32) + np.arange(0, size, period, dtype=np.int32)[:, None]
    )
    return (cells + padding - offsets * dilation) // stride, fits.any(axis=0) & (offsets < size)
