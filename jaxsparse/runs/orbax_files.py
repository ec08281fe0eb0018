"""Trees of arrays in Orbax's format, written and read by one process alone."""

import contextlib
import glob
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsparse import processes
from jaxsparse.runs import storage


def write(folder: Path, tree: Any) -> None:
    """Writes `arrays/` in a folder."""
    with _opened(folder) as (checkpointer, path, args):
        checkpointer.save(path, args=args.PyTreeSave(tree))


def read(folder: Path) -> Any:
    """Returns what `write` was given."""
    with _opened(folder) as (checkpointer, path, args):
        return checkpointer.restore(path, args=args.PyTreeRestore())


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[tuple[Any, Path, Any]]:
    """Yields a checkpointer that waits for no other process, its path, and Orbax's `args`."""
    import orbax.checkpoint as ocp  # It takes seconds, which a run's first error should not.

    own = processes.rank_and_count()[0]
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with (
        _plainly_named(folder) as alias,
        _without_echoes(),
        ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
    ):
        yield checkpointer, alias / "arrays", ocp.args


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Yields a folder or a link to it. Orbax takes "[1]" in a path as a pattern, and loses data."""
    folder = folder.absolute()
    if glob.escape(str(folder)) == str(folder):
        yield folder
        return
    with contextlib.ExitStack() as stack:
        with storage.writing("a temporary link"):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint")
            link.symlink_to(folder)
        yield link


@contextlib.contextmanager
def _without_echoes() -> Iterator[None]:
    """Drops the tracebacks that Orbax's threads log beside the error that it raises."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in record.pathname)

    (logger := logging.getLogger("absl")).addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)
