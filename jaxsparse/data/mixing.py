"""One training cloud from two."""

import dataclasses

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.errors import SparseError
from jaxsparse.targets import with_values

_BANDS = 3, 6  # The fewest and the most.


def mix3d(first: PointCloud, second: PointCloud) -> PointCloud:
    """Returns the points of both, with the second's centroid moved onto the first's.

    That is Mix3D (Nekrasov et al., 3DV 2021): objects appear out of their usual context.

    Examples:
      >>> len(js.data.mix3d(js.data.PointCloud(np.eye(3)), js.data.PointCloud([[1, 2, 3]])))
      4
    """
    if len(first) and len(second):
        shift = first.xyz.mean(axis=0) - second.xyz.mean(axis=0)
        second = second.transformed(lambda xyz: xyz + shift, affine=True)
    return _joined(first, second)


def lasermix(first: PointCloud, second: PointCloud, rng: np.random.Generator) -> PointCloud:
    """Returns 3 to 6 bands of the laser's pitch, from each scan in turn.

    That is LaserMix (Kong et al., CVPR 2023). Both scans must have their sensor at zero.

    Examples:
      >>> streets = js.data.SimulatedStreets("train", scans=2, beams=8, columns=40)
      >>> mixed = js.data.lasermix(streets[0], streets[1], np.random.default_rng(0))
      >>> 0 < len(mixed) < len(streets[0]) + len(streets[1])
      True
    """
    if any(target.per != "point" for target in first.targets.values()):
        raise SparseError("lasermix cuts through objects, so it takes only targets for each point")
    own, other = (np.arctan2(c.xyz[:, 2], np.hypot(*c.xyz[:, :2].T)) for c in (first, second))
    if len(first) == 0:
        return _joined(first, second)
    bands, side = rng.integers(*_BANDS, endpoint=True), rng.integers(2)
    low, high = np.quantile(own, [0.01, 0.99])
    edges = np.linspace(low, high, bands + 1)[1:-1]
    return _joined(
        first.select(np.searchsorted(edges, own) % 2 == side),
        second.select(np.searchsorted(edges, other) % 2 != side),
    )


def _joined(first: PointCloud, second: PointCloud) -> PointCloud:
    def outline(cloud: PointCloud) -> tuple[object, ...]:
        targets = {name: (t.per, t.kind, t.values.shape[1:]) for name, t in cloud.targets.items()}
        channels = None if cloud.features is None else cloud.features.shape[1]
        return channels, cloud.feature_names, cloud.labels is None, targets

    def both(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
        return None if a is None or b is None else np.concatenate([a, b])

    if outline(first) != outline(second):
        raise SparseError(f"to be mixed, clouds need the same fields; got {first} and {second}")
    whole = [c.labels is not None and c.labels.ndim == 0 for c in (first, second)]
    if any(whole) or any(target.per == "cloud" for target in first.targets.values()):
        raise SparseError("clouds with one label or target for all their points cannot be mixed")
    return dataclasses.replace(
        first,
        xyz=np.concatenate([first.xyz, second.xyz]),
        features=both(first.features, second.features),
        labels=both(first.labels, second.labels),
        targets={
            name: with_values(own, np.concatenate([own.values, second.targets[name].values]))
            for name, own in first.targets.items()
        },
    )
