"""Which voxel each point lies in, on the host."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsparse.cloud import as_labels
from jaxsparse.errors import SparseError
from jaxsparse.kernels.kernel_map import MAX_COORD

VoxelSize = float | Sequence[float]
_CURVE_BITS = 17  # For each axis. A table has an entry for each such number.


class Quantized(NamedTuple):
    """The result of `quantize`, for M voxels and N points.

    Attributes:
      coords: int32 [M, D], sorted, with no batch column.
      index: [M], each voxel's first point.
      inverse: [N], each point's voxel.
      labels: [M], each voxel's most frequent label; None if the points have none.
    """

    coords: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    inverse: np.ndarray
    labels: np.ndarray | None


def quantize(xyz: Any, voxel_size: VoxelSize, labels: Any = None) -> Quantized:
    """Finds the distinct `floor(xyz / voxel_size)`.

    Args:
      xyz: [N, D], finite.
      voxel_size: a number, or one for each axis.
      labels: int [N]. Of equally frequent labels the smallest wins; -1 wins only if it is alone.

    Examples:
      >>> voxels = js.data.quantize([[0.1, 0, 0], [0.2, 0, 0], [1.5, 0, 0]], voxel_size=1)
      >>> voxels.coords.tolist(), voxels.inverse.tolist()
      ([[0, 0, 0], [1, 0, 0]], [0, 0, 1])
    """
    cells = np.floor(in_cells(xyz, voxel_size))
    if np.abs(cells).max(initial=0) > MAX_COORD:
        raise SparseError(
            f"at voxel size {voxel_size}, a point is more than 2^30 cells from zero. Subtract an "
            "origin from xyz first, as collate does."
        )
    cells = cells.astype(np.int32)
    index, inverse = distinct_rows(cells)
    if labels is not None:
        labels = _vote(np.broadcast_to(as_labels(labels, len(cells)), len(cells)), inverse)
    return Quantized(cells[index], index, inverse, labels)


def across(voxel_size: VoxelSize) -> float:
    """Returns the longer of a cell's sides in x and y."""
    return float(np.broadcast_to(voxel_size, 3)[:2].max())


def in_cells(xyz: Any, voxel_size: VoxelSize) -> np.ndarray:
    """Returns `xyz / voxel_size` in float64, after checking both."""
    xyz, size = np.asarray(xyz, np.float64), np.asarray(voxel_size, np.float64)
    if xyz.ndim != 2 or xyz.shape[1] == 0:
        raise SparseError(f"xyz must be [N, D]; got shape {xyz.shape}")
    if size.shape not in ((), xyz.shape[1:]) or not (np.isfinite(size) & (size > 0)).all():
        raise SparseError(
            f"voxel_size must be a positive number, or {xyz.shape[1]} of them; got {voxel_size}"
        )
    if not np.isfinite(xyz).all():
        bad = np.flatnonzero(~np.isfinite(xyz).all(axis=1))
        raise SparseError(
            f"{len(bad)} of {len(xyz)} points are not finite (the first is row {bad[0]}). Drop "
            "them with cloud.finite()."
        )
    return xyz / size


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first of each distinct integer row, in sorted order, and each row's group."""
    if len(rows) == 0:
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    keys = _keys(rows)
    order = np.argsort(keys)
    begins = np.concatenate([[True], np.diff(keys[order]) != 0])
    inverse = np.empty(len(rows), np.intp)
    inverse[order] = np.cumsum(begins) - 1
    return np.minimum.reduceat(order, np.flatnonzero(begins)), inverse


def count_by_level(cells: np.ndarray, levels: int) -> list[int]:
    """Returns how many distinct columns int32 `cells` [3, N] has, then `cells >> 1`, and so on."""
    if not cells.size:
        return [0] * levels
    cells = cells - (cells.min(axis=1, keepdims=True) >> levels << levels)
    if (largest := int(cells.max())) >> _CURVE_BITS:
        return [len(distinct_rows(cells.T >> level)[0]) for level in range(levels)]
    # Along a z curve, the points of a voxel follow each other at every level: one sort serves all.
    spread = np.zeros(1, np.int64)
    for bit in range(largest.bit_length()):
        spread = np.concatenate([spread, spread | 1 << 3 * bit])
    x, y, z = (spread.take(axis) for axis in cells)
    keys = np.sort(x << 2 | y << 1 | z)
    changes = keys[1:] ^ keys[:-1]
    return [1 + int(np.count_nonzero(changes >= 8**level)) for level in range(levels)]


def _keys(rows: np.ndarray) -> np.ndarray:
    """Returns integers that sort as the rows do."""
    columns = [column.astype(np.int64) - int(column.min()) for column in rows.T]
    sizes = [int(column.max()) + 1 for column in columns]
    if math.prod(sizes) >= 2**63:
        return np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    return np.ravel_multi_index(columns, sizes)


def _vote(labels: np.ndarray, voxel: np.ndarray) -> np.ndarray:
    values, label = np.unique(labels, return_inverse=True)
    pairs, votes = np.unique(voxel * len(values) + label, return_counts=True)
    voxel, label = np.divmod(pairs, max(len(values), 1))
    order = np.lexsort((label, -np.where(values[label] == -1, 0, votes), voxel))
    return values[label[order][np.unique(voxel, return_index=True)[1]]]
