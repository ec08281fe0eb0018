"""Indexing for the portable lowerings, where an index outside the array means "none"."""

import jax
import jax.numpy as jnp


def in_range(index: jax.Array, size: int) -> jax.Array:
    """Says of each entry whether it lies in `0..size-1`."""
    return (index >= 0) & (index < size)


def take_rows(rows: jax.Array, index: jax.Array) -> jax.Array:
    """Returns `rows[index]`, with zeros where the index is out of range."""
    if rows.shape[0] == 0:
        return jnp.zeros_like(rows, shape=index.shape + rows.shape[1:])
    return rows.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def put_rows(rows: jax.Array, index: jax.Array, values: jax.Array) -> jax.Array:
    """Returns `rows` with `values` at `index`, leaving out those whose index is out of range."""
    return rows.at[index].set(values, mode="drop", wrap_negative_indices=False)
