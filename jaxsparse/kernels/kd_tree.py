"""The portable search for nearest rows: a k-d tree in arrays, which all queries walk in step.

Places are [N, 2, D], a high and a low part, as one float cannot tell far cells apart. The tree is
a heap: node n has the children 2n and 2n + 1. It splits by sample before any other axis.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsparse.kernels.indexing import take_rows
from jaxsparse.kernels.primitive import vary_together

_LEAF = 32
_NONE = 2**31 - 1  # As a sample or a row, it sorts last.
_QUERIES = 2**16  # That walk together, and so wait for the slowest of them.


class _Boxes(NamedTuple):
    """For each node, the least and greatest place and sample, and the least row."""

    low: jax.Array
    high: jax.Array
    first_sample: jax.Array
    last_sample: jax.Array
    first_row: jax.Array


class _Tree(NamedTuple):
    """The boxes, and [leaves, _LEAF, ...] of the places, samples and rows."""

    boxes: _Boxes
    places: jax.Array
    batch: jax.Array
    rows: jax.Array


def gaps(a: jax.Array, b: jax.Array) -> list[jax.Array]:
    """Returns `a - b` axis by axis, which XLA fuses into one loop. It reduces short axes slowly."""
    return [
        (a[..., 0, i] - b[..., 0, i]) + (a[..., 1, i] - b[..., 1, i]) for i in range(a.shape[-1])
    ]


def squared_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return functools.reduce(jnp.add, map(jnp.square, gaps(a, b)))


def live_batch(places: jax.Array, batch: jax.Array, samples: int) -> jax.Array:
    """Returns each row's sample, or -1 if that is out of range or the place is not finite."""
    return jnp.where((batch >= 0) & (batch < samples) & jnp.isfinite(places).all((1, 2)), batch, -1)


def search(
    places: jax.Array,
    batch: jax.Array,
    wanted: jax.Array,
    query_batch: jax.Array,
    radius: jax.Array,
    *,
    samples: int,
    k: int,
) -> tuple[jax.Array, jax.Array]:
    """The portable lowering of `neighbours.nearest`."""
    if len(wanted) == 0:
        return jnp.full_like(query_batch, -1, shape=(0, k)), jnp.zeros_like(wanted, shape=(0, k))
    tree = _build(places, live_batch(places, batch, samples))
    parts = -(-len(wanted) // _QUERIES)
    index = jnp.arange(parts * -(-len(wanted) // parts)).reshape(parts, -1)
    asking = take_rows(live_batch(wanted, query_batch, samples) + 1, index) - 1
    limit = jnp.where(radius >= 0, jnp.square(radius), -1)
    found = jax.lax.map(
        lambda part: _walk(tree, part[0], part[1], limit, k), (take_rows(wanted, index), asking)
    )
    rows, squares = (part.reshape(-1, k)[: len(wanted)] for part in found)
    return rows, squares


def _build(places: jax.Array, batch: jax.Array) -> _Tree:
    depth = (max(len(places) - 1, 0) // _LEAF).bit_length()
    size = _LEAF << depth
    slots = jnp.arange(size, dtype=jnp.int32)
    batch = take_rows(batch + 1, slots) - 1
    places = jnp.where(batch[:, None, None] >= 0, take_rows(places, slots), 0)
    batch = jnp.where(batch >= 0, batch, _NONE)

    def split(level: jax.Array, rows: jax.Array) -> jax.Array:
        """Sorts each node's rows by sample, and along the axis on which they spread most."""
        node, own = slots // (size >> level), places[rows]
        rough = own.sum(axis=1)
        low, high = (
            reduce(rough, node, 1 << depth, indices_are_sorted=True)
            for reduce in (jax.ops.segment_min, jax.ops.segment_max)
        )
        axis = jnp.argmax(high - low, axis=1)[node]
        key = jnp.take_along_axis(own, axis[:, None, None], axis=2)[..., 0]
        return jax.lax.sort((node, batch[rows], *key.T, rows), num_keys=5)[-1]

    rows = jax.lax.fori_loop(jnp.int32(0), jnp.int32(depth), split, vary_together(slots, places)[0])
    levels = [_Boxes(places[rows], places[rows], batch[rows], batch[rows], rows)]
    leaves = [x.reshape(-1, _LEAF, *x.shape[1:]) for x in levels[0][1:]]
    for children in [_LEAF] + [2] * depth:
        levels.append(_joined(levels[-1], children))
    boxes = jax.tree.map(lambda *nodes: jnp.concatenate(nodes), levels[-1], *levels[:0:-1])
    return _Tree(boxes, leaves[0], leaves[1], leaves[3])


def _joined(boxes: _Boxes, children: int) -> _Boxes:
    def least(parts: jax.Array) -> jax.Array:
        high = parts[:, :, 0].min(axis=1)
        low = jnp.where(parts[:, :, 0] == high[:, None], parts[:, :, 1], jnp.inf).min(axis=1)
        return jnp.stack([high, low], axis=1)

    low, high, first, last, row = (x.reshape(-1, children, *x.shape[1:]) for x in boxes)
    return _Boxes(least(low), -least(-high), first.min(axis=1), last.max(axis=1), row.min(axis=1))


def _before(a: tuple[jax.Array, jax.Array], b: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Compares pairs of a squared distance and a row."""
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _walk(tree: _Tree, here: jax.Array, sample: jax.Array, limit: jax.Array, k: int) -> Any:
    """A query is at a node, or at 0 when it is done. Bit j of its `trail` is set if the sibling of
    the node's ancestor j levels up has yet to be tried."""
    leaves = len(tree.rows)

    def bound(node: jax.Array) -> tuple[jax.Array, jax.Array]:
        box = jax.tree.map(lambda x: x[node], tree.boxes)
        sides = zip(gaps(box.low, here), gaps(here, box.high), strict=True)
        squared = functools.reduce(jnp.add, [jnp.maximum(*pair).clip(0) ** 2 for pair in sides])
        holds = (box.first_sample <= sample) & (sample <= box.last_sample)
        return jnp.where(holds, squared, jnp.inf), jnp.where(holds, box.first_row, _NONE)

    def leave(node: jax.Array, trail: jax.Array) -> tuple[jax.Array, jax.Array]:
        up = jax.lax.population_count((trail & -trail) - 1)
        return jnp.where(trail > 0, (node >> up) ^ 1, 0), jnp.where(trail > 0, (trail >> up) ^ 1, 0)

    def take_leaf(state: list[jax.Array]) -> list[jax.Array]:
        node, trail, squares, rows = state

        def step(moving: Any) -> Any:
            node, trail, _ = moving
            enter = (node > 0) & _before(bound(node), (squares[:, -1], rows[:, -1]))
            arrived, left = enter & (node >= leaves), jnp.where(node < leaves, 2 * node, 0)
            child = left + _before(bound(left + 1), bound(left))
            after = leave(node, trail)
            node = jnp.where(arrived, node, jnp.where(enter, child, after[0]))
            trail = jnp.where(arrived, trail, jnp.where(enter, 2 * trail + 1, after[1]))
            return node, trail, arrived | (node == 0)

        node, trail, _ = jax.lax.while_loop(lambda m: ~m[2].all(), step, (node, trail, node == 0))
        leaf = (node - leaves).clip(0)
        counts = (node[:, None] > 0) & (tree.batch[leaf] == sample[:, None])
        found = jnp.where(counts, squared_distance(here[:, None], tree.places[leaf]), jnp.inf)
        merged = (
            jnp.hstack([squares, found]),
            jnp.hstack([rows, jnp.where(counts, tree.rows[leaf], _NONE)]),
        )
        return [*leave(node, trail), *(x[:, :k] for x in jax.lax.sort(merged, num_keys=2))]

    node, shape = (sample >= 0).astype(jnp.int32), (len(here), k)
    best = jnp.full(shape, limit, here.dtype), jnp.full(shape, _NONE, jnp.int32)
    start = vary_together(node, jnp.zeros_like(node), *best)
    squares, rows = jax.lax.while_loop(lambda state: state[0].any(), take_leaf, start)[-2:]
    return jnp.where(rows == _NONE, -1, rows), jnp.where(rows == _NONE, 0, squares)
