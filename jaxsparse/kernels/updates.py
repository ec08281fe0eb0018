"""What a training step does to all of its parameters at once. None of it has a derivative.

XLA compiles and launches a kernel for each array. On a CPU, one handler takes them all.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.kernels.primitive import Kernel, Shape

Arrays = Sequence[jax.Array]

_ALIASES = 64  # Of one call. XLA's time to compile it grows with their square.


def global_norm(arrays: Arrays) -> jax.Array:
    """Returns the Euclidean norm of all the arrays together, in float32."""
    return norm_p(*arrays) if arrays else jnp.float32(0)


def all_finite(grads: Arrays, params: Arrays) -> jax.Array:
    """Says whether two lists of arrays, whose shapes match, hold only finite numbers."""
    return finite_p(*grads, *params) if grads else jnp.bool_(True)


def either(taken: jax.Array, new: Arrays, old: Arrays) -> Arrays:
    """Returns the new arrays if `taken`, and otherwise the old ones, which have their types."""
    parts = (slice(first, first + _ALIASES) for first in range(0, len(old), _ALIASES))
    return [array for part in parts for array in either_p(*old[part], *new[part], taken)]


def _norm(*arrays: jax.Array) -> jax.Array:
    # As one vector, because XLA would compile and launch a reduction for each array.
    vector = jnp.concatenate([array.ravel().astype(jnp.float32) for array in arrays])
    return jnp.linalg.norm(jax.lax.optimization_barrier(vector))


def _finite(*arrays: jax.Array) -> jax.Array:
    flags = [(jnp.isfinite(a) & jnp.isfinite(b)).ravel() for a, b in _pairs(arrays)]
    return jax.lax.optimization_barrier(jnp.concatenate(flags)).all()


def _either(*operands: jax.Array) -> list[jax.Array]:
    return [jnp.where(operands[-1], new, old) for old, new in _pairs(operands[:-1])]


def _pairs(arrays: Arrays) -> list[tuple[jax.Array, jax.Array]]:
    return list(zip(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :], strict=True))


def _all_float32(*arrays: Any) -> bool:
    return all(array.dtype == jnp.float32 for array in arrays)


norm_p = Kernel("global_norm", lambda *_: Shape((), jnp.float32), _norm, is_native=_all_float32)
finite_p = Kernel("all_finite", lambda *_: Shape((), jnp.bool_), _finite, is_native=_all_float32)
either_p = Kernel(
    "either",
    lambda *operands: [Shape(old.shape, old.dtype) for old, _ in _pairs(operands[:-1])],
    _either,
    is_native=lambda *operands: _all_float32(*operands[:-1]),
    in_place=True,
    multiple_results=True,
)
