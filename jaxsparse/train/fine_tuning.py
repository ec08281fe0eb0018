"""A new model that starts from an old one's weights."""

import functools
import itertools
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from jaxsparse import nn
from jaxsparse.data import Dataset, Schema
from jaxsparse.data.schema import stored_schema
from jaxsparse.engine.arrays import Named, from_host, shapes, to_host
from jaxsparse.errors import SparseError
from jaxsparse.messages import say, some
from jaxsparse.models.catalogue import Factory, make
from jaxsparse.runs.trained import open_checkpoint

_WEIGHTS = nnx.Not(nnx.RngState)
Names = Sequence[str] | None


class OldWeights(NamedTuple):
    """Old weights, with their schema and the names of their classes if those are known."""

    arrays: Named
    schema: Schema | None = None
    classes: Names = None


def pretrained(
    factory: Factory,
    source: str | os.PathLike[str] | nnx.Module,
    dataset: Dataset,
    *,
    freeze: Sequence[str] = (),
    seed: int = 0,
) -> Any:
    """Returns a network for a data set's inputs and classes, with the weights of an old one.

    Inputs and classes that keep their names keep their weights, in any order, and new ones start
    anew. Any other array must have its old shape, or be absent from the source.

    Args:
      factory: makes the network, as `factory(in_features, num_classes, rngs=rngs)`. A class will
        do, or a `functools.partial` of one.
      source: a run's folder, which is only read; or a model, such as one that `js.interop` has
        loaded. A model's classes have no names, so the head then starts anew.
      dataset: the new training set.
      freeze: the paths of parts for `nn.freeze`, such as "stem" or "stages.0". Unless the network
        has an attribute of that name, "backbone" is all but its head. What starts anew stays free.
      seed: of the new weights.

    Examples:
      >>> streets = js.data.SimulatedStreets("train", scans=2, beams=8, columns=40)
      >>> old = js.models.MinkUNet(4, 19, width=0.125, rngs=nnx.Rngs(0))
      >>> factory = functools.partial(js.models.MinkUNet, width=0.125)
      >>> model = train.pretrained(factory, old, streets, freeze=["backbone"])
      >>> list(nnx.state(model, nnx.Param))
      ['classifier']
    """
    tuning = FineTuning(factory, dataset, seed)
    tuning.freeze(freeze, tuning.take(read_source(source)))
    return tuning.model


def read_source(source: str | os.PathLike[str] | nnx.Module, best: bool = False) -> OldWeights:
    if isinstance(source, nnx.Module):
        return OldWeights(to_host(nnx.state(source, _WEIGHTS)))
    if not isinstance(source, str | os.PathLike):
        raise SparseError(
            f"weights come from a run's folder or a model, not {type(source).__name__}"
        )
    _, arrays, record = open_checkpoint(Path(source), best)
    schema, task = record["run"]["schema"], record["run"]["task"]
    return OldWeights(arrays["model"], schema and stored_schema(schema), task.get("class_names"))


class FineTuning:
    """A new `model`. It finds the arrays that depend on inputs or classes by tracing with more."""

    def __init__(self, factory: Factory, dataset: Dataset, seed: int) -> None:
        self._schema = dataset.schema
        self._classes, inputs = dataset.class_names, dataset.in_features
        self.model = make(factory, inputs, len(self._classes), seed)
        self._other = functools.partial(make, factory, inputs, len(self._classes), seed + 1)
        own = self._shapes = shapes(nnx.state(self.model, _WEIGHTS))

        def axes(inputs: int, classes: int) -> dict[str, int]:
            larger = nnx.eval_shape(lambda: make(factory, inputs, classes, seed))
            return {
                name: int(np.argmax(np.not_equal(shape, own[name])))
                for name, shape in shapes(nnx.state(larger, _WEIGHTS)).items()
                if name in own and len(shape) == len(own[name]) and shape != own[name]
            }

        self._of_inputs = axes(inputs + 1, len(self._classes))
        self._of_classes = axes(inputs, len(self._classes) + 1)

    def take(self, source: OldWeights) -> list[str]:
        """Gives the model the source's weights. Returns the arrays that are new, even in part."""
        _require_same_scales(source.schema, self._schema)
        state = nnx.state(self.model, _WEIGHTS)
        arrays, olds = to_host(state), self._placed(source.arrays)
        fresh = [
            name
            for name, new in arrays.items()
            if name not in olds or not self._fill(name, new, olds[name], source)
        ]
        nnx.update(self.model, from_host(state, arrays, "model"))
        anew = f" These start anew, in whole or in part: {some(_layers(fresh), 20)}." * bool(fresh)
        say(f"Took {len(arrays) - len(fresh)} of {len(arrays)} arrays from the old weights.{anew}")
        if unused := sorted(olds.keys() - shapes(nnx.state(self.model)).keys()):
            warnings.warn(f"the network has no place for {some(_layers(unused))}", stacklevel=3)
        return fresh

    def random_arrays(self) -> list[str]:
        """Returns the arrays that another seed changes."""
        own, other = (to_host(nnx.state(model, _WEIGHTS)) for model in (self.model, self._other()))
        return [name for name in own if not np.array_equal(own[name], other[name])]

    def freeze(self, paths: Sequence[str], fresh: Collection[str]) -> None:
        """Freezes the parts, less the `fresh` arrays and the batch norm that follows each."""
        graph = nnx.iter_graph(self.model)
        nodes = {".".join(map(str, path)): node for path, node in graph}
        for path in [paths] if isinstance(paths, str) else paths:
            if path == "backbone" and path not in nodes:
                parts = list(self._headless(self.model, ""))
            elif path and isinstance(nodes.get(path), nnx.Module | nnx.Variable):
                parts = [path]
            else:
                known = some((name for name, _ in nnx.iter_children(self.model)), 9)
                raise SparseError(f"the network has no part {path!r} to freeze, but {known}")
            prefixes = tuple(f"{part}." for part in parts)
            inside = [name for name in self._shapes if f"{name}.".startswith(prefixes)]
            # Vectors, such as a norm's, start the same for any seed.
            matrices = {name for name in inside if len(self._shapes[name]) > 1} or set(inside)
            if matrices and matrices <= set(fresh):
                raise SparseError(f"{path} starts anew, so to freeze it would keep random weights")
            for part in parts:
                nn.freeze(nodes[part])
        for name in fresh:
            layer = nodes[path := name.rpartition(".")[0]]
            nn.unfreeze(layer if isinstance(layer, nnx.BatchNorm) else nodes[name])
            if norm := _norm_after(layer, nodes[path.rpartition(".")[0]]):
                nn.unfreeze(norm)
        if not nnx.state(self.model, nnx.Param):
            raise SparseError("all of the network is frozen, so it could learn nothing")

    def _placed(self, olds: Named) -> Named:
        """Returns the old arrays by their new paths, as the old network may be a part of this."""
        body = self._shapes.keys() - self._of_classes.keys() or self._shapes.keys()
        if not body.isdisjoint(olds):
            return olds
        parts = [str(name) for name, _ in nnx.iter_children(self.model)]
        holders = [p for p in parts if any(f"{p}.{name}" in body for name in olds)]
        if len(holders) != 1:
            raise SparseError(
                f"the old weights are of another network: they have {some(olds, 2)}, and this one "
                f"has {some(self._shapes, 2)}"
            )
        return {f"{holders[0]}.{name}": old for name, old in olds.items()}

    def _headless(self, module: nnx.Module, prefix: str) -> Iterator[str]:
        """The head is each part, or each entry of a list, that depends on the number of classes."""
        for key, child in nnx.iter_children(module):
            if not any(name.startswith(f"{prefix}{key}.") for name in self._of_classes):
                yield f"{prefix}{key}"
            elif isinstance(child, nnx.List | nnx.Sequential):
                yield from self._headless(child, f"{prefix}{key}.")

    def _fill(self, name: str, new: np.ndarray, old: np.ndarray, source: OldWeights) -> bool:
        """Copies into `new` what still applies of `old`, and says whether that is all of both."""
        named: dict[int, tuple[Names, Names]] = {}  # The old and the new names along an axis.
        if name in self._of_inputs:
            old_names, names = (s.channels if s else None for s in (source.schema, self._schema))
            named[self._of_inputs[name]] = old_names, names
        if name in self._of_classes:
            named[self._of_classes[name]] = source.classes or (), self._classes
        sizes = enumerate(zip(old.shape, new.shape, strict=False))
        if old.ndim != new.ndim or any(a != b for axis, (a, b) in sizes if axis not in named):
            raise SparseError(
                f"the old weights are of another network or width: {name} is {list(old.shape)} "
                f"there and {list(new.shape)} here"
            )
        pairs = [
            _kept(*named.get(axis, (None, None)), old.shape[axis], new.shape[axis])
            for axis in range(new.ndim)
        ]
        before, after = ([pair[side] for pair in pairs] for side in (0, 1))
        if name in self._of_inputs and tuple(map(len, before)) == old.shape:
            new[...] = 0  # So that added inputs change nothing at first.
        new[np.ix_(*after)] = old[np.ix_(*before)]
        return tuple(map(len, after)) == old.shape == new.shape


def _layers(arrays: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.rpartition(".")[0] or name for name in arrays))


def _norm_after(layer: nnx.Module, parent: nnx.Module) -> nnx.BatchNorm | None:
    """Returns the part that was made next, if it is a batch norm: it measures the layer."""
    parts = parent if isinstance(parent, nnx.List) else vars(parent).values()
    pairs = itertools.pairwise(part for part in parts if isinstance(part, nnx.Module))
    return next((b for a, b in pairs if a is layer and isinstance(b, nnx.BatchNorm)), None)


def _require_same_scales(old: Schema | None, new: Schema | None) -> None:
    """Two folders standardise an input by their own values. Other schemas differ on purpose."""
    if not (old and new and old.terrain and new.terrain):
        return
    for name in set(old.channels) & set(new.channels):
        before, now = ((s.mean.get(name, 0), s.deviation.get(name, 1)) for s in (old, new))
        if not np.allclose(before, now):
            raise SparseError(
                f"the old weights expect {name} on another scale. Give LabelledClouds.split the "
                "old run's schema as scaled_like=."
            )


def _kept(old: Names, new: Names, old_size: int, new_size: int) -> tuple[list[int], list[int]]:
    """Returns the old and the new places of the entries of an axis that keep their meaning."""
    if old is None or new is None or list(old) == list(new):
        same = list(range(old_size)) if old_size == new_size else []
        return same, same
    if (len(old), len(new)) != (old_size, new_size):  # The axis holds more than these.
        return [], []
    shared = [name for name in new if name in old]
    return [old.index(name) for name in shared], [new.index(name) for name in shared]
