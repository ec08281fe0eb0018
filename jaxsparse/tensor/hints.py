"""Advice for calls written as for MinkowskiEngine, TorchSparse, spconv or PyTorch."""

import functools
import inspect
from collections.abc import Callable, Container
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Their keyword, and those that may stand for it here.
_KEYWORDS = {
    "bias": ["use_bias"],
    "coordinates": ["coords", "positions"],
    "dilation": ["kernel_dilation"],
    "eps": ["epsilon"],
    "features": ["feats"],
    "groups": ["feature_group_count"],
    "in_channels": ["in_features"],
    "kernel_size": ["window_shape"],
    "out_channels": ["out_features"],
    "stride": ["strides"],
    "tensor_stride": ["stride"],
}
CELLS = (
    "Positions count cells: divide them by the voxel size, or use "
    "js.data.collate(clouds, voxel_size)."
)
_NO_KEYWORD = {
    "dimension": "Drop it; outside 3-D, give the window as a tuple, such as (3, 3).",
    "expand_coordinates": "Pass expand=True in the call.",
    "transposed": "Use nn.ConvTranspose.",
    "voxel_size": CELLS,
}
_RNGS = "Pass rngs=nnx.Rngs(0)."

# Attributes that a tensor lacks, and what to use.
ATTRIBUTES = {
    **dict.fromkeys(["F", "features"], ".feats"),
    **dict.fromkeys(["C", "coordinates", "indices"], "the voxels' .coords or points' .positions"),
    "coords": ".positions, or js.voxelize(points).coords",
    "tensor_stride": "the voxels' .stride",
    "slice": "js.devoxelize(voxels, points)",
    "sparse": "js.voxelize(points)",
    **dict.fromkeys(
        ["dtype", "ndim", "shape"], "its .feats, x.map(function), or the layers of jaxsparse.nn"
    ),
}


def explains_calls(
    usage: str = "",
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Makes the `TypeError` of a call that does not fit say what to write instead.

    Args:
      usage: the advice where no keyword is at fault.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        known = signature.parameters

        @functools.wraps(function)
        def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            name = type(args[0]).__name__ if "self" in known else function.__name__
            for keyword in kwargs:
                if keyword not in known and (advice := _keyword_advice(keyword, known)):
                    raise TypeError(f"{name} has no argument {keyword!r}. {advice}")
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                advice = _RNGS if "'rngs'" in str(error) else usage
                raise TypeError(f"{name}: {error}. {advice}".rstrip()) from None
            if isinstance(kwargs.get("rngs"), int | jax.Array):
                raise TypeError(f"{name} takes no bare seed or key. {_RNGS}")
            return function(*args, **kwargs)

        return wrapper

    return decorate


def _keyword_advice(keyword: str, known: Container[str]) -> str | None:
    ours = (f"Use {name}=." for name in _KEYWORDS.get(keyword, []) if name in known)
    return next(ours, _NO_KEYWORD.get(keyword))
