"""Checks and conversions of what callers pass in."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.kernels.primitive import require_local

PerAxis = int | Sequence[int]


def static_int(value: Any, name: str, minimum: int | None = 0) -> int:
    """Returns a size or the like as a Python int."""
    try:
        number = operator.index(value)
    except TypeError:
        raise SparseError(
            f"{name} must be an int that is known when tracing, not {value!r}"
        ) from None
    if minimum is not None and number < minimum:
        raise SparseError(f"{name} must be at least {minimum}, not {number}")
    return number


def per_axis(value: Any, ndim: int, name: str, minimum: int | None = 1) -> tuple[int, ...]:
    """Returns an int, or one for each spatial axis, as a tuple."""
    if isinstance(value, str) or np.ndim(value) == 0:
        return (static_int(value, name, minimum),) * ndim
    if len(value) != ndim:
        raise SparseError(f"{name} must be an int or {ndim} ints, one for each axis, not {value!r}")
    return tuple(static_int(entry, f"each entry of {name}", minimum) for entry in value)


def one_of(value: str, name: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise SparseError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_array(value: Any, name: str) -> jax.Array:
    """Returns a JAX array whose rows are all on this device."""
    if hasattr(value, "feats"):
        raise SparseError(f"{name} must be an array, not a {type(value).__name__}: pass its .feats")
    array = jnp.asarray(value)
    require_local(array)
    return array


def as_int32(value: Any, name: str, advice: str = "") -> jax.Array:
    """Returns integers as int32. One that does not fit saturates, so that it stays out of range."""
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if not jnp.issubdtype(array.dtype, jnp.integer) and (array.size or hasattr(value, "dtype")):
        raise SparseError(f"{name} must be integers, not {array.dtype}.{advice}")
    if array.size and not np.can_cast(array.dtype, np.int32):
        low = max(jnp.iinfo(array.dtype).min, -(2**31))
        array = array.clip(array.dtype.type(low), array.dtype.type(2**31 - 1))
    return as_array(array.astype(np.int32), name)


def as_float(array: jax.Array) -> jax.Array:
    """Returns floating-point arrays as they are, and integers and booleans as float32."""
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(jnp.float32)


def batch_size_for(batch_size: int | None, batch: jax.Array) -> int:
    """Returns the given batch size, or else the one that concrete batch indices imply."""
    if batch_size is not None:
        return static_int(batch_size, "batch_size", 1)
    if isinstance(batch, jax.core.Tracer):
        raise SparseError("pass batch_size: inside a trace it cannot be read from the indices")
    return int(np.asarray(batch).max(initial=0)) + 1
