"""From a data set to sharded batches, ahead of the step that needs them."""

import collections
import contextlib
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxsparse.data import CapacityPlan
from jaxsparse.data.batching import Placed, assemble, reserve
from jaxsparse.errors import SparseError
from jaxsparse.train.prefetch import prefetch
from jaxsparse.train.settings import Settings
from jaxsparse.train.task import Batches, Sample, Source, Task

# Counted before the first batch, so that the first plan is likely to last: 32 samples, or up to 256
# while they are small.
_PLANNING_SAMPLES, _PLANNING_POINTS = (32, 256), 250_000
_MAX_WORKERS = 16
_ORDER, _AUGMENT = range(2)  # Separate random streams.


class Loaded(NamedTuple):
    """One step's samples, their names, and a batch for each of their clouds."""

    batches: Batches
    samples: tuple[Sample, ...]
    names: tuple[str, ...]


Stream = Generator[Loaded, None, None]
Plans = Mapping[int, CapacityPlan]  # By the place of a cloud in its sample.
_Named = tuple[Sample, str]


def new_plans() -> Plans:
    return collections.defaultdict(CapacityPlan)


def training_batches(task: Task, dataset: Source, settings: Settings, shards: int) -> Stream:
    """Yields each step's batch. The samples in it depend only on the settings and the step."""

    def load(position: int) -> _Named:
        epoch, turn = divmod(position, len(dataset))
        order = np.random.default_rng([settings.seed, _ORDER, epoch]).permutation(len(dataset))
        rng = np.random.default_rng([settings.seed, _AUGMENT, position])
        return read_sample(task, dataset, int(order[turn]), settings, rng)

    count = settings.steps * settings.batch_size
    return _stream(load, count, settings.batch_size, shards, new_plans())


def evaluation_batches(
    task: Task, dataset: Source, settings: Settings, shards: int, plans: Plans
) -> Stream:
    """Yields every sample once, one on each device."""

    def load(index: int) -> _Named:
        return read_sample(task, dataset, index, settings, None)

    return _stream(load, len(dataset), shards, shards, plans)


def _stream(
    load: Callable[[int], _Named], count: int, batch_size: int, shards: int, plans: Plans
) -> Stream:
    def collate(group: list[_Named]) -> Loaded:
        batches = (assemble(placed, shards, batch_size, plans[i]) for i, placed in _by_place(group))
        return Loaded(tuple(batches), *zip(*group, strict=True))

    workers = min(os.cpu_count() or 1, _MAX_WORKERS)
    loading = prefetch(load, range(count), workers=workers, ahead=2 * batch_size)
    with contextlib.closing(loading):
        groups = iter(lambda: list(itertools.islice(loading, batch_size)), [])
        first = _planning_groups(groups)
        for i, placed in _by_place(list(itertools.chain(*first))):
            reserve(placed, batch_size // shards, plans[i])
        # One worker, so that the plan grows in the same way in every run. It also draws the
        # samples, or the consumer would wait for those of a later step.
        queue, turns = itertools.chain(first, groups), range(math.ceil(count / batch_size))
        yield from prefetch(lambda _: collate(next(queue)), turns, workers=1, ahead=1)


def _planning_groups(groups: Iterator[list[_Named]]) -> list[list[_Named]]:
    (least, most), taken, samples, points = _PLANNING_SAMPLES, [], 0, 0
    for group in groups:
        taken.append(group)
        samples += len(group)
        points += sum(len(sample.clouds[0].cloud) for sample, _ in group)
        if samples >= (least if points >= _PLANNING_POINTS else most):
            break
    return taken


def _by_place(group: list[_Named]) -> list[tuple[int, tuple[Placed, ...]]]:
    return list(enumerate(zip(*(sample.clouds for sample, _ in group), strict=True)))


def read_sample(
    task: Task, dataset: Source, index: int, settings: Settings, rng: np.random.Generator | None
) -> _Named:
    """Returns an item's sample and its name, which an error carries too."""
    name = dataset.describe(index)
    try:
        return task.sample(dataset, index, settings, rng), name
    except SparseError as error:
        raise SparseError(str(error) if name in str(error) else f"{name}: {error}") from None
