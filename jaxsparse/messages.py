"""How commands speak of trouble: one line each, with no source location."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

from tqdm import tqdm


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    def show(message: Warning | str, *_: object, **__: object) -> None:
        tqdm.write(f"warning: {message}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield
