"""`jaxsparse train`: any segmentation network, on any of the data that the examples take."""

import argparse
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flax import nnx

from jaxsparse.commands import named_object
from jaxsparse.data import Dataset
from jaxsparse.errors import SparseError
from jaxsparse.models.catalogue import Factory, make
from jaxsparse.runs import checkpoints
from jaxsparse.runs.trained import open_checkpoint
from jaxsparse.tasks.segmentation import Segmentation
from jaxsparse.tasks.signatures import require_signature
from jaxsparse.train import networks
from jaxsparse.train.fine_tuning import FineTuning, OldWeights, read_source
from jaxsparse.train.recipes import RECIPES, Recipe
from jaxsparse.train.segmentation_command import ROOMS, SegmentationCommand, benchmark_of

_CODE = "package.module:name"


class NetworkCommand(SegmentationCommand):
    """A `SegmentationCommand` that also makes the network and the task."""

    def __init__(self) -> None:
        super().__init__("Train a network to label points.", RECIPES["spvcnn"])
        self.prog = "jaxsparse train"
        add = self.add_argument_group("the network and its loss", f"CODE is {_CODE}.").add_argument
        add("--model", metavar="NAME", help=f"{', '.join(networks.NETWORKS)}, or a factory's CODE")
        add("--loss", metavar="CODE", help="a function of logits and labels")
        add("--lovasz", metavar="W", type=float, help="the weight of the Lovász loss, added to it")
        add("--class-weights", metavar="W", type=float, nargs="+", help="one for each class")
        add("--transform", metavar="CODE", nargs="+", help="functions of a cloud and a generator")
        add("--callback", metavar="CODE", nargs="+", help="train.Callback classes or instances")
        add = self.add_argument_group("fine-tuning").add_argument
        add("--init", metavar="RUN", help="start from its weights, or from another library's file")
        add("--best", action="store_true", help="take that run's best checkpoint")
        add("--freeze", metavar="PART", nargs="+", help="backbone, or paths such as stages.0")
        self._of_one_start.add("callback")
        self._source: OldWeights | None = None
        self._sizes: Mapping[str, Any] | None = None  # Of old weights, in place of the recipe's.

    def run(self, argv: Sequence[str]) -> None:
        """Trains as the words say. Bad input exits."""
        with self.running(argv) as flags:
            factory = None if flags.model in networks.NETWORKS else named_object(flags.model)
            criterion = flags.loss and named_object(flags.loss)
            callbacks = [_instance(named_object(name)) for name in flags.callback or ()]
            train_set, val_set = self.datasets()
            options: Any = {"class_weights": flags.class_weights} if flags.class_weights else {}
            options["lovasz"] = self._recipe.lovasz if flags.lovasz is None else flags.lovasz
            all_points = factory is None and networks.NETWORKS[flags.model].recipes == "minkunet"
            task = Segmentation.of(train_set, all_points=all_points, criterion=criterion, **options)
            model = self._model(self._factory(factory, train_set), train_set)
            if factory is None and flags.recipe != "paper":
                # The published 0.98 and 0.99 leave the running statistics behind a short run.
                model.set_attributes(momentum=0.9, raise_if_not_found=False)
            self.fit(model, train_set, val_set, task=task, callbacks=callbacks)

    def _overrides(self) -> dict[str, Any]:
        transforms = [named_object(name) for name in self._flags.transform or ()]
        return super()._overrides() | ({"transforms": transforms} if transforms else {})

    def _complete(self, flags: argparse.Namespace) -> Mapping[str, Recipe]:
        missing = []
        for flag in ("model", "loss", "transform"):
            words = [value] if isinstance(value := getattr(flags, flag), str) else value or []
            if any(":" in word for word in words) and self._typed[flag] is None:
                missing += [f"--{flag}", *words]
        if missing:
            raise SparseError(
                f"the run in {flags.out} has code of your own, which a run never imports by "
                f"itself. Name it again: {' '.join(missing)}"
            )
        if flags.best and not flags.init:
            raise SparseError("--best chooses a checkpoint of the run that --init names")
        if flags.init and not (flags.resume and checkpoints.steps(Path(flags.out))):
            self._read_source(flags)
        flags.model = flags.model or "spvcnn"
        if ":" in flags.model:
            self._sets_width = False
            return RECIPES["spvcnn"]
        if flags.model not in networks.NETWORKS:
            raise SparseError(
                f"--model takes one of {', '.join(networks.NETWORKS)}, or a factory as "
                f"{_CODE}; not {flags.model!r}"
            )
        if flags.freeze and not flags.init:
            raise SparseError("--freeze would keep random weights. Name trained ones with --init.")
        recipes = networks.NETWORKS[flags.model].recipes
        if recipes == "ptv3" and benchmark_of(flags) in ROOMS:
            flags.normals = flags.normals is not False
            return RECIPES["ptv3_rooms"]
        return RECIPES[recipes]

    def _read_source(self, flags: argparse.Namespace) -> None:
        """The network, its width and the voxel size default to the old ones."""
        if os.path.isfile(flags.init):
            if (name := flags.model or "spvcnn") not in networks.NETWORKS:
                raise SparseError("--init takes a file for a built-in --model, and else a run")
            model, flags.width = networks.imported(name, flags.init, flags.width)
            self._source, self._sizes = read_source(model), {}
            return
        if flags.out and Path(flags.out).resolve().is_relative_to(Path(flags.init).resolve()):
            raise SparseError(
                "--out must lie outside the run that --init names, which stays as it is"
            )
        self._source = read_source(flags.init, flags.best)
        self._scaled_like = self._source.schema
        old = open_checkpoint(Path(flags.init), flags.best).record["run"]
        flags.model = flags.model or networks.name_of(old["model"])
        if flags.model is None:
            raise SparseError(
                f"the run {flags.init} has a {old['model']['name']}, which is not built in. "
                f"Name its factory: --model {_CODE}"
            )
        own, self._sizes = ":" in flags.model, networks.sizes_of(old["model"])
        sizes = old["notes"].get("factory_options") if own else old["model"].get("arguments")
        flags.width = (sizes or {}).get("width") if flags.width is None else flags.width
        if flags.voxel_size is None:
            flags.voxel_size = old["settings"]["voxel_size"]

    def _keeps_schema(self) -> bool:
        return bool(self._flags.init) or super()._keeps_schema()

    def _factory(self, own: Factory | None, dataset: Dataset) -> Factory:
        """A user's factory gets only the options that were asked for."""
        flags = self._flags
        options = {"width": flags.width, "dtype": flags.dtype, "remat": flags.remat}
        if own is None:
            if networks.NETWORKS[flags.model].recipes == "ptv3":
                options |= self._network_sizes()
            return networks.factory_of(flags.model, point_head=dataset.per_point, **options)
        options = {name: x for name, x in options.items() if x not in (None, False, "float32")}
        self._notes["factory_options"] = options
        return functools.partial(own, **options)

    def _network_sizes(self) -> Mapping[str, Any]:
        if "model" in self._stored:
            return networks.sizes_of(self._stored["model"])
        return self._recipe.network if self._sizes is None else self._sizes

    def _model(self, factory: Factory, dataset: Dataset) -> nnx.Module:
        flags = self._flags
        if not (flags.init or flags.freeze):
            return make(factory, dataset.in_features, len(dataset.class_names), flags.seed)
        tuning = FineTuning(factory, dataset, flags.seed)
        # With a checkpoint of its own, the run no longer needs the old one.
        earlier = self._stored.get("notes", {}).get("started_anew", [])
        fresh = earlier if self._source is None else tuning.take(self._source)
        self._notes["started_anew"] = fresh
        if not flags.init:  # The factory may have loaded weights itself.
            fresh = tuning.random_arrays()
        tuning.freeze(flags.freeze or (), fresh)
        return tuning.model


def _instance(callback: Any) -> Any:
    if not isinstance(callback, type):
        return callback
    require_signature(callback)
    return callback()
