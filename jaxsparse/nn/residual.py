"""The end of a residual block: a sum and a ReLU, which keep little for the backward pass."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.extend import common_layout, mark_fault, unchecked_tensor
from jaxsparse.kernels.barrier import barrier
from jaxsparse.kernels.remake import Recipe
from jaxsparse.nn import activation
from jaxsparse.tensor import Fault, Tensor
from jaxsparse.tensor.base import recipe_of, with_recipe


def add_residual(y: Any, residual: Any, relu: bool) -> Any:
    """Returns y, plus the residual if there is one, then ReLU if asked."""
    fused = relu and isinstance(y, Tensor)
    if not (fused and is_like(residual, type(y), y.feats.shape, y.feats.dtype)):
        y = y if residual is None else y + residual
        return activation.relu(y) if relu else y
    layout = common_layout(y.layout, residual.layout, "+")
    recipes = recipe_of(y), recipe_of(residual)
    # Sums of sums would read all the blocks before them, so a chain ends here.
    remade = all(recipe and recipe.func is not _remade_sum for recipe in recipes)
    out = unchecked_tensor(_rectified_sum(remade, y.feats, residual.feats, layout.fault), layout)
    return with_recipe(out, _remade_sum, *recipes) if remade else out


def is_like(x: Any, kind: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    """Says whether x is a tensor of this kind, whose features have this shape and type."""
    return type(x) is kind and x.feats.shape == shape and x.feats.dtype == dtype


def _remade_sum(a: Recipe, b: Recipe) -> jax.Array:
    return jnp.maximum(a() + b(), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _rectified_sum(remade: bool, a: jax.Array, b: jax.Array, fault: Fault) -> jax.Array:
    """One pass in each direction. The gradient reads the result, or if `remade` its signs."""
    return barrier(jnp.maximum(mark_fault(a + b, fault), 0))


@_rectified_sum.defjvp
def _rectified_sum_jvp(remade: bool, primals: Any, tangents: Any) -> Any:
    out = _rectified_sum(remade, *primals)
    positive = barrier(out > 0) if remade else out > 0
    return out, jnp.where(positive, barrier(tangents[0] + tangents[1]), 0)
