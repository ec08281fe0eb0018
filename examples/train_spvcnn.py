"""Train SPVCNN on simulated streets or on SemanticKITTI, with batch norm synced across devices."""

import argparse
import sys

from flax import nnx

import jaxsparse as js
from jaxsparse import nn, train


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--devices", type=int, help="how many; with no accelerator, the CPU is split into them")
    add("--platform", choices=["cpu", "gpu", "tpu"], help="default: accelerators, if there are any")
    add("--data", metavar="DIR", help="SemanticKITTI's folder; default: simulated streets")
    add("--out", metavar="RUN", help="a new or empty folder; default: one under runs/")
    add("--recipe", choices=list(train.RECIPES), default="small", help="sets the defaults below")
    add("--steps", type=int, help="optimizer updates")
    add("--batch-size", type=int, help="scans in a step, on all devices together")
    add("--width", type=float, help="scales the network's channels; 1.0 is the published size")
    add("--voxel-size", type=float, help="in metres")
    add("--max-points", type=int, help="of a training scan, after one is kept in each voxel")
    add("--eval-every", type=int, help="steps between evaluations")
    add("--seed", type=int, default=0)
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the features")
    add("--remat", action="store_true", help="recompute blocks in the backward pass: less memory")
    return parser.parse_args()


def main(args: argparse.Namespace) -> None:
    mesh = train.make_mesh(args.devices, args.platform)
    train.use_compilation_cache()

    train_set: js.data.Dataset
    val_set: js.data.Dataset
    if args.data is None:
        train_set = js.data.SimulatedStreets("train")
        val_set = js.data.SimulatedStreets("val", scans=16)
    else:
        train_set = js.data.SemanticKITTI(args.data, "train")
        val_set = js.data.SemanticKITTI(args.data, "val")

    recipe = train.RECIPES[args.recipe]
    flags = "steps", "batch_size", "voxel_size", "max_points", "eval_every", "seed"
    overrides = {flag: getattr(args, flag) for flag in flags if getattr(args, flag) is not None}
    settings = recipe.settings(len(train_set), mesh.size, **overrides)

    model = js.models.SPVCNN(
        train_set.in_features,
        len(train_set.class_names),
        width=recipe.width if args.width is None else args.width,
        dtype=args.dtype,
        remat=args.remat,
        rngs=nnx.Rngs(args.seed),
    )
    nn.convert_sync_batchnorm(model, train.AXIS)

    optimizer = recipe.optimizer(settings.steps, mesh.size)
    print(train.fit(model, optimizer, train_set, val_set, settings, mesh=mesh, out=args.out))


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (js.SparseError, js.BackendError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
