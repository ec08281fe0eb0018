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
from typing import NamedTuple, Self

import numpy as np

from jaxsparse import processes
from jaxsparse.data import CapacityPlan
from jaxsparse.data.batching import Located, fullest_shard, locate, padded_batch, reserve
from jaxsparse.engine.capacities import Plans
from jaxsparse.engine.prefetch import prefetch
from jaxsparse.errors import SparseError
from jaxsparse.tasks.base import Batches, Sample, Source, Task
from jaxsparse.tasks.settings import Settings

# Counted before the first batch, so that the first plan is likely to last: 32 samples, or up to 256
# while they are small or are crops, whose coarse voxels vary much.
_PLANNING_SAMPLES, _PLANNING_POINTS = (32, 256), 250_000
_MAX_WORKERS = 16
_COLLATED = 2  # Batches that are kept ready. To get ahead, the loop asks for two at once.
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
    located: tuple[Located, ...]


Group = tuple[Prepared, ...]  # This process's share of a step.
Stream = Generator[Loaded, None, None]


class _Drawn(NamedTuple):
    """A step's samples, and their batches as collated from a copy of these plans."""

    group: Group
    batches: Batches
    plans: Plans
    names: tuple[str, ...]
    scored: int


def training_batches(task: Task, dataset: Source, settings: Settings, shards: int) -> Stream:
    """Yields the batches of a run's steps."""
    return _stream(training_loader(task, dataset, settings, shards, [], 0))


def training_loader(
    task: Task, dataset: Source, settings: Settings, shards: int, plans: Plans, done: int
) -> contextlib.AbstractContextManager["Loader"]:
    """Opens a loader of the steps after `done`. Their samples depend only on the settings."""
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
    loader = Loader(positions, settings.batch_size, shards, plans, settings.crop_voxels is not None)
    return loader.opened(load, lambda position: dataset.describe(index(position)), task.check)


def evaluation_batches(
    task: Task, dataset: Source, settings: Settings, shards: int, plans: Plans
) -> Stream:
    """Yields every sample once, one on each device."""

    def load(index: int) -> Prepared:
        return read_sample(task, dataset, index, settings, None)

    loader = Loader(range(len(dataset)), shards, shards, plans)
    return _stream(loader.opened(load, dataset.describe, lambda batches: None))


def read_sample(
    task: Task, dataset: Source, index: int, settings: Settings, rng: np.random.Generator | None
) -> Prepared:
    """Returns an item's sample. An error carries the item's name."""
    name = dataset.describe(index)
    try:
        if not isinstance(sample := task.sample(dataset, index, settings, rng), Sample):
            raise SparseError("a task's sample must return a train.Sample((cloud,))")
        return Prepared(sample, tuple(locate(c, settings.voxel_size) for c in sample.clouds))
    except SparseError as error:
        raise SparseError(str(error) if name in str(error) else f"{name}: {error}") from None


@contextlib.contextmanager
def errors_name_samples(names: Sequence[str], when: str) -> Iterator[None]:
    """Adds the moment and the samples to the error for a value that is not finite."""
    try:
        yield
    except FloatingPointError as error:
        raise FloatingPointError(f"{error} in {when}, on {', '.join(names)}") from None


def require_shares(batch_size: int) -> None:
    """Raises if a process would get no sample of a training batch."""
    if batch_size < (count := processes.rank_and_count()[1]):
        raise SparseError(f"a batch of {batch_size} leaves one of the {count} processes no sample")


class Loader:
    """Holds each batch from when it is first asked for until `advance`, so a step can repeat."""

    def __init__(
        self, positions: range, batch_size: int, shards: int, plans: Plans, crops: bool = False
    ) -> None:
        self._crops = crops
        self.process, self.count = processes.rank_and_count()
        self.positions, self.batch_size, self.plans = positions, batch_size, plans
        self.shards, self.per_shard = shards // self.count, math.ceil(batch_size / shards)
        self.own_size = self.shards * self.per_shard
        self.latest = copy.deepcopy(plans)  # For the thread that collates: replaced, never changed.
        self._ready: Iterator[_Drawn] = iter(())
        self._held: collections.deque[_Drawn] = collections.deque()
        self._failure: Exception | None = None  # Of the batch after those.

    def __len__(self) -> int:
        return math.ceil(len(self.positions) / self.batch_size)

    @contextlib.contextmanager
    def opened(
        self,
        load: Callable[[int], Prepared],
        name: Callable[[int], str],
        check: Callable[[Batches], None],
    ) -> Iterator[Self]:
        """Runs the threads, and makes the plans if there are none. It is a collective."""
        workers = min(os.cpu_count() or 1, _MAX_WORKERS)
        wanted = itertools.chain.from_iterable(map(self._to_read, self._turns()))
        loading = prefetch(load, wanted, workers=workers, ahead=2 * self.own_size)
        with contextlib.closing(loading):
            groups = (
                tuple(itertools.islice(loading, len(self._to_read(turn)))) for turn in self._turns()
            )
            first = collections.deque(() if self.plans else self._plan(groups))

            def collate(turn: range) -> _Drawn:
                # It also draws the samples, or the consumer would wait for those of a later step.
                group, plans = first.popleft() if first else next(groups), self.latest
                check(batches := self._assemble(group, plans))
                return _Drawn(group, batches, plans, tuple(map(name, turn)), len(self._own(turn)))

            ready = prefetch(collate, self._turns(), workers=1, ahead=_COLLATED)
            with contextlib.closing(ready) as self._ready:
                yield self

    def agree(self) -> Loaded:
        """Returns the next step's batches. It is a collective, in which all grow their plans.

        Plans grow only here, and so in step order. If one process cannot read a sample, all raise.
        """
        self._grow(processes.share(lambda: self._count(self._draw(0).group)))
        drawn = self._held[0]
        samples = tuple(sample for sample, _ in drawn.group[: drawn.scored])
        return Loaded(self._collated(drawn), samples, drawn.names)

    def peek(self, later: int) -> Batches | None:
        """Returns the batches of so many steps after the next, or None if they need `agree`."""
        try:
            drawn = self._draw(later)
        except Exception:  # `agree` raises it, in its turn.
            return None
        self._publish()  # The step may have counted new sites.
        grown = copy.deepcopy(self.plans)
        for counts, plan in zip(self._count(drawn.group), grown, strict=True):
            reserve(counts, plan)
        return self._collated(drawn) if grown == self.plans else None

    def advance(self) -> None:
        """Lets go of the next step's batches."""
        self._held.popleft()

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
        least = most if self._crops else least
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

    def _draw(self, later: int) -> _Drawn:
        while len(self._held) <= later:
            if self._failure is not None:
                raise self._failure
            try:
                self._held.append(next(self._ready))
            except Exception as error:
                self._failure = error
        return self._held[later]

    def _collated(self, drawn: _Drawn) -> Batches:
        """A batch that was collated before the plans grew is redone."""
        current = drawn.plans == self.plans
        return drawn.batches if current else self._assemble(drawn.group, self.plans)

    def _count(self, group: Group) -> list[list[int]]:
        return [fullest_shard(located, self.per_shard) for located in _by_cloud(group)]

    def _grow(self, counts: list[list[list[int]]]) -> None:
        for plan, fullest in zip(self.plans, np.max(counts, axis=0).tolist(), strict=True):
            reserve(fullest, plan)
        self._publish()

    def _publish(self) -> None:
        if self.latest != self.plans:
            self.latest = copy.deepcopy(self.plans)

    def _assemble(self, group: Group, plans: Plans) -> Batches:
        pairs = zip(_by_cloud(group), copy.deepcopy(plans), strict=True)
        return tuple(
            padded_batch(located, self.shards, self.own_size, plan) for located, plan in pairs
        )


def _stream(opened: contextlib.AbstractContextManager[Loader]) -> Stream:
    with opened as loader:
        for _ in range(len(loader)):
            yield loader.agree()
            loader.advance()


def _by_cloud(group: Group) -> list[tuple[Located, ...]]:
    return list(zip(*(located for _, located in group), strict=True))
