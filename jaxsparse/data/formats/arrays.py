"""NumPy's .npy and .npz files. Nothing is unpickled."""

import dataclasses
import lzma
import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats.columns import (
    AXES,
    LABELS,
    Column,
    assemble,
    standard_name,
    unnamed,
    whole_labels,
)
from jaxsparse.data.formats.limits import check_bytes
from jaxsparse.errors import SparseError

_POSITIONS = ("xyz", "points", "coords", "coord", "positions", "pos", "vertices")
_PARTS = {
    **dict.fromkeys(("rgb", "rgba", "color", "colors"), ("red", "green", "blue", "alpha")),
    **dict.fromkeys(("normal", "normals"), ("nx", "ny", "nz")),
}
_DEFLATE_RATIO = 1032  # The most that deflate can shrink anything.
_WIDEST_TRIPLE = 32  # Three rows of more columns than this are taken for a transposed cloud.
_BAD_HEADER = (ValueError, TypeError, SyntaxError, EOFError, tokenize.TokenError)
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, EOFError, ValueError)


def read_npy(path: Path) -> PointCloud:
    return _from_array(load(path))


def read_npz(path: Path) -> PointCloud:
    arrays, size = {}, path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            if (total := sum(entry.file_size for entry in entries)) > size * _DEFLATE_RATIO:
                raise SparseError(f"{size:,} bytes cannot hold the {total:,} that they claim")
            for entry in entries:
                with archive.open(entry) as file:
                    if (array := _load(file, entry.file_size)) is not None:
                        arrays[entry.filename.removesuffix(".npy")] = array
    except SparseError:
        raise
    except _BAD_ARCHIVE as error:
        raise SparseError(f"the file is cut short, or is no .npz archive ({error})") from None
    return _from_array(*arrays.values()) if len(arrays) == 1 else _from_named(arrays)


def load(path: Path) -> np.ndarray:
    """Returns the array of numbers in a .npy file."""
    with path.open("rb") as file:
        array = _load(file, path.stat().st_size)
    if array is None:
        raise SparseError("the array must hold real numbers; Python objects are never unpickled")
    return array


def _load(file: IO[bytes], size: int) -> np.ndarray | None:
    """Returns an array whose size fits its file, or None if it does not hold real numbers."""
    npy = np.lib.format
    try:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        parts = [dtype[name].base for name in dtype.names or ()] or [dtype]
        if any(part.kind not in "biuf" for part in parts):
            return None
        claimed = math.prod(shape) * dtype.itemsize
        check_bytes(f"values of shape {shape}", claimed, size - file.tell())
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except SparseError:
        raise
    except _BAD_HEADER as error:
        raise SparseError(f"the file is cut short, or holds no NumPy array ({error})") from None


def _from_array(array: np.ndarray) -> PointCloud:
    if array.dtype.names and array.ndim == 1:
        return _from_named({name: array[name] for name in array.dtype.names})
    return unnamed(_checked(array))


def _checked(array: np.ndarray) -> np.ndarray:
    if array.dtype.names or array.ndim != 2 or array.shape[1] < 3:
        raise SparseError(f"points must be [N, 3 or more] numbers; got shape {array.shape}")
    if len(array) == 3 and array.shape[1] > _WIDEST_TRIPLE:
        raise SparseError(f"points must be rows; transpose this array of shape {array.shape}")
    return array


def _from_named(arrays: dict[str, np.ndarray]) -> PointCloud:
    """Takes the arrays that have a row for each point, and a label for the whole cloud."""
    arrays = {key: array for key, array in arrays.items() if not array.dtype.names}
    keys = {standard_name(key): key for key in arrays}
    columns: list[Column] = []
    if position := next((keys[name] for name in _POSITIONS if name in keys), None):
        table = _checked(arrays.pop(position))
        columns += zip(AXES, table.T, strict=False)
        columns.append((position, table[:, 3:]))
        points = len(table)
    elif "x" in keys and arrays[keys["x"]].ndim == 1:
        points = len(arrays[keys["x"]])
    else:
        raise SparseError(
            f"it needs arrays of numbers named x, y and z, or one named {', '.join(_POSITIONS)}; "
            f"it has {list(arrays)[:20]}"
        )
    label = None
    for key, array in arrays.items():
        name = standard_name(key)
        if array.ndim in (1, 2) and len(array) == points:
            parts = _PARTS.get(name, ())
            split = array.ndim == 2 and 3 <= array.shape[1] <= len(parts)
            columns += zip(parts, array.T, strict=False) if split else [(key, array)]
        elif name in LABELS and array.size == 1:
            label = whole_labels(array.reshape(1), key)[0]
        elif name in (*AXES, *LABELS, *_PARTS, "intensity", "features"):
            raise SparseError(f"{key} has shape {array.shape}, and there are {points:,} points")
    cloud = assemble(columns)
    return dataclasses.replace(cloud, labels=label) if cloud.labels is None else cloud
