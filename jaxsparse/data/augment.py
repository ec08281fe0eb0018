"""Random changes of a scan's geometry."""

import dataclasses
import math

import numpy as np

from jaxsparse.data.cloud import PointCloud


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Turns, scales and mirrors a cloud about its origin. The defaults are SPVCNN's.

    Attributes:
      rotation: the angle about z is drawn from [0, rotation).
      scale: the range of the factor, which is the same on all axes.
      mirror: whether to mirror y half of the time.
    """

    rotation: float = 2 * math.pi
    scale: tuple[float, float] = (0.95, 1.05)
    mirror: bool = False

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        angle, scale = rng.uniform(0, self.rotation), rng.uniform(*self.scale)
        side = rng.choice([-1, 1]) if self.mirror else 1
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        # Written out, because a matrix product would wake BLAS's threads beside the training step.
        x, y, z = cloud.xyz.T
        xyz = np.column_stack([cos * x - sin * y, side * (sin * x + cos * y), scale * z])
        return dataclasses.replace(cloud, xyz=xyz)
