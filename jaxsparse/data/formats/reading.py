"""Chooses a reader by a file's suffix, and puts the file's name in its errors."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats import las, off, pcd, ply
from jaxsparse.errors import SparseError

T = TypeVar("T")

_CLOUDS: dict[str, Callable[[Path], PointCloud]] = {
    ".las": las.read,
    ".laz": las.read,
    ".off": off.read,
    ".pcd": pcd.read,
    ".ply": ply.read,
}
_MESHES = {".off": off.read_mesh, ".ply": ply.read_mesh}

SUFFIXES = tuple(_CLOUDS)


def read(path: str | os.PathLike[str]) -> PointCloud:
    """Returns every point of a file, in the file's order."""
    return _read(Path(path), _CLOUDS)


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
    try:
        # Damaged floats may be signalling NaNs or overflow; they are kept without a warning.
        with np.errstate(invalid="ignore", over="ignore"):
            return readers[path.suffix.lower()](path)
    except SparseError as error:
        raise SparseError(f"{path}: {error}") from None
    except OSError as error:
        raise SparseError(f"{path}: {error.strerror or error}") from None
