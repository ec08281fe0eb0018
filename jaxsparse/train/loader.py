"""From a data set to sharded batches, ahead of the step that needs them."""

import contextlib
import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from jaxsparse.data import Batch, CapacityPlan, Dataset, PointCloud, quantize
from jaxsparse.data.batching import Placed, assemble, place, reserve
from jaxsparse.errors import SparseError
from jaxsparse.train.prefetch import prefetch
from jaxsparse.train.settings import Settings

_PLANNING_SCANS = 32  # Counted before the first batch, so that the first plan is likely to last.
_MAX_WORKERS = 16
_ORDER, _AUGMENT = range(2)  # Separate random streams.


class Scan(NamedTuple):
    """A scan as the network gets it: one point in each voxel.

    Attributes:
      name: for error messages.
      placed: the points that were kept.
      labels: in evaluation, those of all the scan's points.
      inverse: in evaluation, the kept point that stands for each of them.
    """

    name: str
    placed: Placed
    labels: np.ndarray | None = None
    inverse: np.ndarray | None = None


Batches = Generator[tuple[Batch, list[Scan]], None, None]


def training_batches(dataset: Dataset, settings: Settings, shards: int) -> Batches:
    """Yields each step's batch. The scans in it depend only on the settings and the step."""

    def load(position: int) -> Scan:
        epoch, turn = divmod(position, len(dataset))
        order = np.random.default_rng([settings.seed, _ORDER, epoch]).permutation(len(dataset))
        index, rng = int(order[turn]), np.random.default_rng([settings.seed, _AUGMENT, position])
        cloud = _read(dataset, index)
        with _naming(dataset, index):
            if settings.augmentation is not None:
                cloud = settings.augmentation(cloud, rng)
            kept = quantize(cloud.xyz, settings.voxel_size).index
            if settings.max_points is not None and len(kept) > settings.max_points:
                kept = kept[np.sort(rng.choice(len(kept), settings.max_points, replace=False))]
            return Scan(dataset.describe(index), _place(dataset, cloud, kept, settings.voxel_size))

    scans = settings.steps * settings.batch_size
    return _batches(load, scans, settings.batch_size, shards, CapacityPlan())


def evaluation_batches(
    dataset: Dataset, voxel_size: float, shards: int, plan: CapacityPlan
) -> Batches:
    """Yields every scan once, one on each device."""

    def load(index: int) -> Scan:
        cloud = _read(dataset, index)
        with _naming(dataset, index):
            voxels = quantize(cloud.xyz, voxel_size)
            placed = _place(dataset, cloud, voxels.index, voxel_size)
        return Scan(dataset.describe(index), placed, cloud.labels, voxels.inverse)

    return _batches(load, len(dataset), shards, shards, plan)


def _batches(
    load: Callable[[int], Scan], scans: int, batch_size: int, shards: int, plan: CapacityPlan
) -> Batches:
    def collate(group: list[Scan]) -> tuple[Batch, list[Scan]]:
        return assemble([scan.placed for scan in group], shards, batch_size, plan), group

    workers = min(os.cpu_count() or 1, _MAX_WORKERS)
    loading = prefetch(load, range(scans), workers=workers, ahead=2 * batch_size)
    with contextlib.closing(loading):
        groups = iter(lambda: list(itertools.islice(loading, batch_size)), [])
        first = list(itertools.islice(groups, math.ceil(_PLANNING_SCANS / batch_size)))
        if first:
            reserve([scan.placed for group in first for scan in group], batch_size // shards, plan)
        # One worker, so that the plan grows in the same way in every run. It also draws the scans,
        # or the consumer would wait for those of a later step.
        queue, turns = itertools.chain(first, groups), range(math.ceil(scans / batch_size))
        yield from prefetch(lambda _: collate(next(queue)), turns, workers=1, ahead=1)


def _read(dataset: Dataset, index: int) -> PointCloud:
    cloud, classes = dataset[index], len(dataset.class_names)
    with _naming(dataset, index):
        if cloud.labels is None or cloud.labels.ndim != 1:
            raise SparseError("it needs a label for each point")
        if (bad := cloud.labels[(cloud.labels < -1) | (cloud.labels >= classes)]).size:
            raise SparseError(f"label {bad[0]} is neither -1 nor one of the {classes} classes")
        if cloud.features is not None and not np.isfinite(cloud.features).all():
            raise SparseError("a feature is not finite")
    return cloud


def _place(dataset: Dataset, cloud: PointCloud, kept: np.ndarray, voxel_size: float) -> Placed:
    cloud = cloud.select(kept)
    return place(dataclasses.replace(cloud, features=dataset.inputs(cloud)), voxel_size)


@contextlib.contextmanager
def _naming(dataset: Dataset, index: int) -> Iterator[None]:
    try:
        yield
    except SparseError as error:
        raise SparseError(f"{dataset.describe(index)}: {error}") from None
