"""What commands and long calls tell their user. Of several processes, only the first speaks."""

import contextlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

from jaxsparse import processes


def say(message: object) -> None:
    """Prints a line above any progress bar."""
    if processes.place()[0] == 0:
        tqdm.write(str(message))
        sys.stdout.flush()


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
        disable=not shown or processes.place()[0] != 0,
        **options,
    )


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning as one line, with no source location."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        tqdm.write(f"warning: {message}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield
