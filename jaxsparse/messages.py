"""What commands and long calls tell their user. Of several processes, only the first speaks."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from jaxsparse import processes

LOGGER = logging.getLogger("jaxsparse")


def say(message: object, level: int = logging.INFO) -> None:
    """Logs a line. Commands print them all, and by Python's default a program shows warnings."""
    if processes.rank_and_count()[0] == 0:
        LOGGER.log(level, "%s", message)


def some(things: Iterable[object], most: int = 5) -> str:
    """Lists the first few, for a message."""
    names = [str(thing) for thing in things]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def progress_bar(total: int, name: str, *, shown: bool = True, **options: Any) -> tqdm:
    """Returns a bar that is left on the screen unless it is under another. `options` are tqdm's."""
    return tqdm(
        total=total,
        desc=name,
        leave=None,
        mininterval=0.1 if sys.stderr.isatty() else 10,  # A log file keeps every redraw.
        disable=not shown or processes.rank_and_count()[0] != 0,
        **options,
    )
