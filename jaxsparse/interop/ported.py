"""The keys of a model that was ported layer by layer, with the attribute names that it had."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from flax import nnx

from jaxsparse import nn
from jaxsparse.errors import SparseError
from jaxsparse.interop.filling import Slot
from jaxsparse.interop.kernels import minkowski_kernel, spconv_kernel, torchsparse_kernel

Convolution = nn.Conv | nn.ConvTranspose
Converter = Callable[[Convolution, np.ndarray], np.ndarray]

# What PyTorch calls each variable. MinkowskiEngine wraps some layers in `bn` or `linear`.
_NAMES = {
    "kernel": ("kernel", "weight", "linear.weight"),
    "embedding": ("weight",),
    "bias": ("bias", "bn.bias", "linear.bias"),
    "scale": ("weight", "bn.weight"),
    "mean": ("running_mean", "bn.running_mean"),
    "var": ("running_var", "bn.running_var"),
}


def slots_by_path(model: nnx.Module, keys: Collection[str], convert: Converter) -> dict[str, Slot]:
    """Returns a slot for each parameter and running statistic, under the key that it has there."""
    nodes, slots = dict(nnx.iter_graph(model)), {}
    for path, node in nodes.items():
        if isinstance(node, nnx.Param | nnx.BatchStat):
            own, layer = _torch_path(path, nodes), nodes[path[:-1]]
            names = [".".join([*own[:-1], name]) for name in _NAMES.get(own[-1], own[-1:])]
            key = next((name for name in names if name in keys), names[0])
            is_window = isinstance(layer, Convolution) and own[-1] == "kernel"
            as_stored = np.asarray if isinstance(layer, nnx.Embed) else None
            slots[key] = Slot(node, functools.partial(convert, layer) if is_window else as_stored)
    return slots


def from_minkowski(layer: Convolution, stored: np.ndarray) -> np.ndarray:
    channelwise = layer.feature_group_count > 1 and stored.ndim == 2
    return minkowski_kernel(stored[:, None] if channelwise else stored, layer.kernel_size)


def from_torchsparse(layer: Convolution, stored: np.ndarray) -> np.ndarray:
    return torchsparse_kernel(stored, layer.kernel_size)


def from_spconv(layer: Convolution, stored: np.ndarray) -> np.ndarray:
    return spconv_kernel(stored, strides=layer.strides)


def require_minkowski_padding(model: nnx.Module) -> None:
    """Raises if a window lies elsewhere than MinkowskiEngine's, which has no argument for that."""
    for path, layer in nnx.iter_graph(model):
        if isinstance(layer, Convolution):
            window = zip(layer.kernel_size, layer.kernel_dilation, strict=True)
            if layer.padding != (theirs := tuple(d * (k // 2) * (k % 2) for k, d in window)):
                name = ".".join(map(str, path)) or "the layer"
                raise SparseError(
                    f"{name} has padding {layer.padding}. To match MinkowskiEngine, make it with "
                    f"padding={theirs}."
                )


def _torch_path(path: Sequence[Any], nodes: dict[Any, Any]) -> list[str]:
    """PyTorch's `Sequential` numbers its layers directly, where Flax's has a list `layers`."""
    return [
        str(part)
        for depth, part in enumerate(path)
        if not (part == "layers" and isinstance(nodes[path[:depth]], nnx.Sequential))
    ]
