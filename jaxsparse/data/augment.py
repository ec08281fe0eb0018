"""Random changes of a cloud's geometry."""

import dataclasses
import math

import numpy as np

from jaxsparse.data.cloud import PointCloud


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Turns, scales and mirrors a cloud about its origin, then moves it. The defaults are SPVCNN's.

    Attributes:
      rotation: the angle about z is drawn from [0, rotation).
      scale: the range of the factor, which is the same on all axes.
      mirror: whether to mirror y half of the time.
      stretch: each axis gets a factor of its own too, within this of 1.
      shift: the cloud moves by up to this on each axis.
      jitter: each point moves by up to this on each axis.
    """

    rotation: float = 2 * math.pi
    scale: tuple[float, float] = (0.95, 1.05)
    mirror: bool = False
    stretch: float = 0.0
    shift: float = 0.0
    jitter: float = 0.0

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        """Returns the cloud with new `xyz`. Its features and labels stay as they are."""
        angle, scale = rng.uniform(0, self.rotation), rng.uniform(*self.scale)
        side = rng.choice([-1, 1]) if self.mirror else 1
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        # Written out, because a matrix product would wake BLAS's threads beside the training step.
        x, y, z = cloud.xyz.T
        xyz = np.column_stack([cos * x - sin * y, side * (sin * x + cos * y), scale * z])
        if self.stretch:
            xyz *= 1 + rng.uniform(-self.stretch, self.stretch, 3)
        for reach, shape in ((self.shift, (3,)), (self.jitter, xyz.shape)):
            if reach:
                xyz += rng.uniform(-reach, reach, shape)
        return dataclasses.replace(cloud, xyz=xyz)


def random_column(cloud: PointCloud, width: float, rng: np.random.Generator) -> PointCloud:
    """Returns the points of a square in x and y that holds a random point.

    Near the cloud's edge the square moves inwards, so that it stays full.
    """
    if len(cloud) == 0:
        return cloud
    xy = cloud.xyz[:, :2]
    low = np.minimum(xy[rng.integers(len(xy))] - width / 2, np.fmax.reduce(xy) - width)
    low = np.maximum(low, np.fmin.reduce(xy))
    # A point that is not finite stays, and is refused by name later.
    return cloud.select(~((xy < low) | (xy > low + width)).any(axis=1) | np.isinf(xy).any(axis=1))
