"""Train MinkUNet14, 18 or 34 on simulated streets, ScanNet, or a folder of labelled clouds."""

import argparse

from flax import nnx

import jaxsparse as js
from jaxsparse import nn, train

MODELS = {"14": js.models.MinkUNet14, "18": js.models.MinkUNet18, "34": js.models.MinkUNet34}


def datasets(args: argparse.Namespace) -> tuple[js.data.Dataset, js.data.Dataset]:
    if args.data is not None and not js.data.ScanNet.is_in(args.data):
        train_set, val_set = js.data.LabelledClouds.split(args.data, args.val, args.ignore)
        print(f"Inputs: {', '.join(['height', *train_set.schema.fields])}.")
        print(f"Training on {len(train_set)} files. Held out:", *map(str, val_set.files[:5]))
        return train_set, val_set
    if args.val or args.ignore:
        raise js.SparseError("--val and --ignore are for a folder of your own clouds")
    if args.data is None:
        return js.data.SimulatedStreets("train"), js.data.SimulatedStreets("val", scans=16)
    return js.data.ScanNet(args.data, "train"), js.data.ScanNet(args.data, "val")


def main() -> None:
    command = train.Command(__doc__, train.RECIPES["minkunet"], data="ScanNet, or labelled clouds")
    add = command.add_argument
    add("--model", default="14", choices=["14", "18", "34", *(f"34{v}" for v in "ABC")])
    add("--val", metavar="PATTERN", help="files to hold out; default: val/, or the last fifth")
    add("--ignore", metavar="LABEL", type=int, nargs="+", default=(), help="labels of no class")
    add("--remat", action="store_true", help="recompute blocks: less memory")
    with command.running() as args:
        train_set, val_set = datasets(args)
        model = MODELS[args.model[:2]](
            train_set.in_features,
            len(train_set.class_names),
            variant=args.model[2:] or None,
            width=args.width,
            dtype=args.dtype,
            remat=args.remat,
            rngs=nnx.Rngs(args.seed),
        )
        if args.recipe == "small":
            model.set_attributes(momentum=0.9)  # The published 0.98 lags behind a short run.
        task = train.Segmentation(train_set.class_names, all_points=True)
        command.fit(nn.convert_sync_batchnorm(model, train.AXIS), train_set, val_set, task)


if __name__ == "__main__":
    main()
