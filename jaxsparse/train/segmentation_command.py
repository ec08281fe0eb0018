"""The command line that the segmentation examples share."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxsparse import data
from jaxsparse.data.datasets.nuscenes import tables_in
from jaxsparse.data.datasets.s3dis import rooms_in
from jaxsparse.data.datasets.scannet import scenes_in
from jaxsparse.data.datasets.semantickitti import scans_in
from jaxsparse.data.schema import feature_channels
from jaxsparse.errors import SparseError
from jaxsparse.formats.units import UNITS
from jaxsparse.messages import say, some
from jaxsparse.train.command import Command
from jaxsparse.train.recipes import Recipe

_OF_A_FOLDER = "val", "ignore", "classes", "unit", "columns"
ROOMS = data.ScanNet, data.S3DIS
# Many keep scans of their own in these layouts, with other ids.
_OFTEN_IMITATED = data.SemanticKITTI, data.S3DIS


class SegmentationCommand(Command):
    """A `Command` whose `--data` is SemanticKITTI, nuScenes, ScanNet, S3DIS, or labelled clouds.

    It adds flags for crops, mixing, `--normals` and `--remat`, and those for a folder of labelled
    clouds, whose default recipe is "survey" if there is one. The arguments are those of `Command`.
    """

    def __init__(self, description: str | None, recipes: Mapping[str, Recipe]) -> None:
        super().__init__(
            description,
            recipes,
            data_help="SemanticKITTI, nuScenes, ScanNet, S3DIS, or labelled clouds",
        )
        add, switch = self.add_argument, argparse.BooleanOptionalAction
        add("--crop-voxels", type=int, metavar="N", help="train on random columns of so many")
        add("--sphere-voxels", type=int, metavar="N", help="train on random spheres of so many")
        add("--mix3d", type=float, metavar="P", help="the chance of two scenes in one")
        add("--lasermix", type=float, metavar="P", help="the chance of two scans' bands in turn")
        add("--normals", action=switch, help="add estimated normals to ScanNet's or S3DIS's input")
        add("--remat", action=switch, default=False, help="recompute blocks: less memory")
        self.may_change.add("remat")
        self._scaled_like: data.Schema | None = None
        add = self.add_argument_group("a folder of your own clouds").add_argument
        add("--val", metavar="PATTERN", help="files to hold out; default: val/, or the last fifth")
        add("--ignore", metavar="LABEL", type=int, nargs="+", default=(), help="labels of no class")
        add("--classes", metavar="NAME=LABELS", nargs="+", help="such as vegetation=5,3,4 wire=14")
        add("--unit", choices=list(UNITS), help="of files that declare none; default: m")
        add("--columns", metavar="x,y,z,...", help="of files that do not name their own")

    def datasets(self) -> tuple[data.Dataset, data.Dataset]:
        """Returns the training and the validation set. Call it in `running`."""
        args = self._flags
        kind = benchmark_of(args)
        if args.normals and kind not in ROOMS:
            raise SparseError("--normals is for ScanNet and S3DIS")
        if args.data is None:
            _refuse_split(args, "simulated streets")
            return data.SimulatedStreets("train"), data.SimulatedStreets("val", scans=16)
        if kind is not None:
            advice = " (with --val, it is taken as such a folder)" * (kind in _OFTEN_IMITATED)
            _refuse_split(args, kind.__name__ + advice)
            options = {"normals": True} if args.normals else {}
            return kind(args.data, "train", **options), kind(args.data, "val", **options)

        voxel_size = self.settings(range(1)).voxel_size  # It does not depend on the data.
        say(f"Reading the clouds in {args.data}.")
        train_set, val_set = data.LabelledClouds.split(
            args.data,
            voxel_size,
            val=args.val,
            ignore=args.ignore,
            classes=_named_classes(args.classes or ()),
            unit=args.unit,
            columns=args.columns and args.columns.split(","),
            schema=self._stored_schema(),
            scaled_like=self._scaled_like,
        )
        say(f"Classes: {', '.join(train_set.class_names)}.")
        say(
            f"Inputs: {', '.join(['heights', 'local shape', *feature_channels(train_set.schema)])}."
        )
        say(f"Training files: {len(train_set.files)}. Tiles: {len(train_set)}.")
        say(f"Held out: {some(val_set.files)}.")
        return train_set, val_set

    def _default_recipe(self, flags: argparse.Namespace) -> str:
        own = flags.data is not None and benchmark_of(flags) is None
        return "survey" if own and "survey" in self._recipes else super()._default_recipe(flags)


def benchmark_of(args: argparse.Namespace) -> Any:
    """Returns the class of the data set whose layout `--data` has, or None."""
    if args.data is None:
        return None
    if scans_in(args.data) and not args.val:
        return data.SemanticKITTI
    if rooms_in(args.data) and not args.val:
        return data.S3DIS
    if tables_in(args.data):
        return data.NuScenes
    return data.ScanNet if scenes_in(args.data) else None


def _named_classes(entries: Sequence[str]) -> dict[str, list[int]]:
    classes: dict[str, list[int]] = {}
    for entry in entries:
        if not (match := re.fullmatch(r"\s*([^=]*[^=\s])\s*=\s*(\d+(?:\s*,\s*\d+)*)[\s,]*", entry)):
            raise SparseError(f"--classes takes such as vegetation=5,3,4, not {entry!r}")
        classes.setdefault(match[1], []).extend(map(int, match[2].split(",")))
    return classes


def _refuse_split(args: argparse.Namespace, name: str) -> None:
    if given := [flag for flag in _OF_A_FOLDER if getattr(args, flag)]:
        raise SparseError(f"--{given[0]} is for a folder of your own clouds, not {name}")
