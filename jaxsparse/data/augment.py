"""Random changes of a cloud."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.data.distortions import distorted, recoloured
from jaxsparse.data.voxels import VoxelSize, quantize
from jaxsparse.targets import Motion, is_located, with_values

_DROPPED = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Rotates, scales and mirrors a cloud about zero, then moves it. The defaults are SPVCNN's.

    Attributes:
      rotation: the angle about z is drawn from [0, rotation).
      scale: the range of the factor, which is the same on all axes.
      mirror: whether to mirror y half of the time.
      stretch: each axis gets a factor of its own too, within this of 1.
      shift: the cloud moves by up to this on each axis.
      jitter: each point moves by up to this on each axis.
      relief: the chance of each of hills, a terrace, a ditch and a bank, which move points in z.
        Their sizes follow the cloud's width.
      thinning: half of the time, up to this share of the points is dropped.
      strays: half of the time, up to this share of points is added far under and over the others,
        with the label -1.
      tilt: half of the time each, the cloud rotates about x and about y by up to this angle.
      elastic: the cell of the smooth noise that usually distorts the cloud, such as 0.2 for a room.
        Noise with cells 4 times as wide follows.
      colour: `red`, `green` and `blue` usually shift by up to this share of their range. They then
        also get noise of 5%, and one time in five more contrast.
      dropout: the chance that a fifth of the points is dropped.
    """

    rotation: float = 2 * math.pi
    scale: tuple[float, float] = (0.95, 1.05)
    mirror: bool = False
    stretch: float = 0.0
    shift: float = 0.0
    jitter: float = 0.0
    relief: float = 0.0
    thinning: float = 0.0
    strays: float = 0.0
    tilt: float = 0.0
    elastic: float = 0.0
    colour: float = 0.0
    dropout: float = 0.0

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        """Returns the moved cloud. Its normals and targets follow: see `PointCloud.transformed`."""
        if self.thinning and rng.random() < 0.5:
            cloud = cloud.select(rng.random(len(cloud)) >= rng.uniform(0, self.thinning))
        if self.dropout and rng.random() < self.dropout:
            cloud = cloud.select(rng.random(len(cloud)) >= _DROPPED)
        if self.strays and rng.random() < 0.5:
            cloud = _with_strays(cloud, int(len(cloud) * rng.uniform(0, self.strays)), rng)
        angle, scale = rng.uniform(0, self.rotation), rng.uniform(*self.scale)
        side = rng.choice([-1, 1]) if self.mirror else 1
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        stretch = 1 + rng.uniform(-self.stretch, self.stretch, 3) if self.stretch else 1
        shift = rng.uniform(-self.shift, self.shift, 3) if self.shift else 0
        tilts = rng.uniform(-self.tilt, self.tilt, 2) * rng.integers(0, 2, 2) if self.tilt else ()

        def motion(xyz: np.ndarray) -> np.ndarray:
            # Written out: a matrix product would wake BLAS's threads beside the training step.
            x, y, z = xyz.T
            turned = np.column_stack([cos * x - sin * y, side * (sin * x + cos * y), scale * z])
            for axis, tilt in enumerate(tilts):
                level, up = turned[:, axis].copy(), turned[:, 2]
                turned[:, axis] = math.cos(tilt) * level - math.sin(tilt) * up
                turned[:, 2] = math.sin(tilt) * level + math.cos(tilt) * up
            return turned * stretch + shift

        cloud = cloud.transformed(motion, affine=True)
        if self.jitter:
            noise = rng.uniform(-self.jitter, self.jitter, cloud.xyz.shape)
            cloud = dataclasses.replace(cloud, xyz=cloud.xyz + noise)
        if self.relief and len(cloud):
            cloud = cloud.transformed(_relief(cloud.xyz[:, :2], self.relief, rng))
        if self.elastic:
            cloud = distorted(cloud, self.elastic, rng)
        return recoloured(cloud, self.colour, rng) if self.colour else cloud


def _relief(xy: np.ndarray, chance: float, rng: np.random.Generator) -> Motion:
    """Returns the motion that puts random land forms under the points."""
    width = _width(xy)
    forms: list[tuple[float, np.ndarray, Callable[[np.ndarray], np.ndarray]]] = []

    def line() -> tuple[float, np.ndarray]:
        return rng.uniform(0, 2 * math.pi), xy[rng.integers(len(xy))]

    hills, terrace, ditch, bank = rng.random(4) < chance
    for _ in range(2 * hills):
        waves = 2 * math.pi / rng.uniform(0.5, 2.5)
        height = rng.uniform(0, 0.35) / waves
        forms.append((*line(), functools.partial(_wave, height, waves, rng.uniform(0, 7))))
    if terrace:
        edge = *line(), functools.partial(_step, 0.3 * rng.random() ** 2, rng.uniform(-1, 3))
        forms.append(edge)
    if ditch:
        half, axis = rng.uniform(0.01, 0.06), line()
        depth, run = rng.uniform(0, 0.1), rng.uniform(-2, 2)
        forms.append((*axis, lambda across: -_step(depth, run, half - abs(across))))
    if bank:
        crest = rng.uniform(0.05, 0.2)
        axis, rise = line(), rng.uniform(0, 0.06)
        forms.append((*axis, lambda across: _step(rise, 2, crest - abs(across))))

    def motion(xyz: np.ndarray) -> np.ndarray:
        raised = xyz.copy()
        for angle, through, profile in forms:  # Each is a profile across a line, in widths.
            x, y = (xyz[:, :2] - through).T / width
            raised[:, 2] += width * profile(math.cos(angle) * x + math.sin(angle) * y)
        return raised

    return motion


def _wave(height: float, waves: float, phase: float, across: np.ndarray) -> np.ndarray:
    return height * np.sin(waves * across + phase)


def _step(height: float, run: float, across: np.ndarray) -> np.ndarray:
    """A `run` of zero or less makes a wall."""
    return height * np.clip(across / (max(run, 0) * height + 1e-6) + 0.5, 0, 1)


def _with_strays(cloud: PointCloud, count: int, rng: np.random.Generator) -> PointCloud:
    if count == 0:
        return cloud
    more = cloud.select(np.concatenate([np.arange(len(cloud)), rng.choice(len(cloud), count)]))
    distances = _width(cloud.xyz[:, :2]) * rng.uniform(0.05, 1, count)
    more.xyz[-count:, 2] += distances * rng.choice([-1, -1, -1, 1], count)
    for target in more.targets.values():
        if target.per == "point" and target.values.dtype.kind in "fi":
            target.values[-count:] = np.nan if target.values.dtype.kind == "f" else -1
    if more.labels is None or more.labels.ndim == 0:
        return more
    labels = np.concatenate([more.labels[:-count], np.full(count, -1, np.int32)])
    return dataclasses.replace(more, labels=labels)


def _width(xy: np.ndarray) -> float:
    """Returns the side of a square with the points' spread."""
    return math.sqrt(6 * sum(axis.var() for axis in xy.T)) or 1.0


def voxel_crop(
    cloud: PointCloud,
    voxels: int,
    voxel_size: VoxelSize,
    rng: np.random.Generator,
    odds: np.ndarray | None = None,
    sphere: bool = False,
) -> PointCloud:
    """Returns the widest upright cylinder, or sphere, of at most so many voxels round a point.

    `odds` [N] make some points likelier to be that centre. A cylinder keeps the centre's column.
    """
    if len(cloud) <= voxels:
        return cloud
    cells, _, inverse, _ = quantize(cloud.xyz, voxel_size)
    if len(cells) <= voxels:
        return cloud
    chances = odds / odds.sum() if odds is not None and odds.any() else None
    centre = cells[inverse[rng.choice(len(cloud), p=chances)]]
    x, y, z = (cells.astype(np.float64) - centre).T
    distances = np.hypot(np.hypot(x, y), z * sphere)
    return cloud.select((distances < max(np.partition(distances, voxels)[voxels], 1))[inverse])


def evened(
    cloud: PointCloud, points: int, voxel_size: VoxelSize, rng: np.random.Generator
) -> PointCloud:
    """Returns a point of each voxel, and random others up to so many in all."""
    if len(cloud) <= points:
        return cloud
    order, later = rng.permutation(len(cloud)), np.ones(len(cloud), bool)
    first = quantize(cloud.xyz[order], voxel_size).index
    later[first] = False
    others = np.flatnonzero(later)[: max(points - len(first), 0)]
    return cloud.select(np.sort(order[np.concatenate([first, others])]))


def random_column(cloud: PointCloud, width: float, rng: np.random.Generator) -> PointCloud:
    """Returns the points of a square in x and y that holds a random point.

    Near the cloud's edge the square moves inwards, so that it stays full. Listed positions and
    boxes outside it become unknown.
    """
    if len(cloud) == 0:
        return cloud
    xy = cloud.xyz[:, :2]
    low = np.minimum(xy[rng.integers(len(xy))] - width / 2, np.fmax.reduce(xy) - width)
    low = np.maximum(low, np.fmin.reduce(xy))

    def outside(xy: np.ndarray) -> np.ndarray:
        return ((xy < low) | (xy > low + width)).any(axis=-1, keepdims=True)

    lost = {
        name: with_values(target, np.where(outside(target.values[..., :2]), np.nan, target.values))
        for name, target in cloud.targets.items()
        if target.per == "item" and is_located(target)
    }
    # A point that is not finite stays, and is refused by name later.
    kept = cloud.select(~outside(xy)[:, 0] | np.isinf(xy).any(axis=1))
    return dataclasses.replace(kept, targets={**kept.targets, **lost})
