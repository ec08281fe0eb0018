"""Test-time augmentation: the fixed views of a tile whose probabilities are averaged."""

import math

import numpy as np

from jaxsparse.cloud import PointCloud

_SCALES = 1.0, 0.95, 1.05


def view(cloud: PointCloud, number: int, views: int, scaled: bool) -> PointCloud:
    """Rotates a cloud about z by `number / views` of a circle, and mirrors it if that is odd.

    If `scaled`, the views take the sizes in turn. The first is always the cloud itself.
    """
    if number == 0:
        return cloud
    angle, scale = 2 * math.pi * number / views, _SCALES[number % len(_SCALES)] if scaled else 1
    cos, sin, side = math.cos(angle), math.sin(angle), (-1) ** number

    def motion(xyz: np.ndarray) -> np.ndarray:
        x, y, z = xyz.T
        return scale * np.column_stack([cos * x - sin * y, side * (sin * x + cos * y), z])

    return cloud.transformed(motion, affine=True)
