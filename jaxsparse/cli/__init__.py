"""The commands behind `jaxsparse` and `python -m jaxsparse`."""

import argparse
import sys
from collections.abc import Sequence

from jaxsparse.cli import doctor, labelling
from jaxsparse.errors import BackendError, SparseError
from jaxsparse.messages import plain_warnings
from jaxsparse.version import __version__

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    parser = argparse.ArgumentParser(prog="jaxsparse", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"jaxsparse {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str | None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    labelling.add_predict(command("predict", "Label every point of files with a trained run."))
    labelling.add_evaluate(command("evaluate", "Print a run's IoU per class on labelled files."))
    checks = command("doctor", doctor.__doc__)
    checks.add_argument("--gpu", action="store_true", help="fail unless a GPU was checked")
    checks.set_defaults(command=lambda args: doctor.run(args.gpu))
    args = parser.parse_args(argv)
    try:
        with plain_warnings():
            return int(args.command(args))
    except (SparseError, BackendError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
