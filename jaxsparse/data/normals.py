"""Surface normals from each point's nearest neighbours."""

import dataclasses
from typing import Any

import numpy as np

from jaxsparse.cloud import PointCloud, normal_columns
from jaxsparse.data.voxels import in_cells
from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import static_int

ESTIMATED = ("estimated_nx", "estimated_ny", "estimated_nz")  # Channels that a `Schema` works out.
_NEIGHBOURS = 16
_ENTRIES = 2**20  # Points times neighbours, at a time.


def estimate_normals(
    cloud: PointCloud, *, neighbours: int = _NEIGHBOURS, viewpoint: Any = None
) -> PointCloud:
    """Returns a cloud of finite points with unit normals as the features `nx`, `ny` and `nz`.

    They follow its other features, or take the place of the normals that it has.

    Args:
      cloud: [N] points.
      neighbours: so many nearest points, itself included, give a point its least-squares plane.
      viewpoint: [3], which the normals face, such as the sensor's place. The default is the middle
        of the cloud's box, which suits a room.

    Examples:
      >>> floor = js.data.PointCloud(np.random.rand(50, 3) * [1, 1, 0])
      >>> cloud = js.data.estimate_normals(floor, viewpoint=[0, 0, 2])
      >>> cloud.feature_names[2], round(float(cloud.features[0, 2]))
      ('nz', 1)
    """
    if viewpoint is not None and (np.shape(viewpoint) != (3,) or not np.isfinite(viewpoint).all()):
        raise SparseError(f"viewpoint must be x, y and z; got {viewpoint}")
    normals = normals_of(cloud.xyz, static_int(neighbours, "neighbours", 3), viewpoint)
    old = np.empty((len(cloud), 0), np.float32) if cloud.features is None else cloud.features
    if columns := normal_columns(cloud):
        features = old.astype(np.promote_types(old.dtype, np.float32))
        features[:, columns[0]] = normals
        return dataclasses.replace(cloud, features=features)
    named = cloud.features is None or cloud.feature_names is not None
    names = (*(cloud.feature_names or ()), "nx", "ny", "nz") if named else None
    return dataclasses.replace(cloud, features=np.hstack([old, normals]), feature_names=names)


def normals_of(xyz: np.ndarray, neighbours: int = _NEIGHBOURS, viewpoint: Any = None) -> np.ndarray:
    """`estimate_normals`, as float32 [N, 3]."""
    from scipy.spatial import KDTree  # It is slow to import.

    xyz, normals = in_cells(xyz, 1), np.empty((len(xyz), 3), np.float32)
    if len(xyz) == 0:
        return normals
    viewpoint = (xyz.min(axis=0) + xyz.max(axis=0)) / 2 if viewpoint is None else viewpoint
    tree, count = KDTree(xyz), min(neighbours, len(xyz))
    for rows in np.array_split(np.arange(len(xyz)), -(-len(xyz) * count // _ENTRIES)):
        near = xyz[tree.query(xyz[rows], count)[1].reshape(len(rows), count)]
        near -= near.mean(axis=1, keepdims=True)
        least = np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][..., 0]
        facing = np.einsum("ij,ij->i", least, viewpoint - xyz[rows]) >= 0
        normals[rows] = np.where(facing[:, None], least, -least)
    return normals
