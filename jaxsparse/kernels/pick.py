"""Reading each channel from a row of its own, and the transpose, which sums in a fixed order.

`winners` [S, C] names a row of each segment, or -1. `index` [J, M] has the distinct segments of
each row. XLA runs both primitives.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.kernels.indexing import take_rows
from jaxsparse.kernels.primitive import Kernel, Shape, accumulator


def pick(rows: jax.Array, winners: jax.Array, index: jax.Array) -> jax.Array:
    """Returns [S, C]: `out[s, c] = rows[winners[s, c], c]`, or 0."""
    return pick_p(rows, winners, index)


def _pick(rows: jax.Array, winners: jax.Array, index: jax.Array) -> jax.Array:
    return jax.vmap(take_rows, in_axes=1, out_axes=1)(rows, winners)


def _return(values: jax.Array, winners: jax.Array, index: jax.Array) -> jax.Array:
    """A scatter does less work, but only a CPU adds its terms in order."""
    wide = values.astype(accumulator(values.dtype))
    sums = jax.lax.platform_dependent(wide, winners, index, cpu=by_scatter, default=by_gather)
    return sums.astype(values.dtype)


def by_scatter(values: jax.Array, winners: jax.Array, index: jax.Array) -> jax.Array:
    """Returns [M, C]: each of `values` [S, C] added to its winner's row."""
    zeros = jnp.zeros_like(values, shape=(index.shape[1], values.shape[1]))
    entries = zeros.at[winners, jnp.arange(values.shape[1])]
    return entries.add(values, mode="drop", wrap_negative_indices=False)


def by_gather(values: jax.Array, winners: jax.Array, index: jax.Array) -> jax.Array:
    """`by_scatter`, with each row reading the segments that it has won."""
    won = take_rows(winners, index) == jnp.arange(index.shape[1])[:, None]
    return jnp.where(won, take_rows(values, index), 0).sum(axis=0)


def _pick_shape(rows: Any, winners: Any, index: Any) -> Shape:
    return Shape(winners.shape, rows.dtype)


def _return_shape(values: Any, winners: Any, index: Any) -> Shape:
    return Shape((index.shape[1], values.shape[1]), values.dtype)


pick_p = Kernel("pick", _pick_shape, _pick, is_native=None)
return_p = Kernel("return_picks", _return_shape, _return, is_native=None)
pick_p.define_linear(lambda grad, _, *rest, **params: return_p(grad, *rest, **params))
return_p.define_linear(lambda grad, _, *rest, **params: pick_p(grad, *rest, **params))
