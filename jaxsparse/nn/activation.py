"""Activations. Any other one is `x.map(function)`."""

from typing import Any, TypeVar

import jax

from jaxsparse.tensor import Tensor

X = TypeVar("X", bound=Tensor[Any] | jax.Array)


def relu(x: X) -> X:
    """Returns `max(x, 0)` of a tensor's features [N, C], or of an array of any shape."""
    result: Any = x.replace(feats=jax.nn.relu(x.feats)) if isinstance(x, Tensor) else jax.nn.relu(x)
    return result
