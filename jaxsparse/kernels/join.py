"""Features side by side. XLA's own loop for this decides for each value where it comes from."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jaxsparse.kernels.primitive import Kernel, Shape, native_features


def join(parts: Sequence[jax.Array], mask: jax.Array, poisoned: Any) -> jax.Array:
    """Returns [N, C1 + C2 + ...], `cleaned`. The parts are floats of one type."""
    return join_p(*parts, mask, poisoned)


def cleaned(feats: jax.Array, mask: jax.Array, poisoned: jax.Array) -> jax.Array:
    """Returns floats [N, C] with zeros outside the mask [N], and all NaN if `poisoned`."""
    filler = jnp.where(poisoned, jnp.nan, 0).astype(feats.dtype)
    return jnp.where((mask & ~poisoned)[:, None], feats, filler)


def _portable(*operands: jax.Array) -> jax.Array:
    *parts, mask, poisoned = operands
    return cleaned(jnp.concatenate(parts, axis=1), mask, poisoned)


def _shapes(*operands: Any) -> Shape:
    first = operands[0]
    return Shape((first.shape[0], sum(part.shape[1] for part in operands[:-2])), first.dtype)


def _jvp(operands: Any, dots: Any, **params: Any) -> Any:
    *_, mask, poisoned = operands
    parts = map(ad.instantiate_zeros, dots[:-2])
    return join_p(*operands, **params), join_p(*parts, mask & ~poisoned, np.False_, **params)


def _transpose(grad: Any, *operands: Any, **_: Any) -> list[Any]:
    *parts, mask, poisoned = operands
    grads, end = list[Any](), 0
    for part in parts:
        wanted = ad.is_undefined_primal(part)
        begin, end = end, end + (part.aval if wanted else part).shape[1]
        if wanted and not isinstance(grad, ad.Zero):
            grads.append(jnp.where((mask & ~poisoned)[:, None], grad[:, begin:end], 0))
        else:
            grads.append(None)
    return [*grads, None, None]


join_p = Kernel("join", _shapes, _portable, is_native=native_features)
ad.primitive_jvps[join_p.primitive] = _jvp
ad.primitive_transposes[join_p.primitive] = _transpose
