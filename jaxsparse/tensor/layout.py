"""What voxel grids and point sets have in common: rows, samples, capacities and a fault."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import per_axis, static_int
from jaxsparse.tensor.fault import (
    HOW_TO_ALIGN,
    Cause,
    Fault,
    fault_note,
    fault_when,
    raise_if_known,
)
from jaxsparse.tensor.reservation import (
    POINTS,
    Heir,
    Key,
    Reservation,
    Stride,
    Table,
    largest,
    rounded_rows,
)

Capacities = Mapping[int, int] | Mapping[Stride, int] | Mapping[int | Stride, int]
L = TypeVar("L", bound="Layout")
STATIC = {"static": True}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Layout(abc.ABC):
    """Where the rows of a tensor are.

    Attributes:
      batch_size: the number of samples.
      fault: what has gone wrong so far.
    """

    batch_size: int = dataclasses.field(metadata=STATIC)
    _reserved: Reservation = dataclasses.field(default=Reservation(), metadata=STATIC)
    fault: Fault = dataclasses.field(default_factory=Fault)

    @property
    @abc.abstractmethod
    def ndim(self) -> int:
        """The number of spatial axes."""

    @property
    @abc.abstractmethod
    def batch(self) -> jax.Array:
        """Each row's sample, int32 [N]; -1 on padding."""

    @property
    @abc.abstractmethod
    def places(self) -> jax.Array:
        """Each row's coordinates or position, [N, D]."""

    @abc.abstractmethod
    def _shares_rows_with(self, other: Self) -> bool:
        """Says whether the two are known, without looking at values, to have the same rows."""

    @property
    def rows(self) -> int:
        """N, padding included."""
        return self.batch.shape[-1]

    @property
    def mask(self) -> jax.Array:
        """The live rows, bool [N]."""
        return self.batch >= 0

    @property
    def capacities(self) -> dict[Stride, int]:
        """The rows reserved at each stride."""
        return self._reserved.capacities

    def with_capacities(self, capacities: Capacities, *later: Capacities) -> Self:
        """Returns a copy that reserves `{stride: rows}`, and keeps its rows at other strides."""
        if not all(isinstance(generation, Mapping) for generation in (capacities, *later)):
            raise SparseError("with_capacities takes the rows of each stride, such as {2: 4096}")
        given = {
            Key(number, self._stride_in(number, stride)): static_int(rows, "a capacity")
            for number, generation in enumerate((capacities, *later))
            for stride, rows in generation.items()
        }
        return dataclasses.replace(self, _reserved=self._reserved.updated(given))

    def _stride_in(self, generation: int, stride: Any) -> Stride:
        """A later generation may have fewer axes, after `move_axes`."""
        fewer = generation > 0 and isinstance(stride, tuple) and 0 < len(stride) < self.ndim
        return per_axis(stride, len(stride) if fewer else self.ndim, "a stride")

    def with_fault(self, fault: Fault) -> Self:
        """Returns a copy that has this fault too."""
        return dataclasses.replace(self, fault=self.fault | fault)

    def _joined(self, other: Self, what: str) -> Self:
        """Returns the layout of a row-wise combination, with a fault if the rows differ."""
        require_same_space(self, other, what)
        if self.rows != other.rows:
            raise SparseError(
                f"{what} needs the same voxel or point in each row, but one side has {self.rows} "
                f"rows and the other {other.rows}. {HOW_TO_ALIGN}"
            )
        layout = self.with_fault(other.fault)
        if self._shares_rows_with(other):
            return layout
        mismatch = _mismatch(self.batch, self.places, other.batch, other.places)
        return layout.with_fault(raise_if_known(mismatch))

    def _details(self) -> str:
        """Returns the inside of a `repr`. It assumes nothing of the leaves."""
        return f"batch_size={self.batch_size}{fault_note(self.fault)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._details()})"


def shares_rows(a: L, b: L) -> bool:
    """Says whether two layouts are known, without looking at values, to have the same rows.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.extend.shares_rows(x.grid, (x * 2).grid)
      True
    """
    return type(a) is type(b) and a._shares_rows_with(b)


def common_layout(a: L, b: L, what: str) -> L:
    """Returns the layout of a row-wise combination, with a fault if the rows differ.

    `what` names the operation in errors.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 4], [0, 1], [-1, 0]])
      >>> js.extend.common_layout(grid, grid, "my_sum").rows
      3
    """
    if type(a) is not type(b):
        raise SparseError(f"{what}: one side has voxels and the other points")
    return a._joined(b, what)


def with_plan_of(layout: L, source: Layout) -> L:
    """Returns a copy that has the capacities of `source`, those of later generations included.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 4], [0, 1], [-1, 0]])
      >>> js.extend.with_plan_of(grid, grid.with_capacities({2: 2})).capacities
      {(2,): 2}
    """
    return dataclasses.replace(layout, _reserved=source._reserved)


def with_room(layout: L, table: Table) -> L:
    """Returns a copy with at least these rows. Strides of another number of axes are left out."""
    fitting = [
        (k, n) for k, n in table.items() if k.generation or len(k.stride) in (0, layout.ndim)
    ]
    rows = largest([*layout._reserved.entries, *fitting])
    return dataclasses.replace(layout, _reserved=layout._reserved.updated(rows))


def next_generation(layout: L, heir: Heir = lambda _: None) -> L:
    """Returns a copy with the next generation's capacities, for rows that move to new sites.

    Args:
      layout: whose capacities end here.
      heir: maps a stride to the next generation's stride that can have no more voxels, or to None.
        That one takes its rows, unless it has some planned.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 4], [0, 1], [-1, 0]])
      >>> js.extend.next_generation(grid.with_capacities({2: 2}, {1: 8})).capacities
      {(1,): 8}
    """
    return dataclasses.replace(layout, _reserved=layout._reserved.next_generation(heir))


def sample_rows(layout: Layout) -> int:
    """Returns rows that hold any one sample: those planned, or else as few as are known to do.

    Examples:
      >>> clouds = [js.data.PointCloud(np.random.rand(100, 3))] * 50
      >>> js.extend.sample_rows(js.data.collate(clouds).points.layout)
      128
    """
    stride, batch = getattr(layout, "stride", POINTS), layout.batch
    counts = jnp.zeros(layout.batch_size, jnp.int32)
    counts = counts.at[batch].add(1, mode="drop", wrap_negative_indices=False)
    layout._reserved.report(stride, counts.max(), per_sample=True)
    if (planned := layout._reserved.sample_rows_for(stride, layout.rows)) is not None:
        return planned
    if isinstance(batch, jax.core.Tracer):
        return layout.rows
    most = np.unique(np.asarray(batch)[np.asarray(batch) >= 0], return_counts=True)[1].max(
        initial=0
    )
    return min(rounded_rows(int(most)), layout.rows)


def require_one_shard(layout: L) -> L:
    """Raises for a grid that still has its leading shard axis."""
    if layout.places.ndim != 2:
        raise SparseError("this grid has a leading shard axis. Drop it with js.squeeze_shard.")
    return layout


def require_same_space(a: Layout, b: Layout, what: str) -> None:
    """Raises unless both have the same samples and axes. `what` names the operation.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 4], [0, 1], [-1, 0]])
      >>> js.extend.require_same_space(grid, js.Grid.from_coords([[0, 7]]), "my_op")
    """
    if a.ndim != b.ndim:
        raise SparseError(f"{what}: one side is {a.ndim}-D and the other {b.ndim}-D")
    if a.batch_size != b.batch_size:
        raise SparseError(
            f"{what}: batch sizes {a.batch_size} and {b.batch_size} differ. Give both the same "
            "batch_size."
        )


@jax.jit
def _mismatch(batch: Any, places: Any, other_batch: Any, other_places: Any) -> Fault:
    same = (batch == other_batch) & (places == other_places).all(axis=-1)
    return fault_when({Cause.MISMATCH: ~same & (jnp.maximum(batch, other_batch) >= 0)})


def bad_batch_index(batch: jax.Array, batch_size: int) -> jax.Array:
    return (batch < -1) | (batch >= batch_size)


def batch_details(batch: Any, batch_size: int) -> str:
    """Describes batch indices on the host, if some are out of range."""
    if not bad_batch_index(batch, batch_size).any():
        return ""
    return f"Here they run from {batch.min()} to {batch.max()}, and batch_size is {batch_size}."


def layouts_in(tree: Any) -> list[Layout]:
    """Returns the grids and point sets of a pytree."""
    return [leaf for leaf in jax.tree.leaves(tree, is_leaf=_is_layout) if _is_layout(leaf)]


def map_layouts(function: Callable[[Layout], Layout], tree: Any) -> Any:
    """Returns the pytree with its grids and point sets replaced."""
    return jax.tree.map(lambda x: function(x) if _is_layout(x) else x, tree, is_leaf=_is_layout)


def _is_layout(node: Any) -> bool:
    return isinstance(node, Layout)
