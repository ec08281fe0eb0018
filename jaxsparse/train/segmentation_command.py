"""The command line that the segmentation examples share."""

import argparse
from collections.abc import Mapping

from jaxsparse import data
from jaxsparse.data.datasets.scannet import scenes_in
from jaxsparse.data.datasets.semantickitti import scans_in
from jaxsparse.data.schema import feature_channels
from jaxsparse.errors import SparseError
from jaxsparse.messages import say, some
from jaxsparse.train.command import Command
from jaxsparse.train.recipes import Recipe


class SegmentationCommand(Command):
    """A `Command` whose `--data` is SemanticKITTI, ScanNet, or any labelled clouds.

    It adds the flags `--val`, `--ignore` and `--remat`. The arguments are those of `Command`.
    """

    def __init__(self, description: str | None, recipes: Mapping[str, Recipe]) -> None:
        super().__init__(
            description, recipes, data_help="SemanticKITTI, ScanNet, or labelled clouds"
        )
        add = self.add_argument
        add("--val", metavar="PATTERN", help="files to hold out; default: val/, or the last fifth")
        add("--ignore", metavar="LABEL", type=int, nargs="+", default=(), help="labels of no class")
        switch = argparse.BooleanOptionalAction
        add("--remat", action=switch, default=False, help="recompute blocks: less memory")
        self.may_change.add("remat")

    def datasets(self) -> tuple[data.Dataset, data.Dataset]:
        """Returns the training and the validation set. Call it in `running`."""
        args = self._flags
        if args.data is None:
            _refuse_split(args, "simulated streets")
            return data.SimulatedStreets("train"), data.SimulatedStreets("val", scans=16)
        # Many keep scans of their own in KITTI's layout, with other ids and sequences.
        if scans_in(args.data) and not args.val:
            _refuse_split(args, "SemanticKITTI (with --val, it is taken as such a folder)")
            return data.SemanticKITTI(args.data, "train"), data.SemanticKITTI(args.data, "val")
        if scenes_in(args.data):
            _refuse_split(args, "ScanNet")
            return data.ScanNet(args.data, "train"), data.ScanNet(args.data, "val")

        voxel_size = self.settings(range(1)).voxel_size  # It does not depend on the data.
        say(f"Reading the clouds in {args.data}.")
        train_set, val_set = data.LabelledClouds.split(
            args.data, voxel_size, val=args.val, ignore=args.ignore, schema=self._stored_schema()
        )
        say(f"Classes: {', '.join(train_set.class_names)}.")
        say(f"Inputs: {', '.join(['height', *feature_channels(train_set.schema)])}.")
        say(f"Training on {len(train_set.files)} files, in {len(train_set)} tiles.")
        say(f"Held out: {some(val_set.files)}.")
        return train_set, val_set


def _refuse_split(args: argparse.Namespace, name: str) -> None:
    if args.val or args.ignore:
        raise SparseError(f"--val and --ignore are for a folder of your own clouds, not {name}")
