"""The commands behind `python -m jaxsparse`."""

import argparse
from collections.abc import Sequence

from jaxsparse import __version__
from jaxsparse.cli import doctor


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    parser = argparse.ArgumentParser(prog="python -m jaxsparse")
    parser.add_argument("--version", action="version", version=f"jaxsparse {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    checks = commands.add_parser("doctor", help=doctor.__doc__)
    checks.add_argument("--gpu", action="store_true", help="fail unless a GPU was checked")
    checks.set_defaults(run=lambda args: doctor.run(args.gpu))
    args = parser.parse_args(argv)
    return int(args.run(args))
