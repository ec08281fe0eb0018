"""Activations of a tensor's features [N, C], or of an array. Any other is `x.map(function)`."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxsparse.kernels.barrier import barrier
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.tensor import Tensor
from jaxsparse.tensor.arguments import as_float
from jaxsparse.tensor.base import with_recipe

X = TypeVar("X", bound=Tensor[Any] | jax.Array)


def relu(x: X) -> X:
    """Returns `max(x, 0)` of a tensor's features [N, C], or of an array of any shape.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> nn.relu(x).feats.tolist()
      [[0.0, 2.0]]
    """
    return _applied(jax.nn.relu, x)


def leaky_relu(x: X, negative_slope: float = 0.01) -> X:
    """Like `relu`, with this slope below zero.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> np.round(nn.leaky_relu(x, 0.1).feats.tolist(), 2).tolist()
      [[-0.1, 2.0]]
    """
    return _applied(functools.partial(jax.nn.leaky_relu, negative_slope=negative_slope), x)


def gelu(x: X, approximate: bool = False) -> X:
    """Like `relu`, for GELU. By default it is the exact one, as in PyTorch and unlike in JAX.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> np.round(nn.gelu(x).feats.tolist(), 2).tolist()
      [[-0.16, 1.95]]
    """
    function = jax.nn.gelu if approximate else _gelu
    y = _applied(function, x)
    return with_recipe(y, function, x.feats) if isinstance(x, Tensor) else y


def silu(x: X) -> X:
    """Like `relu`, for `x * sigmoid(x)`.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> np.round(nn.silu(x).feats.tolist(), 2).tolist()
      [[-0.27, 1.76]]
    """
    return _applied(jax.nn.silu, x)


def elu(x: X, alpha: float = 1.0) -> X:
    """Like `relu`, with `alpha * (exp(x) - 1)` below zero.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> np.round(nn.elu(x).feats.tolist(), 2).tolist()
      [[-0.63, 2.0]]
    """
    return _applied(functools.partial(jax.nn.elu, alpha=alpha), x)


def sigmoid(x: X) -> X:
    """Like `relu`, for `1 / (1 + exp(-x))`.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> np.round(nn.sigmoid(x).feats.tolist(), 2).tolist()
      [[0.27, 0.88]]
    """
    return _applied(jax.nn.sigmoid, x)


def tanh(x: X) -> X:
    """Like `relu`, for the hyperbolic tangent.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> np.round(nn.tanh(x).feats.tolist(), 2).tolist()
      [[-0.76, 0.96]]
    """
    return _applied(jnp.tanh, x)


def _applied(function: Callable[[Any], jax.Array], x: Any) -> Any:
    return x.replace(feats=function(x.feats)) if isinstance(x, Tensor) else function(x)


@jax.jit
def _gelu(x: jax.Array) -> jax.Array:
    return _exact_gelu(as_float(x))


@jax.custom_jvp
def _exact_gelu(x: jax.Array) -> jax.Array:
    """JAX's takes erfc, which costs a CPU several times as much as erf."""
    wide = x.astype(accumulator(x.dtype))
    return (wide * (1 + jax.lax.erf(wide * math.sqrt(0.5))) / 2).astype(x.dtype)


@_exact_gelu.defjvp
def _gelu_tangent(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    (x,), (dot,) = primals, tangents
    wide = x.astype(accumulator(x.dtype))
    # With the forward pass's own erf here, XLA would keep all its values until the backward pass.
    below = (1 - jax.lax.erf(wide * -math.sqrt(0.5))) / 2
    slope = below + wide * jnp.exp(-jnp.square(wide) / 2) / math.sqrt(2 * math.pi)
    return _exact_gelu(x), barrier(dot) * slope.astype(x.dtype)
