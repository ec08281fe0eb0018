"""Chooses a reader by a file's suffix, and puts the file's name in its errors."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats import arrays, las, off, pcd, ply, scans, text
from jaxsparse.data.formats.labels import READERS as _LABELS
from jaxsparse.errors import SparseError

T = TypeVar("T")

_CLOUDS: dict[str, Callable[[Path], PointCloud]] = {
    ".bin": scans.read,
    ".csv": text.read,
    ".las": las.read,
    ".laz": las.read,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".off": off.read,
    ".pcd": pcd.read,
    ".ply": ply.read,
    ".pts": text.read,
    ".txt": text.read,
    ".xyz": text.read,
}
_MESHES = {".off": off.read_mesh, ".ply": ply.read_mesh}

SUFFIXES = tuple(_CLOUDS)


def read(
    path: str | os.PathLike[str], *, labels: str | os.PathLike[str] | bool = True
) -> PointCloud:
    """Returns every point of a file, in the file's order, with the values that the file holds.

    Args:
      path: a KITTI or nuScenes scan (.bin, .pcd.bin), LAS, LAZ, PLY, PCD, OFF, .npy, .npz, or
        text (.xyz, .pts, .csv, .txt).
      labels: True takes the file's own labels, which for a .bin are in `../labels/NAME.label` or
        `NAME.label`. False takes none. A path names a file with a label for each point: .label
        (SemanticKITTI), .bin (nuScenes lidarseg), .npy, or text (.labels, .txt).

    Raises:
      SparseError: a file is missing, damaged or ambiguous. The message names it.
    """
    path = Path(path)
    cloud = _read(path, _CLOUDS)
    if labels is False:
        return dataclasses.replace(cloud, labels=None)
    if isinstance(labels, str | os.PathLike):
        label_file = Path(labels)
    elif path.suffix.lower() == ".bin" and (found := scans.label_file(path)):
        label_file = found
    else:
        return cloud
    ids = _read(label_file, _LABELS)
    if len(ids) != len(cloud):
        raise SparseError(
            f"{label_file} holds {len(ids):,} labels, but {path} has {len(cloud):,} points"
        )
    return dataclasses.replace(cloud, labels=ids)


def read_mesh(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vertices (float64 [V, 3]) and triangles (int64 [F, 3]) of an OFF or PLY file.

    A polygon becomes a fan of triangles around its first corner. A file with no faces has F = 0.
    """
    return _read(Path(path), _MESHES)


def _read(path: Path, readers: Mapping[str, Callable[[Path], T]]) -> T:
    if not path.is_file():
        raise SparseError(f"{path}: there is no such file")
    if path.suffix.lower() not in readers:
        raise SparseError(f"{path}: the name must end in one of {', '.join(readers)}")
    if not path.stat().st_size:
        raise SparseError(f"{path}: the file is empty")
    try:
        # Damaged floats may be signalling NaNs or overflow; they are kept without a warning.
        with np.errstate(invalid="ignore", over="ignore"):
            return readers[path.suffix.lower()](path)
    except SparseError as error:
        raise SparseError(f"{path}: {error}") from None
    except OSError as error:
        raise SparseError(f"{path}: {error.strerror or error}") from None
