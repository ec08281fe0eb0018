"""The commands `predict` and `evaluate`. They import the training stack only when they run."""

import argparse
from typing import Any

from jaxsparse.commands import named_object, prepare_process
from jaxsparse.errors import SparseError
from jaxsparse.formats.units import UNITS
from jaxsparse.messages import some

_NOT_IN_SUBMISSIONS = "keep", "field", "confidence", "unit", "columns", "coordinator"


def add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", required=True, help="for the labelled copies and the sidecars")
    add("--skip-existing", action="store_true", help="leave out files whose output is there")
    add("--keep", metavar="LABEL", type=int, nargs="+", default=(), help="labels that stay")
    add("--field", metavar="NAME", help="gets the labels; the file's own then stay as they are")
    add("--confidence", action="store_true", help="also write the probability of each label")
    add("--submission", action="store_true", help="FILE is SemanticKITTI: zip its test labels")
    _add_shared(parser)
    add = parser.add_argument_group("several processes", "Slurm needs none of these.").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=int, metavar="N", help="how many share the files")
    add("--process-id", type=int, metavar="I", help="this one's index, from 0")
    parser.set_defaults(command=_predict)


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    _add_shared(parser)
    parser.set_defaults(command=_evaluate)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder of a training run")
    add("files", metavar="FILE", nargs="+", help="clouds, or folders of them")
    add("--model", metavar="CODE", help="the factory of a network of your own: package.module:name")
    add("--best", action="store_true", help="take the run's best checkpoint, and not its last")
    add("--devices", type=int, help="how many; default: every accelerator, or the CPU as one")
    add("--platform", choices=["cpu", "gpu", "tpu"], help="default: accelerators, if any")
    add("--tile-voxels", type=int, metavar="N", help="of a tile; fewer need less memory")
    add("--views", type=int, default=1, metavar="N", help="average so many rotated views of a tile")
    add("--unit", choices=list(UNITS), help="of files that declare none; default: as in training")
    add("--columns", metavar="x,y,z,...", help="of files that do not name their own; likewise")


def _predict(args: argparse.Namespace) -> int:
    import jax

    from jaxsparse.engine.cluster import join_processes
    from jaxsparse.inference import files, pipeline

    prepare_process()
    if args.submission:
        return _submit(args)
    place = {name: getattr(args, name) for name in ("coordinator", "processes", "process_id")}
    join_processes(**place, devices=args.devices)
    options = _options(args) | _reading(args)

    def open_run() -> pipeline.Pipeline:
        return pipeline.Pipeline(_run(args), None, **options)

    output = files.Output(args.keep, args.field, args.confidence)
    label = files.claim(open_run, args.files, args.out, output, args.skip_existing)
    jax.distributed.shutdown()  # From here on, no process waits for another or fails with it.
    print(f"Labelled: {some(label(True)) or 'nothing, as the other processes have all the files'}")
    return 0


def _submit(args: argparse.Namespace) -> int:
    from jaxsparse import inference

    if len(args.files) > 1:
        raise SparseError("--submission takes one folder: SemanticKITTI's")
    if given := [name for name in _NOT_IN_SUBMISSIONS if getattr(args, name)]:
        raise SparseError(f"--submission takes no --{given[0]}")
    options = _options(args) | {"skip_existing": args.skip_existing}
    print(f"Wrote {inference.write_submission(_run(args), args.files[0], args.out, **options)}.")
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from jaxsparse import inference

    prepare_process()
    options = _options(args) | _reading(args)
    try:
        print(inference.evaluate(_run(args), args.files, **options))
    except inference.FilesFailed as error:
        if error.partial.confusion.any():
            print(error.partial)
        raise
    return 0


def _run(args: argparse.Namespace) -> Any:
    """Returns the run's folder, for the pipeline to open, or the run as the flags ask for it."""
    from jaxsparse.runs.trained import load_run

    if not (args.model or args.best):
        return args.run
    return load_run(args.run, model=args.model and named_object(args.model), best=args.best)


def _reading(args: argparse.Namespace) -> dict[str, Any]:
    return {"unit": args.unit, "columns": args.columns and args.columns.split(",")}


def _options(args: argparse.Namespace) -> dict[str, Any]:
    from jaxsparse.engine import devices

    mesh = devices.make_mesh(devices=args.devices, platform=args.platform)
    return {"mesh": mesh, "tile_voxels": args.tile_voxels, "views": args.views}
