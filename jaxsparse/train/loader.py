"""From a data set to sharded batches, ahead of the step that needs them.

Each process reads the samples of its own devices, and all of them grow their plans alike.
"""

import collections
import contextlib
import copy
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsparse import processes
from jaxsparse.data import CapacityPlan
from jaxsparse.data.batching import Placed, assemble, fullest_shard, place, reserve
from jaxsparse.errors import SparseError
from jaxsparse.train.prefetch import prefetch
from jaxsparse.train.settings import Settings
from jaxsparse.train.tasks.base import Batches, Sample, Source, Task

# Counted before the first batch, so that the first plan is likely to last: 32 samples, or up to 256
# while they are small.
_PLANNING_SAMPLES, _PLANNING_POINTS = (32, 256), 250_000
_MAX_WORKERS = 16
_ORDER, _AUGMENT = range(2)  # Separate random streams.


class Loaded(NamedTuple):
    """One step's batches, one for each cloud of a sample.

    Attributes:
      batches: this process's shards.
      samples: those in them.
      names: of all processes' samples.
    """

    batches: Batches
    samples: tuple[Sample, ...]
    names: tuple[str, ...]


class Prepared(NamedTuple):
    """A sample, and each of its clouds with its voxels counted."""

    sample: Sample
    placed: tuple[Placed, ...]


Group = tuple[Prepared, ...]  # This process's share of a step.
Stream = Generator[Loaded, None, None]
Plans = list[CapacityPlan]  # One for each cloud of a sample. A stream fills an empty list.


def training_batches(
    task: Task,
    dataset: Source,
    settings: Settings,
    shards: int,
    plans: Plans | None = None,
    done: int = 0,
) -> Stream:
    """Yields the batches of the steps after `done`. Their samples depend only on the settings."""
    size = len(dataset)
    orders: dict[int, np.ndarray] = {}

    def index(position: int) -> int:
        epoch, turn = divmod(position, size)
        if (order := orders.get(epoch)) is None:
            order = np.random.default_rng([settings.seed, _ORDER, epoch]).permutation(size)
            orders[epoch] = order
            orders.pop(epoch - 2, None)
        return int(order[turn])

    def load(position: int) -> Prepared:
        rng = np.random.default_rng([settings.seed, _AUGMENT, position])
        return read_sample(task, dataset, index(position), settings, rng)

    positions = range(done * settings.batch_size, settings.steps * settings.batch_size)
    loader = _Loader(positions, settings.batch_size, shards, [] if plans is None else plans)
    return loader.stream(load, lambda position: dataset.describe(index(position)), task.check)


def evaluation_batches(
    task: Task, dataset: Source, settings: Settings, shards: int, plans: Plans
) -> Stream:
    """Yields every sample once, one on each device."""

    def load(index: int) -> Prepared:
        return read_sample(task, dataset, index, settings, None)

    loader = _Loader(range(len(dataset)), shards, shards, plans)
    return loader.stream(load, dataset.describe, lambda batches: None)


def read_sample(
    task: Task, dataset: Source, index: int, settings: Settings, rng: np.random.Generator | None
) -> Prepared:
    """Returns an item's sample. An error carries the item's name."""
    name = dataset.describe(index)
    try:
        sample = task.sample(dataset, index, settings, rng)
        return Prepared(sample, tuple(place(c, settings.voxel_size) for c in sample.clouds))
    except SparseError as error:
        raise SparseError(str(error) if name in str(error) else f"{name}: {error}") from None


@contextlib.contextmanager
def naming(names: Sequence[str], when: str) -> Iterator[None]:
    """Adds the moment and the samples to the error for a value that is not finite."""
    try:
        yield
    except FloatingPointError as error:
        raise FloatingPointError(f"{error} in {when}, on {', '.join(names)}") from None


def require_shares(batch_size: int) -> None:
    """Raises if a process would get no sample of a training batch."""
    if batch_size < (count := processes.place()[1]):
        raise SparseError(f"a batch of {batch_size} leaves one of the {count} processes no sample")


class _Loader:
    def __init__(self, positions: range, batch_size: int, shards: int, plans: Plans) -> None:
        self.process, self.count = processes.place()
        self.positions, self.batch_size, self.plans = positions, batch_size, plans
        self.shards, self.per_shard = shards // self.count, math.ceil(batch_size / shards)
        self.own_size = self.shards * self.per_shard
        self.latest = copy.deepcopy(plans)  # For the thread that collates: replaced, never changed.

    def stream(
        self,
        load: Callable[[int], Prepared],
        name: Callable[[int], str],
        check: Callable[[Batches], None],
    ) -> Stream:
        workers = min(os.cpu_count() or 1, _MAX_WORKERS)
        wanted = itertools.chain.from_iterable(map(self._to_read, self._turns()))
        loading = prefetch(load, wanted, workers=workers, ahead=2 * self.own_size)
        with contextlib.closing(loading):
            groups = (
                tuple(itertools.islice(loading, len(self._to_read(turn)))) for turn in self._turns()
            )
            first = collections.deque(() if self.plans else self._plan(groups))

            def collate(_: range) -> tuple[Group, Batches, Plans]:
                # It also draws the samples, or the consumer would wait for those of a later step.
                group, plans = first.popleft() if first else next(groups), self.latest
                check(batches := self._assemble(group, plans))
                return group, batches, plans

            with contextlib.closing(prefetch(collate, self._turns(), workers=1, ahead=1)) as ready:
                for turn in self._turns():
                    group, batches = self._next(ready)
                    samples = tuple(sample for sample, _ in group[: len(self._own(turn))])
                    yield Loaded(batches, samples, tuple(map(name, turn)))

    def _turns(self) -> Iterator[range]:
        starts = range(0, len(self.positions), self.batch_size)
        return (self.positions[start : start + self.batch_size] for start in starts)

    def _own(self, turn: range) -> range:
        start, stop = (math.ceil(len(turn) * (self.process + i) / self.count) for i in (0, 1))
        return turn[start:stop]

    def _to_read(self, turn: range) -> range:
        """A process with no sample left still has to run the step, on one that is not scored."""
        return self._own(turn) or turn[-1:]

    def _plan(self, groups: Iterator[Group]) -> list[Group]:
        """Makes the plans from the first groups, and returns those."""
        (least, most), taken, points = _PLANNING_SAMPLES, [], 0
        counts: list[list[list[int]]] = []

        def count() -> tuple[list[list[int]], int]:
            taken.append(group := next(groups))
            return self._count(group), sum(len(sample.clouds[0]) for sample, _ in group)

        for _ in self._turns():
            rows, sizes = zip(*processes.share(count), strict=True)
            counts += rows
            points += sum(sizes)
            if len(taken) * self.batch_size >= (least if points >= _PLANNING_POINTS else most):
                break
        if counts:
            self.plans += [CapacityPlan() for _ in counts[0]]
            self._grow(counts)
        return taken

    def _next(self, ready: Iterator[tuple[Group, Batches, Plans]]) -> tuple[Group, Batches]:
        """Grows the plans here, in step order. A batch that was collated without that is redone."""
        drawn = []

        def count() -> list[list[int]]:
            drawn.append(next(ready))
            return self._count(drawn[0][0])

        self._grow(processes.share(count))
        ((group, batches, plans),) = drawn
        return group, batches if plans == self.plans else self._assemble(group, self.plans)

    def _count(self, group: Group) -> list[list[int]]:
        return [fullest_shard(placed, self.per_shard) for placed in _by_place(group)]

    def _grow(self, counts: list[list[list[int]]]) -> None:
        for plan, fullest in zip(self.plans, np.max(counts, axis=0).tolist(), strict=True):
            reserve(fullest, plan)
        if self.latest != self.plans:
            self.latest = copy.deepcopy(self.plans)

    def _assemble(self, group: Group, plans: Plans) -> Batches:
        pairs = zip(_by_place(group), copy.deepcopy(plans), strict=True)
        return tuple(assemble(placed, self.shards, self.own_size, plan) for placed, plan in pairs)


def _by_place(group: Group) -> list[tuple[Placed, ...]]:
    return list(zip(*(placed for _, placed in group), strict=True))
