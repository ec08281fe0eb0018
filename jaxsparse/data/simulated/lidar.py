"""A spinning LiDAR at the origin, cast against planes, boxes, cylinders and ellipsoids."""

import math
from collections.abc import Sequence

import numpy as np

Vector = Sequence[float]


class Lidar:
    """Keeps the nearest hit of each ray as solids are added. No solid may hold the origin.

    Args:
      elevations: of the beams, in radians.
      columns: the rays of each beam in one turn.
      reach: the longest range that gives a return.
    """

    def __init__(self, elevations: np.ndarray, columns: int, reach: float) -> None:
        up, around = np.meshgrid(elevations, np.arange(columns) * (2 * math.pi / columns))
        up, self._azimuth = up.ravel(), around.ravel() + 1e-4  # No ray lies along an axis.
        flat = np.cos(up)
        self._rays = np.stack(
            [flat * np.cos(self._azimuth), flat * np.sin(self._azimuth), np.sin(up)]
        )
        self._range = np.full(up.size, float(reach))
        self._label = np.full(up.size, -1, np.int32)

    def plane(self, label: int, height: float, slope: Vector) -> None:
        """Adds the surface `z = height + slope . (x, y)`, which passes below the origin."""
        x, y, z = self._rays
        descent = np.minimum(z - slope[0] * x - slope[1] * y, -1e-9)
        self._record(label, np.arange(z.size), height / descent)

    def box(self, label: int, center: Vector, size: Vector, yaw: float = 0.0) -> None:
        rows, start, rays = self._in_unit_frame(center, size, yaw)
        enter, leave = _slab(start, rays)
        self._record_span(label, rows, enter.max(axis=0), leave.min(axis=0))

    def cylinder(self, label: int, center: Vector, size: Vector) -> None:
        """Adds the upright cylinder that fills a box."""
        rows, start, rays = self._in_unit_frame(center, size)
        (enter, leave), (above, below) = _ball(start[:2], rays[:2]), _slab(start[2], rays[2])
        self._record_span(label, rows, np.maximum(enter, above), np.minimum(leave, below))

    def foliage(self, label: int, center: Vector, size: Vector, rng: np.random.Generator) -> None:
        """Adds an ellipsoid that rays enter by a random depth, and sometimes pass through."""
        rows, start, rays = self._in_unit_frame(center, size)
        enter, leave = _ball(start, rays)
        self._record_span(label, rows, enter + rng.exponential(0.6, rows.size), leave)

    def returns(self, noise: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns the points that were hit, with noise on their range, and their labels."""
        hit = self._label >= 0
        distance = self._range[hit] + rng.normal(0, noise, hit.sum())
        return (self._rays[:, hit] * distance).T, self._label[hit]

    def _in_unit_frame(
        self, center: Vector, size: Vector, yaw: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rays that may hit a box, and their start and directions where it is ±1."""
        radius, distance = math.hypot(*size[:2]) / 2, math.hypot(*center[:2])
        spread = math.asin(radius / distance) if radius < distance else math.pi
        off_axis = np.abs(self._azimuth - math.atan2(center[1], center[0]) % (2 * math.pi))
        rows = np.flatnonzero((off_axis <= spread) | (off_axis >= 2 * math.pi - spread))
        cos, sin = math.cos(yaw), math.sin(yaw)

        def to_frame(vectors: np.ndarray) -> np.ndarray:
            x, y, z = vectors
            return np.stack([cos * x + sin * y, cos * y - sin * x, z]) * 2 / np.c_[list(size)]

        return rows, to_frame(-np.c_[list(center)]), to_frame(self._rays[:, rows])

    def _record_span(
        self, label: int, rows: np.ndarray, enter: np.ndarray, leave: np.ndarray
    ) -> None:
        hit = (enter > 0) & (enter < leave)
        self._record(label, rows[hit], enter[hit])

    def _record(self, label: int, rows: np.ndarray, distance: np.ndarray) -> None:
        nearer = distance < self._range[rows]
        self._range[rows[nearer]], self._label[rows[nearer]] = distance[nearer], label


def _slab(start: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where rays enter and leave the range -1 to 1, on each axis."""
    with np.errstate(divide="ignore"):
        low, high = (-1 - start) / rays, (1 - start) / rays
    return np.minimum(low, high), np.maximum(low, high)


def _ball(start: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where rays enter and leave the unit ball; the same place for one that misses."""
    speed = np.square(rays).sum(axis=0)
    middle = -(start * rays).sum(axis=0) / speed
    half = np.sqrt(np.maximum(middle**2 - (np.square(start).sum() - 1) / speed, 0))
    return middle - half, middle + half
