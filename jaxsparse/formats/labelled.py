"""Stores new labels for a file: in a copy of it, or in a sidecar."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats import las_copy, pcd_copy, ply_copy, text_copy
from jaxsparse.formats.atomic import whole_file
from jaxsparse.formats.blocks import spans
from jaxsparse.formats.columns import check_names
from jaxsparse.formats.reading import SUFFIXES, check_file, count_points, errors_name_file
from jaxsparse.formats.splicing import check_count
from jaxsparse.formats.updates import CONFIDENCE, FLOAT, Update, check_field

_TEXT = (".asc", ".csv", ".txt", ".xyz")
_COPIES: dict[str, Callable[[Path, BinaryIO, Sequence[Update]], None]] = {
    **dict.fromkeys((".las", ".laz"), las_copy.copy),
    ".pcd": pcd_copy.copy,
    ".ply": ply_copy.copy,
}


def labelled_name(source: str | os.PathLike[str]) -> str:
    """Returns the name for what `write_labelled` makes of a file. The file is not opened.

    That is the file's own name for a copy, `NAME.label` for a scan `NAME.bin`, and the whole name
    with `.labels` after it for a format that is only read.

    Examples:
      >>> js.data.labelled_name("tile.laz"), js.data.labelled_name("000000.bin")
      ('tile.laz', '000000.label')
    """
    source = Path(source)
    if source.suffix.lower() in (*_TEXT, *_COPIES):
        return source.name
    return f"{source.stem}.label" if source.suffix.lower() == ".bin" else f"{source.name}.labels"


def check_labels(
    source: str | os.PathLike[str], ids: Collection[int], field: str | None = None
) -> None:
    """Refuses classes that `write_labelled` could not store for a file. It reads a header at most.

    Raises:
      SparseError: naming the file, the class and what to do. -1, "no label", always passes.
    """
    source = Path(source)
    check_file(source, SUFFIXES)
    with errors_name_file(source):
        check_field(field)
        held, holder, way_out = _capacity(source, field)
        for label in map(int, ids):
            if label != -1 and label not in held:
                raise SparseError(
                    f"{holder} holds classes from {held[0]:,} to {held[-1]:,}, and not {label:,}: "
                    f"give the classes other ids{way_out and ', or '}{way_out}"
                )


def write_labelled(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    labels: np.ndarray,
    *,
    field: str | None = None,
    confidence: np.ndarray | None = None,
    columns: Sequence[str] | None = None,
) -> None:
    """Writes a copy of `source` in which only the labels differ, or else a sidecar of labels.

    Args:
      source: any file that `read` takes. Its suffix decides what is written.
      target: a name that is not taken, normally ending in `labelled_name(source)`. It appears
        only once it is whole.
      labels: an integer for each row of `read(source)`. -1 is "no label", which .label and the
        classes of LAS store as 0.
      field: the field of a copy that takes the labels in place of the file's own label field. It
        is made if it is absent. A sidecar has no fields, and is the same with or without it.
      confidence: a number from 0 to 1, or NaN, for each row. It goes to the field `confidence` of
        a copy, or beside a sidecar to `TARGET.confidence`.
      columns: as in `read`.

    Raises:
      SparseError: the count is wrong, a class does not fit, the target exists, or a file cannot
        be read or written.

    Examples:
      >>> js.data.write("scan.ply", js.data.PointCloud(np.eye(3)))
      >>> js.data.write_labelled("scan.ply", "labelled.ply", [2, 2, 6])
      >>> js.data.read("labelled.ply").labels.tolist()
      [2, 2, 6]
    """
    source, target, labels = Path(source), Path(target), np.asarray(labels)
    if labels.ndim != 1 or (labels.size and labels.dtype.kind not in "iu"):
        raise SparseError(
            f"{source}: labels must be [N] integers; got {labels.dtype} of shape {labels.shape}"
        )
    check_labels(source, [labels.min(), labels.max()] if labels.size else [], field)
    updates, suffix = [Update(field, labels)], source.suffix.lower()
    with errors_name_file(source):
        if confidence is not None:
            updates.append(Update(CONFIDENCE, _as_confidence(confidence, len(labels))))
        if columns is not None:
            check_names(columns)
    try:
        with whole_file(target, replace=False) as file, errors_name_file(source, os_errors=False):
            if suffix in _TEXT:
                text_copy.copy(source, file, updates, columns)
            elif suffix in _COPIES:
                _COPIES[suffix](source, file, updates)
            else:
                check_count(labels, count_points(source, columns))
                _sidecars(file, target, updates, binary=suffix == ".bin")
    except FileExistsError:
        raise SparseError(f"{target}: it exists already, and is never replaced") from None
    except OSError as error:
        culprit = source if error.filename == str(source) else target
        raise SparseError(f"{culprit}: {error.strerror or error}") from None


def _capacity(source: Path, field: str | None) -> tuple[range, str, str]:
    if source.suffix.lower() in (".las", ".laz"):
        return las_copy.capacity(source, field)
    if source.suffix.lower() == ".bin":
        return range(2**16), "its .label file", "convert the scan to PLY"
    return range(-(2**31), 2**31), "its labelled output", ""


def _as_confidence(confidence: np.ndarray, points: int) -> np.ndarray:
    values = np.asarray(confidence)
    if values.shape != (points,) or values.dtype.kind not in "fiu":
        raise SparseError(
            f"confidence must be [{points}] numbers, like the labels; got {values.dtype} of shape "
            f"{values.shape}"
        )
    values = values.astype(FLOAT, copy=False)
    if (wrong := values[(values < 0) | (values > 1)]).size:
        raise SparseError(f"confidence must be from 0 to 1, or NaN; got {wrong[0]}")
    return values


def _sidecars(file: BinaryIO, target: Path, updates: Sequence[Update], binary: bool) -> None:
    """The confidence is whole before the labels are. That of an unfinished job goes."""
    labels, *others = (update.values for update in updates)
    _write_values(file, labels, binary)
    confidence = target.with_name(f"{target.name}.{CONFIDENCE}")
    if not others:
        confidence.unlink(missing_ok=True)
    for values in others:
        with whole_file(confidence, replace=True) as second:
            _write_values(second, values, binary)


def _write_values(file: BinaryIO, values: np.ndarray, binary: bool) -> None:
    for span in spans(len(values), 32):
        part, labels = values[span], values.dtype != FLOAT
        if binary:
            file.write((np.maximum(part, 0).astype("<u4") if labels else part).tobytes())
        else:
            file.write("\n".join(map(str, part.tolist() if labels else part)).encode() + b"\n")
