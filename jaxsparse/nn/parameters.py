"""How layers read their parameters, and apply a kernel and a bias to a tensor."""

from collections.abc import Callable
from typing import Any

import jax

from jaxsparse.tensor.base import T


def apply_with_bias(layer: Any, x: T, operation: Callable[[T, jax.Array], T]) -> T:
    """Returns `operation(x, kernel) + bias`, in the type that the layer's `dtype` asks for."""
    bias = None if layer.bias is None else layer.bias[...]
    feats, kernel, bias = layer.promote_dtype((x.feats, layer.kernel[...], bias), dtype=layer.dtype)
    with jax.named_scope(type(layer).__name__):
        y = operation(x._unchecked(feats, x._layout), kernel)
        return y if bias is None else y + bias


def scale_and_bias(layer: Any) -> tuple[jax.Array | None, jax.Array | None]:
    """Returns a norm's parameters, each [C] or None."""
    scale, bias = (None if p is None else p[...] for p in (layer.scale, layer.bias))
    return scale, bias
