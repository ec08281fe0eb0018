"""Counting the voxels of every set that a function makes, to plan its capacities."""

import dataclasses
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any, Self

import jax
from flax import nnx

from jaxsparse import processes
from jaxsparse.errors import SparseError
from jaxsparse.tensor.layout import Layout, layouts_in, map_layouts
from jaxsparse.tensor.reservation import Heir, Key, Reservation, Stride, Table, largest

_FIRST_LIMIT = 8  # Rows of a set, or of a sample, for each such row of the input.


@dataclasses.dataclass(eq=False)
class _Tally:
    """What one try has found. No set gets more than `limit` rows, no sample over `sample_limit`."""

    limit: int = sys.maxsize
    sample_limit: int = sys.maxsize
    grows: bool = False
    counts: list[tuple[Key, int]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Census(Reservation):
    """Travels in place of a tensor's capacities, and sends each count to the host."""

    tally: _Tally
    generation: int = 0

    def next_generation(self, heir: Heir) -> Self:
        self.tally.grows = True
        return dataclasses.replace(super().next_generation(heir), generation=self.generation + 1)

    def rows_for(self, stride: Stride, bound: int) -> int:
        return super().rows_for(stride, min(bound, self.tally.limit))

    def sample_rows_for(self, stride: Stride, bound: int) -> int:
        return min(bound, self.tally.sample_limit)

    def report(self, stride: Stride, count: jax.Array, *, per_sample: bool = False) -> None:
        key = Key(self.generation, stride, per_sample)
        jax.debug.callback(lambda n: self.tally.counts.append((key, int(n))), count)


def count_voxels(
    function: Callable[[Any], Any], x: Any, *, mapped: bool = False
) -> list[dict[Stride, int]]:
    """Returns the rows that `function(x)` needs, in the form `x.with_capacities(*counts)` takes.

    Entry g is `{stride: voxels}` for the sets that lie g operations with new sites (`expand=True`,
    `splat`, `union`, `move_axes`, new positions) from x. Where such sets share a stride, the
    largest counts. A set with a `capacity=` of its own is left out. XLA computes only what the
    voxels depend on.

    Args:
      function: a Flax module, which is left as it is, or a pure function.
      x: a tensor, or a pytree that holds tensors. With a shard axis, the fullest shard counts.
      mapped: the function takes the shard axis itself, as one from `shard_map` does. Otherwise it
        gets each shard in turn.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.count_voxels(lambda x: js.sum_pool(x, 3, expand=True), x)
      [{}, {(1,): 7}]
    """
    counts: list[dict[Stride, int]] = [{}]
    for (generation, stride, per_sample), count in census(function, x, mapped).items():
        if not per_sample:
            counts += [{} for _ in range(len(counts), generation + 1)]
            counts[generation][stride] = count
    return counts


def census(function: Callable[[Any], Any], x: Any, mapped: bool) -> Table:
    """`count_voxels` as a table, which also has the largest sample of each `to_padded`."""
    if not (layouts := layouts_in(x)):
        raise SparseError(f"count_voxels needs tensors to start from, not a {type(x).__name__}")
    shards = [x]
    if layouts[0].places.ndim > 2 and not mapped:
        x, count = jax.device_get(x), len(layouts[0].places)
        shards = [jax.tree.map(operator.itemgetter(shard), x) for shard in range(count)]
    spread = not getattr(layouts[0].places, "is_fully_addressable", True)  # Over processes.
    limit = _FIRST_LIMIT * max(1, *(layout.rows for layout in layouts))
    sample_limit = _FIRST_LIMIT * max(1, *(layout.rows // layout.batch_size for layout in layouts))
    while True:
        tally = _Tally(limit, sample_limit)
        run = jax.jit(_counting(function, tally))
        for shard in shards:
            run(shard)
        jax.effects_barrier()
        found = tally.counts
        if spread:
            shared = itertools.chain(*processes.share(found.copy))
            found = [(Key(g, tuple(stride), each), n) for (g, stride, each), n in shared]
        most = max((n for key, n in found if not key.per_sample), default=0)
        most_of_a_sample = max((n for key, n in found if key.per_sample), default=0)
        # What is cut short makes the sets after it seem smaller than they are.
        if most > limit:
            limit = 4 * most
        elif most_of_a_sample > sample_limit:
            sample_limit = 2 * most_of_a_sample
        else:
            return largest(found)


def makes_new_sites(function: Callable[[Any], Any], x: Any) -> bool:
    """Says, from tracing alone, whether `function(x)` begins another generation."""
    tally = _Tally()
    jax.eval_shape(_counting(function, tally), x)
    return tally.grows


def _counting(function: Callable[[Any], Any], tally: _Tally) -> Callable[[Any], None]:
    def enrol(layout: Layout) -> Layout:
        return dataclasses.replace(layout, _reserved=_Census(tally=tally))

    def run(x: Any) -> None:
        own = nnx.clone(function) if isinstance(function, nnx.Module) else function
        own(map_layouts(enrol, x))

    return run
