"""Chooses a reader by a file's suffix, and puts the file's name in its errors."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.errors import SparseError
from jaxsparse.formats import arrays, e57, las, off, pcd, ply, pointcept, ptx, scans, text
from jaxsparse.formats.columns import Block, check_names
from jaxsparse.formats.labels import READERS as _LABEL_READERS
from jaxsparse.formats.labels import find as find_labels
from jaxsparse.formats.to_cloud import cloud_of

T = TypeVar("T")


def _readers(
    labels: bool, columns: Sequence[str] | None = None
) -> dict[str, Callable[[Path], Iterator[Block]]]:
    """Without `labels`, those that could stumble over a broken label field pass it by."""
    if columns is not None:
        check_names(columns)
    read_text = functools.partial(text.read, labels=labels, columns=columns)
    return {
        ".asc": read_text,
        ".bin": functools.partial(scans.read, columns=columns),
        ".csv": read_text,
        ".e57": e57.read,
        ".las": las.read,
        ".laz": las.read,
        ".npy": functools.partial(_read_npy, labels=labels, columns=columns),
        ".npz": functools.partial(arrays.read_npz, labels=labels, columns=columns),
        ".off": off.read,
        ".pcd": pcd.read,
        ".ply": ply.read,
        ".pts": read_text,
        ".ptx": ptx.read,
        ".txt": read_text,
        ".xyz": read_text,
    }


def _read_npy(path: Path, labels: bool, columns: Sequence[str] | None) -> Iterator[Block]:
    if pointcept.is_scene(path):
        return pointcept.read(path, labels)
    return arrays.read_npy(path, labels, columns)


_SYSTEMS = {".e57": e57.declared_crs, ".las": las.declared_crs, ".laz": las.declared_crs}
_MESHES = {".off": off.read_mesh, ".ply": ply.read_mesh}

SUFFIXES = tuple(_readers(True))


def read(
    path: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | bool = True,
    fields: Collection[str] | None = None,
    columns: Sequence[str] | None = None,
) -> PointCloud:
    """Returns every point of a file, in the file's order, with the values that the file holds.

    Args:
      path: a KITTI or nuScenes scan (.bin, .pcd.bin), LAS, LAZ, E57, PTX, PLY, PCD, OFF, .npy,
        .npz, text (.xyz, .pts, .asc, .csv, .txt), or the coord.npy of a scene of Pointcept's.
      labels: True takes the file's own labels, or else those in `NAME.labels` beside it, or for a
        .bin in `../labels/NAME.label` or `NAME.label`. False takes none. A path names a file with
        a label for each point: .label (SemanticKITTI), .bin (nuScenes lidarseg), .npy, or text
        (.labels, .txt).
      fields: the standard names of the features to keep, which come in the file's order. One
        that the file lacks is absent. Features that have no names are all kept, unless this is
        empty.
      columns: a name for each column of a file that names none: a .bin, text with no header, or a
        plain 2-D array. "_" skips one. A file may lack the label's column. Other files ignore it.

    Raises:
      SparseError: a file is missing, damaged or ambiguous. The message names it.

    Examples:
      >>> _ = Path("scan.csv").write_text("x,y,z,intensity,class\\n1,2,3,700,2\\n")
      >>> cloud = js.data.read("scan.csv")
      >>> cloud.xyz.tolist(), cloud.feature_names, cloud.labels.tolist()
      ([[1.0, 2.0, 3.0]], ('intensity',), [2])
    """
    path = Path(path)
    if isinstance(fields, str):
        raise SparseError(f"fields must be a collection of names, such as [{fields!r}]")
    label_file = Path(labels) if isinstance(labels, str | os.PathLike) else None
    own = bool(labels) and label_file is None
    readers = _readers(own, columns)
    check_file(path, readers)
    with errors_name_file(path):
        cloud = cloud_of(readers[path.suffix.lower()](path), own, fields)
        if declared_crs := _SYSTEMS.get(path.suffix.lower()):
            cloud = dataclasses.replace(cloud, crs=declared_crs(path))
    if own and cloud.labels is None:
        label_file = find_labels(path)
    if label_file is None:
        return cloud
    ids = _read(label_file, _LABEL_READERS)
    if len(ids) != len(cloud):
        raise SparseError(
            f"{label_file} holds {len(ids):,} labels, but {path} has {len(cloud):,} points"
        )
    return dataclasses.replace(cloud, labels=ids)


def read_mesh(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vertices (float64 [V, 3]) and triangles (int64 [F, 3]) of an OFF or PLY file.

    A polygon becomes a fan of triangles around its first corner. A file with no faces has F = 0.

    Examples:
      >>> _ = Path("sail.off").write_text("OFF\\n3 1 0\\n0 0 0\\n1 0 0\\n0 1 0\\n3 0 1 2\\n")
      >>> vertices, triangles = js.data.read_mesh("sail.off")
      >>> triangles.tolist()
      [[0, 1, 2]]
    """
    return _read(Path(path), _MESHES)


def count_points(path: Path, columns: Sequence[str] | None = None) -> int:
    """Returns `len(read(path))` without keeping the points. Its errors do not name the file."""
    blocks = _readers(False, columns)[path.suffix.lower()](path)
    return sum(next(len(values) for _, values in block if values.ndim) for block in blocks)


def check_file(path: Path, suffixes: Collection[str]) -> None:
    if not path.is_file():
        raise SparseError(f"{path}: there is no such file")
    if path.suffix.lower() not in suffixes:
        raise SparseError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    if not path.stat().st_size:
        raise SparseError(f"{path}: the file is empty")


@contextlib.contextmanager
def errors_name_file(path: Path, os_errors: bool = True) -> Iterator[None]:
    """Puts a file's name in the errors that come of reading it."""
    try:
        # Damaged floats may be signalling NaNs or overflow; they are kept without a warning.
        with np.errstate(invalid="ignore", over="ignore"):
            yield
    except SparseError as error:
        raise SparseError(f"{path}: {error}") from None
    except MemoryError:
        raise SparseError(f"{path}: there is not enough memory to read it") from None
    except OSError as error:
        if not os_errors:
            raise
        raise SparseError(f"{path}: {error.strerror or error}") from None


def _read(path: Path, readers: Mapping[str, Callable[[Path], T]]) -> T:
    check_file(path, readers)
    with errors_name_file(path):
        return readers[path.suffix.lower()](path)
