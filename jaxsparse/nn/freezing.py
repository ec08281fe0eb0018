"""Holding a part of a model fixed while the rest trains."""

from typing import Any, TypeVar

from flax import nnx

from jaxsparse.errors import SparseError
from jaxsparse.nn.batch_norm import BatchNorm
from jaxsparse.nn.conversion import convert
from jaxsparse.nn.dropout import Dropout

Part = TypeVar("Part", bound=nnx.Module | nnx.Variable[Any])


class FrozenParam(nnx.BatchStat[Any]):
    """A weight that is saved and loaded as a running statistic is, and that no optimizer sees."""


def freeze(module: Part) -> Part:
    """Fixes the weights and running statistics of a module, or one parameter, in place.

    Its parameters stop being `nnx.Param`, so they get no gradient and no weight decay. Its batch
    norms and dropouts run as in `eval()`, also after `train()`; Flax's own become ours for that.
    Paths and values stay, and gradients still pass through it. Freeze before making an optimizer.

    Examples:
      >>> model = nn.freeze(js.models.MinkUNet14(1, 5, width=0.125, rngs=nnx.Rngs(0)))
      >>> head = nn.unfreeze(model.classifier)
      >>> list(nnx.state(model, nnx.Param))
      ['classifier']
    """
    for node in _nodes(module, "freeze"):
        if isinstance(node, nnx.Param):
            if type(node) is not nnx.Param:
                node.set_metadata(unfrozen_type=type(node))
            object.__setattr__(node, "__class__", FrozenParam)
        elif isinstance(node, nnx.BatchNorm | nnx.Dropout):
            convert(node, BatchNorm if isinstance(node, nnx.BatchNorm) else Dropout)
            node.frozen = True  # type: ignore[union-attr]
    return module


def unfreeze(module: Part) -> Part:
    """Undoes `freeze` in place, for all of what was frozen or for a part of it.

    Its layers take the mode that `train()` or `eval()` last gave them.

    Examples:
      >>> layer = nn.Linear(4, 16, rngs=nnx.Rngs(0))
      >>> _ = nn.freeze(layer), nn.unfreeze(layer)
      >>> list(nnx.state(layer, nnx.Param))
      ['bias', 'kernel']
    """
    for node in _nodes(module, "unfreeze"):
        if isinstance(node, FrozenParam):
            kind = node.get_metadata().get("unfrozen_type", nnx.Param)
            if kind is not nnx.Param:
                node.del_metadata("unfrozen_type")
            object.__setattr__(node, "__class__", kind)
        elif isinstance(node, BatchNorm | Dropout) and "frozen" in vars(node):
            del node.frozen
    return module


def _nodes(module: Any, action: str) -> list[Any]:
    if not isinstance(module, nnx.Module | nnx.Variable):
        raise SparseError(
            f"{action} takes a Flax NNX module, such as model.stem, or one of its parameters, not "
            f"a {type(module).__name__}"
        )
    return [node for _, node in nnx.iter_graph(module)]
