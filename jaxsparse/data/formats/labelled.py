"""Stores new labels for a file: in a copy of it, or in a sidecar."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.data.formats import las_copy, pcd_copy, ply_copy, text_copy
from jaxsparse.data.formats.atomic import whole_file
from jaxsparse.data.formats.blocks import spans
from jaxsparse.data.formats.reading import SUFFIXES, check_file, count_points, naming
from jaxsparse.data.formats.splicing import check_count
from jaxsparse.errors import SparseError

_COPIES: dict[str, Callable[[Path, BinaryIO, np.ndarray], None]] = {
    **dict.fromkeys((".csv", ".txt", ".xyz"), text_copy.copy),
    **dict.fromkeys((".las", ".laz"), las_copy.copy),
    ".pcd": pcd_copy.copy,
    ".ply": ply_copy.copy,
}


def labelled_name(source: str | os.PathLike[str]) -> str:
    """Returns the name for what `write_labelled` makes of a file. The file is not opened.

    That is the file's own name for a copy, `NAME.label` for a scan `NAME.bin`, and the whole name
    with `.labels` after it for a format that is only read.
    """
    source = Path(source)
    if source.suffix.lower() in _COPIES:
        return source.name
    return f"{source.stem}.label" if source.suffix.lower() == ".bin" else f"{source.name}.labels"


def check_labels(source: str | os.PathLike[str], ids: Collection[int]) -> None:
    """Refuses classes that `write_labelled` could not store for a file. It reads a header at most.

    Raises:
      SparseError: naming the file, the class and what to do. -1, "no label", always passes.
    """
    source = Path(source)
    check_file(source, SUFFIXES)
    with naming(source):
        held, holder, way_out = _capacity(source)
        for label in map(int, ids):
            if label != -1 and label not in held:
                raise SparseError(
                    f"{holder} holds classes from {held[0]:,} to {held[-1]:,}, and not {label:,}: "
                    f"give the classes other ids{way_out and ', or '}{way_out}"
                )


def write_labelled(
    source: str | os.PathLike[str], target: str | os.PathLike[str], labels: np.ndarray
) -> None:
    """Writes a copy of `source` in which only the labels differ, or else a sidecar of labels.

    Args:
      source: any file that `read` takes. Its suffix decides what is written.
      target: a name that is not taken, normally ending in `labelled_name(source)`. It appears
        only once it is whole.
      labels: an integer for each row of `read(source)`. -1 is "no label", which LAS and .label
        store as 0.

    Raises:
      SparseError: the count is wrong, a class does not fit, the target exists, or a file cannot
        be read or written.
    """
    source, target, labels = Path(source), Path(target), np.asarray(labels)
    if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "iu"):
        raise SparseError(
            f"{source}: labels must be [N] integers; got {labels.dtype} of shape {labels.shape}"
        )
    check_labels(source, [labels.min(), labels.max()] if labels.size else [])
    try:
        with whole_file(target, replace=False) as file, naming(source, os_errors=False):
            _COPIES.get(source.suffix.lower(), _sidecar)(source, file, labels)
    except FileExistsError:
        raise SparseError(f"{target}: it exists already, and is never replaced") from None
    except OSError as error:
        culprit = source if error.filename == str(source) else target
        raise SparseError(f"{culprit}: {error.strerror or error}") from None


def _capacity(source: Path) -> tuple[range, str, str]:
    if source.suffix.lower() in (".las", ".laz"):
        return las_copy.capacity(source)
    if source.suffix.lower() == ".bin":
        return range(2**16), "its .label file", "convert the scan to PLY"
    return range(-(2**31), 2**31), "its labelled output", ""


def _sidecar(source: Path, target: BinaryIO, labels: np.ndarray) -> None:
    check_count(labels, count_points(source))
    for span in spans(len(labels), 32):
        if source.suffix.lower() == ".bin":
            target.write(np.maximum(labels[span], 0).astype("<u4").tobytes())
        else:
            target.write("\n".join(map(str, labels[span].tolist())).encode() + b"\n")
