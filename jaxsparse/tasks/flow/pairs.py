"""From a pair of scans to the points that the scene flow network gets."""

import dataclasses

import numpy as np

from jaxsparse.data import Augmentation, PointCloud, quantize
from jaxsparse.data.pairs import FROM_LIDAR, Pair
from jaxsparse.errors import SparseError

DEPTH = 35.0  # Metres ahead.
_NOT_RIGID = "stretch", "jitter", "relief", "thinning", "strays", "elastic", "colour", "dropout"


def in_view(pair: Pair, ground: float | None) -> Pair:
    """Keeps the points that are less than `DEPTH` ahead and above the ground, if there is one."""
    lowest = -np.inf if ground is None else ground

    def kept(cloud: PointCloud) -> np.ndarray:
        if not np.isfinite(cloud.xyz).all():
            raise SparseError("a point is not finite")
        return (cloud.xyz[:, 2] < DEPTH) & (cloud.xyz[:, 1] > lowest)

    return pair.select(kept(pair.source), kept(pair.target))


def cropped(pair: Pair, width: float, rng: np.random.Generator) -> Pair:
    """Keeps of both scans the same upright column, round a random point of the source."""
    if len(pair.source) == 0:
        return pair
    middle = pair.source.xyz[rng.integers(len(pair.source)), ::2]
    scans = pair.source, pair.target
    return pair.select(*(np.abs(c.xyz[:, ::2] - middle).max(axis=1) <= width / 2 for c in scans))


def augmented(pair: Pair, augmentation: Augmentation, rng: np.random.Generator) -> Pair:
    """Rotates, scales and mirrors both scans alike about y, then shifts each on its own.

    The shift in y is a fifth of that in x and z.
    """
    for name in _NOT_RIGID:
        if getattr(augmentation, name):
            raise SparseError(f"scene flow moves its scans rigidly, and takes no {name}")
    shared = np.eye(4)
    shared[:3, :3] = dataclasses.replace(augmentation, shift=0)(PointCloud(np.eye(3)), rng).xyz.T
    matrices = np.stack([FROM_LIDAR @ shared @ FROM_LIDAR.T] * 2)
    matrices[:, :3, 3] = augmentation.shift * rng.uniform(-1, 1, (2, 3)) * [1, 0.2, 1]
    return pair.transformed(*matrices)


def one_in_each_voxel(pair: Pair, voxel_size: float, most: int, rng: np.random.Generator) -> Pair:
    """Keeps the first point of up to `most` random voxels of each scan."""
    rows = (quantize(cloud.xyz, voxel_size).index for cloud in (pair.source, pair.target))
    return pair.select(*(first[random_rows(len(first), most, rng)] for first in rows))


def random_rows(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Returns up to `most` of `range(count)`, at random but in order."""
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))
