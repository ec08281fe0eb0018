"""Soft matches between two clouds: the coarse flow, and the sensor's own motion."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse.models.flow.kabsch import kabsch, precise_matmul

_ROWS_AT_ONCE = 256  # Of the source: only their matches are in memory.


class Cloud(NamedTuple):
    """The voxels of each sample, side by side. What masked rows hold does not matter.

    Attributes:
      feats: [B, n, C], the backbone's.
      xyz: [B, n, 3], in metres.
      mask: [B, n], the live rows.
    """

    feats: jax.Array
    xyz: jax.Array
    mask: jax.Array


class EgoMotion(NamedTuple):
    """The estimated motion of the background.

    Attributes:
      motion: [B, 4, 4], from the source's frame to the target's. The identity if nothing matches.
      unmatched: [B, 2]: the sums of 1 - (matched share) over the source's and the target's voxels.
      drawn: int [B, 2]: the numbers of those voxels.
    """

    motion: jax.Array
    unmatched: jax.Array
    drawn: jax.Array


def soft_flow(
    source: Cloud, target: Cloud, temperature: jax.Array, reach: float = 10.0
) -> jax.Array:
    """Returns [B, n, 3]: from each source voxel to the mean of the target voxels that are like it.

    Voxels `reach` or more apart never match. Memory grows with the rows, not with their
    square, in the backward pass too.
    """
    source, target = _prepared(source), _prepared(target)
    samples, rows = source.mask.shape
    blocks = max(-(-rows // _ROWS_AT_ONCE), 1)
    size = -(-rows // blocks)
    # A column of ones, so that one product gives the weighted sum and the sum of the weights.
    ends = jnp.concatenate([target.xyz, jnp.ones_like(target.xyz[..., :1])], axis=-1)

    def split(array: jax.Array) -> jax.Array:
        array = jnp.pad(array, [(0, 0), (0, blocks * size - rows)] + [(0, 0)] * (array.ndim - 2))
        return array.reshape(samples, blocks, size, *array.shape[2:]).swapaxes(0, 1)

    @jax.checkpoint
    def block_sums(block: Cloud) -> jax.Array:
        weights = jnp.exp(_cost(block, target) * (-1 / temperature))
        return precise_matmul(jnp.where(_near(block, target, reach), weights, 0), ends)

    sums = jax.lax.map(block_sums, jax.tree.map(split, source))
    sums = sums.swapaxes(0, 1).reshape(samples, blocks * size, 4)[:, :rows]
    return sums[..., :3] / (sums[..., 3:] + 1e-8) - source.xyz


def sinkhorn(affinity: jax.Array, mask: jax.Array, rounds: int = 3) -> jax.Array:
    """Returns matches [..., n, m] whose rows and columns each sum to at most about 1.

    `affinity` holds logarithms, and gets a slack row and column of zeros, which take the rest.
    Each round normalises the real rows, then the real columns. Entries outside `mask` are absent.
    """
    affinity = jnp.where(mask, affinity, -jnp.inf)
    # With each row's peak taken off, the rounds can scale one exponential and never overflow.
    peak = jax.lax.stop_gradient(affinity).max(axis=-1, keepdims=True, initial=0)
    kernel, slack = jnp.exp(affinity - peak), jnp.exp(-peak)
    by_row = by_column = jnp.ones((), kernel.dtype)
    for _ in range(rounds):
        by_row = 1 / (slack + (kernel * by_column).sum(axis=-1, keepdims=True))
        by_column = 1 / (1 + (kernel * by_row).sum(axis=-2, keepdims=True))
    return kernel * by_row * by_column


def ego_motion(
    source: Cloud, target: Cloud, alpha: jax.Array, beta: jax.Array, reach: float = 5.0
) -> EgoMotion:
    """Matches two backgrounds by `sinkhorn`, and fits a rigid motion to the matches."""
    source, target = _prepared(source), _prepared(target)
    affinity = (jax.nn.softplus(alpha) - _cost(source, target)) / (jnp.exp(beta) + 0.02)
    matches = sinkhorn(affinity, source.mask[:, :, None] & target.mask[:, None])
    matches = jnp.where(_near(source, target, reach), matches, 0)
    weights = matches.sum(axis=2)
    ends = precise_matmul(matches, target.xyz) / (weights[..., None] + 1e-6)
    drawn = jnp.stack([source.mask.sum(axis=1), target.mask.sum(axis=1)], axis=1)
    unmatched = drawn - weights.sum(axis=1, keepdims=True)
    return EgoMotion(kabsch(source.xyz, ends, weights), unmatched, drawn)


def drawn_rows(cells: jax.Array, mask: jax.Array, count: int, salt: int) -> jax.Array:
    """Returns [B, at most count]: a scattered choice of the rows under `mask` [B, n], then -1.

    It goes by a hash of the `cells` [B, n, 3], so padding and the split over devices do not
    change it. Give each cloud its own `salt`, or both would keep the same cells.
    """
    state = jnp.full(mask.shape, salt, jnp.uint32)
    for axis in range(3):
        state += cells[..., axis].astype(jnp.int32).astype(jnp.uint32)
        for factor in (0x85EBCA6B, 0xC2B2AE35):
            state = (state ^ (state >> 15)) * jnp.uint32(factor)
    rank = jnp.where(mask, (state >> 8).astype(jnp.float32), -1)
    rank, rows = jax.lax.top_k(rank, min(count, mask.shape[1]))
    return jnp.where(rank >= 0, rows, -1)


def _prepared(cloud: Cloud) -> Cloud:
    """Scales the features to unit length, and clears the masked rows."""
    feats, xyz = (jnp.where(cloud.mask[..., None], array, 0) for array in cloud[:2])
    feats = feats.astype(xyz.dtype)
    squared = jnp.square(feats).sum(axis=-1, keepdims=True)
    return Cloud(feats * jax.lax.rsqrt(jnp.where(squared > 1e-20, squared, 1)), xyz, cloud.mask)


def _cost(source: Cloud, target: Cloud) -> jax.Array:
    cost = 1 - precise_matmul(source.feats, target.feats.mT)
    return jnp.where(cost < 0, 0, cost)


def _near(source: Cloud, target: Cloud, reach: float) -> jax.Array:
    squared = sum(
        jnp.square(source.xyz[:, :, None, axis] - target.xyz[:, None, :, axis]) for axis in range(3)
    )
    return source.mask[:, :, None] & target.mask[:, None] & (squared < reach**2)
