"""The commands `predict` and `evaluate`. They import the training stack only when they run."""

import argparse
from typing import Any

from jaxsparse.errors import SparseError
from jaxsparse.messages import some


def add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", required=True, help="for the labelled copies and the sidecars")
    add("--skip-existing", action="store_true", help="leave out files whose output is there")
    add("--submission", action="store_true", help="FILE is SemanticKITTI: zip its test labels")
    _add_shared(parser)
    parser.set_defaults(command=_predict)


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    _add_shared(parser)
    parser.set_defaults(command=_evaluate)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder of a training run")
    add("files", metavar="FILE", nargs="+", help="clouds, or folders of them")
    add("--devices", type=int, help="how many; default: every accelerator, or the CPU as one")
    add("--platform", choices=["cpu", "gpu", "tpu"], help="default: accelerators, if any")
    add("--tile-voxels", type=int, metavar="N", help="of a tile; fewer need less memory")


def _predict(args: argparse.Namespace) -> int:
    from jaxsparse import inference

    if args.submission and len(args.files) > 1:
        raise SparseError("--submission takes one folder: SemanticKITTI's")
    options = _options(args) | {"skip_existing": args.skip_existing}
    if args.submission:
        print(f"Wrote {inference.write_submission(args.run, args.files[0], args.out, **options)}.")
    else:
        print(f"Labelled: {some(inference.predict(args.run, args.files, args.out, **options))}")
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from jaxsparse import inference

    try:
        print(inference.evaluate(args.run, args.files, **_options(args)))
    except inference.FilesFailed as error:
        if error.partial.confusion.any():
            print(error.partial)
        raise
    return 0


def _options(args: argparse.Namespace) -> dict[str, Any]:
    from jaxsparse.train import devices

    mesh = devices.make_mesh(devices=args.devices, platform=args.platform)
    devices.use_compilation_cache()
    return {"mesh": mesh, "tile_voxels": args.tile_voxels}
