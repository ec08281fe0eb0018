"""The rigid motion that best takes one set of points onto another."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse import ops

_NO_SPREAD = 1e-10  # Square metres. Below it, the points say nothing about a rotation.
_FLAT = 1e-5  # Of the largest singular value. Below it, float32 cannot tell a turn about an axis.


def kabsch(x: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns the motions [..., 4, 4] that take x to y, both [..., n, 3], by least squares.

    Rows of weight zero play no part. With no weight at all, the motion is the identity. A turn
    that the points leave open, as those on a line do, passes no gradient.
    """
    used = (weights != 0)[..., None]
    x, y = jnp.where(used, x, 0), jnp.where(used, y, 0)
    shares = (weights / (weights.sum(axis=-1, keepdims=True) + 1e-7))[..., None]
    x_mean, y_mean = (shares * x).sum(axis=-2), (shares * y).sum(axis=-2)
    x, y = x - x_mean[..., None, :], y - y_mean[..., None, :]
    return _motion(precise_matmul((shares * y).mT, x), x_mean, y_mean)


def kabsch_by_group(x: jax.Array, y: jax.Array, group: jax.Array, groups: int) -> jax.Array:
    """`kabsch` with equal weights for each group of rows [N, 3]. Group -1 is none."""
    x_mean, y_mean = (ops.scatter(rows, group, groups, "mean") for rows in (x, y))
    x, y = x - ops.gather(x_mean, group), y - ops.gather(y_mean, group)
    return _motion(ops.scatter(y[:, :, None] * x[:, None], group, groups, "mean"), x_mean, y_mean)


def moved(motion: Any, xyz: Any) -> Any:
    """Applies motions [..., 4, 4] to points [..., 3], in JAX or in NumPy."""
    return (motion[..., :3, :3] * xyz[..., None, :]).sum(axis=-1) + motion[..., :3, 3]


def _motion(covariance: jax.Array, x_mean: jax.Array, y_mean: jax.Array) -> jax.Array:
    rotation = _nearest_rotation(covariance)
    shift = y_mean - (rotation * x_mean[..., None, :]).sum(axis=-1)
    top = jnp.concatenate([rotation, shift[..., None]], axis=-1)
    bottom = jnp.broadcast_to(jnp.eye(4, dtype=top.dtype)[3], (*top.shape[:-2], 1, 4))
    return jnp.concatenate([top, bottom], axis=-2)


def _nearest_rotation(matrix: jax.Array) -> jax.Array:
    """The derivative is the polar factor's, which divides by sums of singular values.

    That of the SVD divides by their differences, and is NaN for a cube or an empty sample.
    """
    fixed = jax.lax.stop_gradient(matrix)
    u, values, vt = jnp.linalg.svd(jnp.where(jnp.isfinite(fixed), fixed, 0))
    handedness = (jnp.cross(u[..., 0], u[..., 1]) * u[..., 2]).sum(axis=-1) * (
        jnp.cross(vt[..., 0], vt[..., 1]) * vt[..., 2]
    ).sum(axis=-1)
    signs = jnp.where((jnp.arange(3) == 2) & (handedness[..., None] < 0), -1, 1)
    u, values = u * signs[..., None, :], values * signs

    sums, largest = values[..., :, None] + values[..., None, :], values[..., :1, None]
    inverse = jnp.where(sums > _FLAT * largest + _NO_SPREAD, 1 / sums, 0)
    change = precise_matmul(
        precise_matmul(u.mT, matrix - fixed), vt.mT
    )  # Zero, but it has the derivative.
    identity = jnp.eye(3, dtype=matrix.dtype)
    rotation = precise_matmul(precise_matmul(u, identity + (change - change.mT) * inverse), vt)
    return jnp.where(largest > _NO_SPREAD, rotation, identity + 0 * fixed)


def precise_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns `a @ b` in full float32, as a GPU's default precision would cost centimetres."""
    return jnp.matmul(a, b, precision="highest")
