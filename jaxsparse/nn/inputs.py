"""Checks of what a normalisation layer is called on."""

from typing import Any

from jaxsparse.errors import SparseError
from jaxsparse.tensor import Tensor
from jaxsparse.tensor.base import require_unstacked


def require_channels(layer: Any, expected: int, found: int) -> None:
    """Raises unless the input has the layer's channels."""
    if found != expected:
        raise SparseError(
            f"{type(layer).__name__} takes {expected} channels, but the input has {found}. Make "
            f"the layer with {found}."
        )


def require_own_mask(x: Tensor[Any], mask: Any) -> None:
    """Raises if a tensor comes with a second mask, or with a shard axis."""
    if mask is not None:
        raise SparseError(f"a {type(x).__name__} brings its own mask: pass none")
    require_unstacked(x)
