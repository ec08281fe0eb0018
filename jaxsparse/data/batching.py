"""From point clouds to one padded batch."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxsparse.cloud import PointCloud
from jaxsparse.data.padded_targets import Masked, longest_list, padded_targets
from jaxsparse.data.plan import STRIDES, CapacityPlan, grow, grow_lists, size_class
from jaxsparse.data.voxels import VoxelSize, count_by_level, in_cells
from jaxsparse.errors import SparseError
from jaxsparse.extend import Points, unchecked_tensor
from jaxsparse.tensor import Fault, TensorField
from jaxsparse.tensor.arguments import static_int
from jaxsparse.tensor.field import BLOCK
from jaxsparse.tensor.printing import describe

_MAX_POSITION = 2**24  # float32 tells cells apart up to here.
_TELLING_POINTS = 100  # Fewer say nothing of the voxel size.
_SMALLEST = np.finfo(np.float32).smallest_normal


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """A pytree of NumPy arrays. With shards, each leaf has one more axis in front.

    Attributes:
      points: the clouds' points in order, then padding, with capacities for strides 1 to 128.
      labels: int32 [N], in the rows of `points` and not of their voxels; or [batch] if each cloud
        has one. -1 on padding. None if no cloud has any.
      origin: int32 [batch, 3], in blocks of 1,024 cells. A point of sample b lies at
        `(position + 1024 * origin[b]) * voxel_size`.
      targets: the clouds' targets by name, each as values and a mask. Positions and boxes have
        lost the origin too, so they compare with `position * voxel_size`.
    """

    points: TensorField
    labels: Any
    origin: Any
    targets: dict[str, Masked] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        labels, origin = describe(self.labels), describe(self.origin)
        targets = f", targets={list(self.targets)}" if self.targets else ""
        return f"Batch(points={self.points!r}, labels={labels}, origin={origin}{targets})"


class Located(NamedTuple):
    """A cloud with its positions worked out and its voxels counted at each of `STRIDES`."""

    cloud: PointCloud
    positions: np.ndarray
    origin: np.ndarray
    voxels: np.ndarray
    offset: np.ndarray  # The origin, in the cloud's units.


def collate(
    clouds: Iterable[PointCloud],
    voxel_size: VoxelSize = 0.05,
    shards: int | None = None,
    batch_size: int | None = None,
    plan: CapacityPlan | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Batch:
    """Pads clouds into one batch, keeping every point in order.

    Args:
      clouds: their `features` become the field's; None gives one channel of ones.
      voxel_size: the finest cell: a number, or one for each axis.
      shards: the number of devices. Each takes consecutive clouds, and numbers them from 0.
      batch_size: of all shards together, and a multiple of their number. The default is the
        smallest that holds the clouds. Samples past the last cloud are empty.
      plan: grown to fit this batch, and followed. Without one, rows are rounded up to a few sizes.
      dtype: of the features. By default they keep theirs, but none gets over 32 bits.

    Returns:
      A batch whose points have `feats` [N, C] and `positions` [N, 3], in cells.

    Examples:
      >>> clouds = [js.data.PointCloud(np.eye(3)), js.data.PointCloud([[1, 2, 3]])]
      >>> points = js.data.collate(clouds, voxel_size=0.5).points
      >>> points.batch[:4].tolist(), points.positions[3].tolist()
      ([0, 0, 0, 1], [2.0, 4.0, 6.0])
    """
    if isinstance(clouds, PointCloud):
        raise SparseError("collate takes a list of clouds: collate([cloud])")
    located = [locate(cloud, voxel_size) for cloud in clouds]
    warn_of_scale(located, voxel_size)
    return padded_batch(located, shards, batch_size, plan, dtype)


def locate(cloud: PointCloud, voxel_size: VoxelSize) -> Located:
    """The part of `collate` that needs only one cloud. A loader runs it in parallel."""
    if not isinstance(cloud, PointCloud):
        raise SparseError(f"collate takes js.data.PointCloud objects, not {type(cloud).__name__}")
    exact = np.ascontiguousarray(in_cells(cloud.xyz, voxel_size).T)  # NumPy is slow on rows of 3.
    origin = np.zeros(3)
    if exact.size:
        bounds = np.array([exact.min(axis=1), exact.max(axis=1)])
        origin = np.trunc(np.clip(0, *bounds) / BLOCK)
        exact -= origin[:, None] * BLOCK
        if np.abs(bounds - origin * BLOCK).max() >= _MAX_POSITION or np.abs(origin).max() >= 2**31:
            raise SparseError(
                f"at voxel size {voxel_size}, a cloud from {cloud.xyz.min(axis=0)} to "
                f"{cloud.xyz.max(axis=0)} spans over 2^24 cells or lies over 2^41 from zero. Drop "
                "stray points, split the cloud, or use larger voxels."
            )
    cells, positions = np.floor(exact), exact.astype(np.float32)
    rounded_up = positions >= cells + 1
    positions[rounded_up] = np.nextafter(positions[rounded_up], np.float32(-np.inf))
    # XLA reads a denormal number as zero, which lies in the next voxel.
    positions[(cells < 0) & (positions > -_SMALLEST)] = -_SMALLEST

    voxels = count_by_level(cells.astype(np.int32), len(STRIDES))
    offset = origin * BLOCK * voxel_size
    return Located(cloud, positions.T, origin.astype(np.int32), np.array(voxels), offset)


def warn_of_scale(located: Sequence[Located], voxel_size: VoxelSize) -> None:
    """Warns if the clouds seem to have another unit than the voxel size."""
    counts = [p.voxels for p in located if len(p.cloud) >= _TELLING_POINTS]
    if counts and all(voxels[0] == 1 for voxels in counts):
        problem = "each cloud is a single voxel"
    elif counts and all(v[STRIDES.index(16)] >= max(0.99 * v[0], _TELLING_POINTS) for v in counts):
        problem = "next to no voxel has a neighbour"
    else:
        return
    warnings.warn(f"at voxel size {voxel_size}, {problem}. Is it in the unit of xyz?", stacklevel=3)


def fullest_shard(located: Sequence[Located], per_shard: int) -> list[int]:
    """Returns the most points and voxels at each of `STRIDES`: in a shard, and then in a sample.

    The last entry is the longest list among the targets.
    """
    counts = np.array([[len(p.cloud), *p.voxels] for p in located])
    shards = np.add.reduceat(counts, range(0, len(located), per_shard))
    longest = max(longest_list(p.cloud) for p in located)
    return [*shards.max(axis=0).tolist(), *counts.max(axis=0).tolist(), longest]


def reserve(counts: Sequence[int], plan: CapacityPlan) -> None:
    """Grows the plan to hold the counts from `fullest_shard`."""
    grow(plan, counts[: len(counts) // 2], counts[len(counts) // 2 : -1])
    grow_lists(plan, counts[-1])


def padded_batch(
    located: Sequence[Located],
    shards: int | None,
    batch_size: int | None,
    plan: CapacityPlan | None,
    dtype: DTypeLike | None = None,
) -> Batch:
    """The rest of `collate`."""
    if not located:
        raise SparseError("collate needs at least one cloud")
    count = 1 if shards is None else static_int(shards, "shards", 1)
    per_shard = _samples_per_shard(len(located), count, batch_size)
    clouds = [p.cloud for p in located]
    features, label_axes = _features(clouds), _label_axes(clouds)
    counts = fullest_shard(located, per_shard)
    if plan is None:
        plan, counts = CapacityPlan(headroom=0), _in_size_classes(counts)
    reserve(counts, plan)

    shape = count, plan.points
    if dtype is None:  # With `jax_enable_x64`, NumPy's default would get the portable kernels.
        found = np.result_type(*features)
        dtype = f"{found.kind}4" if found.kind in "fiu" and found.itemsize > 4 else found
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    feats = np.zeros((*shape, features[0].shape[1]), dtype)
    positions, batch = np.zeros((*shape, 3), np.float32), np.full(shape, -1, np.int32)
    labels = np.full(shape if label_axes else (count, per_shard), -1, np.int32)
    origin, filled = np.zeros((count, per_shard, 3), np.int32), [0] * count
    for i, item in enumerate(located):
        shard, sample = divmod(i, per_shard)
        rows = shard, slice(filled[shard], filled[shard] + len(item.cloud))
        filled[shard] += len(item.cloud)
        feats[rows], positions[rows], batch[rows] = features[i], item.positions, sample
        origin[shard, sample] = item.origin
        if item.cloud.labels is not None:
            labels[rows if label_axes else (shard, sample)] = item.cloud.labels

    points = Points(
        positions=positions,
        batch_index=batch,
        batch_size=per_shard,
        fault=jax.tree.map(lambda leaf: np.tile(leaf, (count, 1)), Fault()),
    )
    result = Batch(
        unchecked_tensor(feats, plan.apply(points)),
        None if label_axes is None else labels,
        origin,
        padded_targets(clouds, [p.offset for p in located], batch, per_shard, max(plan.items, 1)),
    )
    return jax.tree.map(lambda leaf: leaf[0], result) if shards is None else result


def _in_size_classes(counts: list[int]) -> list[int]:
    """Rounds up the counts from `fullest_shard`."""
    half = len(counts) // 2
    return [*size_class(counts[:half]), *size_class(counts[half:-1]), counts[-1]]


def _samples_per_shard(clouds: int, shards: int, batch_size: int | None) -> int:
    if batch_size is None:
        return -(-clouds // shards)
    if static_int(batch_size, "batch_size", 1) < clouds:
        raise SparseError(f"{clouds} clouds do not fit batch_size {batch_size}")
    if batch_size % shards:
        raise SparseError(f"batch_size {batch_size} must be a multiple of the {shards} shards")
    return batch_size // shards


def _features(clouds: list[PointCloud]) -> list[np.ndarray]:
    channels = {None if c.features is None else c.features.shape[1] for c in clouds}
    if len(channels) > 1:
        raise SparseError(f"the clouds of a batch need the same feature channels; got {channels}")
    return [np.ones((len(c), 1), np.float32) if c.features is None else c.features for c in clouds]


def _label_axes(clouds: list[PointCloud]) -> int | None:
    """Returns 1 for labels on points, 0 for labels on clouds, and None for none."""
    labels = [cloud.labels for cloud in clouds if cloud.labels is not None]
    if len({array.ndim for array in labels}) > 1:
        raise SparseError("some clouds have a label for each point, and others one for the cloud")
    if any(array.size and not -(2**31) <= array.min() <= array.max() < 2**31 for array in labels):
        raise SparseError("a label does not fit int32. Map the file's ids to class indices first.")
    return labels[0].ndim if labels else None
