"""Nearest and farthest rows within each sample. Places are [N, 2, D], as in `kd_tree`."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.kernels import kd_tree
from jaxsparse.kernels.indexing import put_rows, take_rows
from jaxsparse.kernels.primitive import Kernel, Shape


def nearest(
    places: jax.Array,
    batch: jax.Array,
    wanted: jax.Array,
    query_batch: jax.Array,
    radius: Any,
    samples: int,
    k: int,
) -> tuple[jax.Array, jax.Array]:
    """Returns int32 [M, k]: the rows within the radius, by distance and then by row, or -1.

    Their squared distances follow, as constants, with zeros beside -1.
    """
    dtype = jnp.result_type(places, wanted)
    places, wanted, radius = (
        jax.lax.stop_gradient(jnp.asarray(x, dtype)) for x in (places, wanted, radius)
    )
    index, squares = nearest_p(places, batch, wanted, query_batch, radius, samples=samples, k=k)
    return index, squares


def farthest(places: jax.Array, batch: jax.Array, samples: int, count: int) -> jax.Array:
    """Returns int32 [samples, count]: the first row, each next farthest from those, then -1."""
    return farthest_p(jax.lax.stop_gradient(places), batch, samples=samples, count=count)


def _farthest(places: jax.Array, batch: jax.Array, *, samples: int, count: int) -> jax.Array:
    batch, rows = kd_tree.live_batch(places, batch, samples), len(batch)

    def choose(gaps: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        """`gaps` are the squared distances to the chosen rows, and -1 for those and for padding."""
        widest = take_rows(jax.ops.segment_max(gaps, batch, samples), batch)
        best = jnp.where((gaps == widest) & (gaps >= 0), jnp.arange(rows, dtype=jnp.int32), rows)
        chosen = jax.ops.segment_min(best, batch, samples)
        apart = kd_tree.squared_distance(places, take_rows(take_rows(places, chosen), batch))
        gaps = put_rows(jnp.fmin(gaps, apart), chosen, jnp.full(samples, -1, gaps.dtype))
        return gaps, jnp.where(chosen < rows, chosen, -1)

    gaps = jnp.where(batch >= 0, jnp.inf, -1).astype(places.dtype)
    return jax.lax.scan(choose, gaps, length=count)[1].T


def _is_native(places: Any, *_: Any) -> bool:
    return places.dtype == jnp.float32


def _nearest_shapes(places: Any, _: Any, wanted: Any, *__: Any, samples: int, k: int) -> Any:
    return Shape((wanted.shape[0], k), jnp.int32), Shape((wanted.shape[0], k), places.dtype)


nearest_p = Kernel(
    "nearest",
    _nearest_shapes,
    kd_tree.search,
    is_native=_is_native,
    attributes=["samples"],
    multiple_results=True,
)
farthest_p = Kernel(
    "farthest",
    lambda *_, samples, count: Shape((samples, count), jnp.int32),
    _farthest,
    is_native=_is_native,
)
