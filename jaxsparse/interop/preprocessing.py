"""The input that other projects' published weights were trained on."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.data.batching import collate
from jaxsparse.data.plan import CapacityPlan
from jaxsparse.data.voxels import VoxelSize, distinct_rows, in_cells
from jaxsparse.errors import SparseError
from jaxsparse.tensor import TensorField

_MAX_CELL = 2**23  # Two cells within this of zero differ by an integer that float32 holds.


class SpvnasInput(NamedTuple):
    """The result of `spvnas_input`, in NumPy arrays.

    Attributes:
      points: the model's input: one point for each voxel, scan after scan, then padding.
      labels: int32, one for each row of `points`; -1 on padding. None if no scan has any.
      inverse: for each scan, the row of `points` that stands for each of its points. So
        `model(points).feats[inverse[i]]` holds the logits of all of scan i, in its order.
    """

    points: TensorField
    labels: Any
    inverse: tuple[np.ndarray, ...]


def spvnas_input(
    scans: PointCloud | Iterable[PointCloud],
    *,
    voxel_size: VoxelSize = 0.05,
    plan: CapacityPlan | None = None,
) -> SpvnasInput:
    """Prepares scans as spvnas does for its `SPVCNN` and `MinkUNet`.

    Positions are `round(xyz / voxel_size)` less the scan's minimum on each axis, and halves round
    to the even cell. Each voxel keeps its first point and that point's label. The features are the
    point's x, y and z, not shifted, and then its own.

    Args:
      scans: one cloud or several, with finite `xyz` in metres from the sensor. The published
        weights take one channel of `features`: the remission, from 0 to 1.
      voxel_size: a number, or one for each axis.
      plan: as in `js.data.collate`. One plan for all calls saves compilations.

    Examples:
      >>> scan = js.data.PointCloud([[1, 0, 0], [2, 0, 0], [1.01, 0, 0]], [0.2, 0.5, 0.9])
      >>> js.interop.spvnas_input(scan).inverse[0].tolist()
      [0, 1, 0]
    """
    return joined_input(
        scans, functools.partial(_thin, voxel_size=voxel_size), plan, "spvnas_input"
    )


def joined_input(
    scans: PointCloud | Iterable[PointCloud],
    thin: Callable[[PointCloud], tuple[PointCloud, np.ndarray]],
    plan: CapacityPlan | None,
    name: str,
) -> SpvnasInput:
    """Collates scans. `thin` gives a point for each voxel, in cells, and each point's voxel."""
    listed = list(scans) if isinstance(scans, Iterable) else [scans]
    if not listed:
        raise SparseError(f"{name} needs at least one scan")
    for scan in listed:
        if not isinstance(scan, PointCloud):
            raise SparseError(f"{name} takes js.data.PointCloud objects, not {type(scan).__name__}")
        if scan.labels is not None and scan.labels.ndim == 0:
            raise SparseError(f"{name} takes a label for each point, not one for the scan")
    thinned = list(map(thin, listed))
    batch = collate([cloud for cloud, _ in thinned], voxel_size=1, plan=plan)
    starts = np.cumsum([0, *(len(cloud) for cloud, _ in thinned)])
    inverse = tuple(start + rows for start, (_, rows) in zip(starts, thinned, strict=False))
    return SpvnasInput(batch.points, batch.labels, inverse)


def _thin(scan: PointCloud, voxel_size: VoxelSize) -> tuple[PointCloud, np.ndarray]:
    """Returns each voxel's first point, moved to its cell, and the voxel of each point."""
    if scan.features is None:
        raise SparseError("a scan needs its remission as features: PointCloud(xyz, remission)")
    if np.abs(in_cells(scan.xyz, voxel_size)).max(initial=0) >= _MAX_CELL:
        raise SparseError(
            f"at voxel size {voxel_size}, a point is 2^23 cells or more from zero. xyz must be "
            "in metres from the sensor, because it is also a feature."
        )
    # spvnas divides in float32. In float64, a point near a half can land in the other cell.
    xyz = scan.xyz.astype(np.float32)
    cells = np.round(xyz / np.asarray(voxel_size, np.float32)).astype(np.int32)
    if len(cells):
        cells -= cells.min(axis=0)
    first, inverse = distinct_rows(cells)
    features = np.column_stack([xyz, scan.features]).astype(np.float32)
    return PointCloud(cells, features, scan.labels).select(first), inverse
