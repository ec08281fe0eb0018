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
    commands.add_parser("doctor", help=doctor.__doc__).set_defaults(run=doctor.run)
    return int(parser.parse_args(argv).run())
