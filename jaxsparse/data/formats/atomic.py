"""Files that take their name only once they are whole."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def whole_file(path: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """Gives a hidden file, which becomes `path` if nothing fails and is deleted otherwise.

    Raises:
      FileExistsError: `replace` is false and the name is taken, before or after the writing.
    """
    if replace:
        path = Path(os.path.realpath(path))  # A link stays one.
    elif os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    file = partial.open("x+b")
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else _claim)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _claim(partial: Path, path: Path) -> None:
    """Of several processes that want one name, one gets it."""
    try:
        os.link(partial, path)
    except FileExistsError:
        raise
    except OSError:  # FAT and many network drives have no hard links.
        path.touch(exist_ok=False)
        try:
            os.replace(partial, path)
        except BaseException:
            path.unlink()
            raise
