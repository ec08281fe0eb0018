"""How layers read their parameters, and apply a kernel and a bias to a tensor."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic

import jax
import jax.numpy as jnp
from flax.nnx.nn import dtypes

from jaxsparse.extend import unchecked_tensor
from jaxsparse.ops.product import Product
from jaxsparse.tensor.base import T, recipe_of


@dataclasses.dataclass(frozen=True, eq=False)
class Planned(Generic[T]):
    """A call of a layer that has yet to run. The name is its scope in profiles."""

    name: str
    product: Product[T]
    bias: jax.Array | None

    def run(self) -> T:
        """Returns the product plus the bias."""
        with jax.named_scope(self.name):
            y = self.product.run()
            return y if self.bias is None else y + self.bias


def plan(layer: Any, x: T, multiply: Callable[[T, jax.Array], Product[T]]) -> Planned[T]:
    """Returns `multiply(x, kernel)` and the bias, in the type that the layer's `dtype` asks for."""
    name, stored = type(layer).__name__, layer.kernel[...]
    bias = None if layer.bias is None else layer.bias[...]
    feats, kernel, bias = layer.promote_dtype((x.feats, stored, bias), dtype=layer.dtype)
    with jax.named_scope(name):
        product = multiply(unchecked_tensor(feats, x.layout), kernel)
    if layer.promote_dtype is dtypes.promote_dtype and stored.dtype == jnp.float32:
        # The product rounds it just the same, and then its gradient needs no cast.
        product = product.with_factors(kernel=stored, recipe=recipe_of(x))
    return Planned(name, product, bias)


def scale_and_bias(layer: Any) -> tuple[jax.Array | None, jax.Array | None]:
    """Returns a norm's parameters, each [C] or None."""
    scale, bias = (None if p is None else p[...] for p in (layer.scale, layer.bias))
    return scale, bias
