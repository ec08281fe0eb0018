"""What a run tells its user. Of several processes, only the first speaks."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from jaxsparse import processes


def say(message: object) -> None:
    if processes.place()[0] == 0:
        tqdm.write(str(message))
        sys.stdout.flush()


def progress_bar(total: int, name: str, unit: str, done: int = 0) -> tqdm:
    """Returns a bar that is left on the screen unless it is under another."""
    return tqdm(
        total=total,
        initial=done,
        desc=name,
        unit=unit,
        leave=None,
        mininterval=0.1 if sys.stderr.isatty() else 10,  # A log file keeps every redraw.
        disable=processes.place()[0] != 0,
    )


@contextlib.contextmanager
def naming(names: Sequence[str], when: str) -> Iterator[None]:
    """Adds the moment and the samples to the error for a value that is not finite."""
    try:
        yield
    except FloatingPointError as error:
        raise FloatingPointError(f"{error} in {when}, on {', '.join(names)}") from None
