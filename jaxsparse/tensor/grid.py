"""A set of voxels at one stride."""

import dataclasses
import functools
import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.kernels.indexing import put_rows
from jaxsparse.kernels.kernel_map import MAX_COORD
from jaxsparse.kernels.unique import unique
from jaxsparse.tensor.arguments import PerAxis, as_int32, batch_size_for, per_axis, static_int
from jaxsparse.tensor.fault import Cause, Fault, fault_when, overflow_fault, raise_if_known
from jaxsparse.tensor.layout import (
    Layout,
    Stride,
    bad_batch_index,
    batch_details,
    next_generation,
)
from jaxsparse.tensor.printing import describe

_FEW_SAMPLES = 4  # So few say nothing about which column is the batch index.


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["fault", "coords"],
    meta_fields=["batch_size", "_reserved", "stride"],
    drop_fields=["_sorted_coords"],
)
@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Grid(Layout):
    """The voxels of a `SparseTensor`. Get one from `x.grid` or `Grid.from_coords`.

    Attributes:
      coords: int32 [N, 1+D]: the batch index (-1 on padding), then the cell.
      stride: the size of a cell on each axis, in finest cells.
      batch_size: the number of samples.
      fault: what has gone wrong so far.
    """

    coords: jax.Array
    stride: Stride
    # The same object as `coords`, if that is known to be sorted. Flattening drops it, so that all
    # grids of one size have one pytree structure.
    _sorted_coords: jax.Array | None = None

    def __post_init__(self) -> None:
        if max(self.stride) > MAX_COORD:
            raise SparseError(f"a stride can be at most 2^30, not {self.stride}")
        if self._sorted_coords is not self.coords:
            object.__setattr__(self, "_sorted_coords", None)

    @classmethod
    def from_coords(
        cls, coords: Any, *, batch_size: int | None = None, stride: PerAxis = 1
    ) -> Self:
        """Checks int `coords` [N, 1+D] and returns their grid. The rest is as in `SparseTensor`."""
        advice = " They follow the features. For points, use js.TensorField and js.voxelize."
        coords = as_int32(coords, "coords", advice)
        if coords.ndim != 2 or not 2 <= coords.shape[1] <= 5:
            raise SparseError(
                "coords must be [N, 1+D]: the batch index, then 1 to 4 spatial axes; "
                f"got shape {coords.shape}"
            )
        stride = per_axis(stride, coords.shape[1] - 1, "stride")
        samples = batch_size_for(batch_size, coords[:, 0])
        fault = raise_if_known(_inspect(coords, samples), lambda: _offenders(coords, samples))
        if batch_size is None and _lacks_batch_column(np.asarray(coords), samples):
            warnings.warn(
                f"the first column of coords implies {samples} samples, but looks like a spatial "
                "axis. The order is (batch, x, y, z). If that is so here, pass batch_size.",
                stacklevel=2,
            )
        return cls(coords=coords, stride=stride, batch_size=samples, fault=fault)

    @property
    def ndim(self) -> int:
        """D, the number of spatial axes."""
        return len(self.stride)

    @property
    def batch(self) -> jax.Array:
        """Each row's sample, int32 [N]; -1 on padding."""
        return self.coords[..., 0]

    @property
    def places(self) -> jax.Array:
        return self.coords[..., 1:]

    @property
    def rows(self) -> int:
        return self.coords.shape[-2]

    def _shares_rows_with(self, other: Self) -> bool:
        return self.coords is other.coords

    def _joined(self, other: Self, what: str) -> Self:
        if self.ndim == other.ndim and self.stride != other.stride:
            raise SparseError(
                f"{what}: strides {self.stride} and {other.stride} differ. Bring the coarser one "
                "onto the finer with nn.ConvTranspose or js.unpool, and onto=."
            )
        return super()._joined(other, what)

    def _details(self) -> str:
        return f"coords={describe(self.coords)}, stride={self.stride}, {super()._details()}"


def is_sorted(grid: Grid) -> bool:
    """Says whether the rows are known to be in order of (batch, x, y, z), with padding last.

    Kernel maps then need no sort. A grid forgets this when it crosses a `jit` or the like.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.extend.is_sorted(x.grid), js.extend.is_sorted(js.max_pool(x, 2, 2).grid)
      (False, True)
    """
    return grid._sorted_coords is grid.coords


def assume_sorted(grid: Grid, known: bool = True) -> Grid:
    """Returns the grid, noted as sorted if that is `known`. Nothing checks it: see `is_sorted`.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 1], [0, 4]])
      >>> js.extend.is_sorted(js.extend.assume_sorted(grid))
      True
    """
    return dataclasses.replace(grid, _sorted_coords=grid.coords) if known else grid


def covering_grid(
    cells: jax.Array,
    stride: Stride,
    source: Layout,
    *,
    new_sites: bool,
    capacity: int | None = None,
    bound: int | None = None,
) -> tuple[Grid, jax.Array]:
    """Returns the sorted grid of the distinct cells, and int32 [N]: each one's row in it, or -1.

    Args:
      cells: int32 [N, 1+D], with batch index -1 on padding. They may repeat.
      stride: of the grid, one for each axis.
      source: the layout that the cells come from. It gives the samples, capacities and fault.
      new_sites: False if the cells only coarsen the source's, so that its capacities hold for them.
        True begins a generation of capacities.
      capacity: the grid's rows. The default is the planned number, or else N.
      bound: the most voxels that there can be, where that is known to be less than N.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 4], [0, 1], [-1, 0]])
      >>> cells = jnp.array([[0, 2], [0, 2], [-1, 0]])
      >>> _, index = js.extend.covering_grid(cells, (1,), grid, new_sites=True)
      >>> index.tolist()
      [0, 0, -1]
    """
    if new_sites:
        fault = raise_if_known(fault_when({Cause.OUT_OF_RANGE: _out_of_range(cells)}))
        source = next_generation(source).with_fault(fault)
    asked = source._reserved.rows_for(stride, len(cells)) if capacity is None else capacity
    rows = static_int(asked, "capacity")
    if capacity is None and bound is not None:
        rows = min(rows, bound)
    coords, inverse, count = unique(cells, rows)
    if capacity is None:
        source._reserved.report(stride, count)
    grid = Grid(
        coords=coords,
        _sorted_coords=coords,
        stride=stride,
        batch_size=source.batch_size,
        _reserved=source._reserved,
        fault=source.fault,
    )
    if rows < len(cells):
        grid = grid.with_fault(raise_if_known(overflow_fault(count, rows, stride)))
    return grid, inverse


@functools.partial(jax.jit, static_argnums=1)
def coarsen(coords: jax.Array, factor: Stride) -> jax.Array:
    """Returns the cells, `factor` times as large, that hold these ones."""
    return coords // np.array((1, *factor), np.int32)


def padded(coords: jax.Array, live: jax.Array) -> jax.Array:
    """Returns coords with (-1, 0, ...) in the rows that are not live."""
    return jnp.where(live[:, None], coords, -np.eye(1, coords.shape[1], dtype=np.int32))


def first_rows(chosen: jax.Array, capacity: int, stride: Stride) -> tuple[jax.Array, Fault]:
    """Returns int32 [capacity]: the chosen rows in order, then -1. More are an overflow."""
    capacity = static_int(capacity, "capacity")
    place = jnp.where(chosen, jnp.cumsum(chosen, dtype=jnp.int32) - 1, -1)
    rows = put_rows(
        jnp.full(capacity, -1, jnp.int32), place, jnp.arange(len(chosen), dtype=jnp.int32)
    )
    return rows, raise_if_known(overflow_fault(chosen.sum(dtype=jnp.int32), capacity, stride))


def _offenders(coords: Any, batch_size: int) -> str:
    """Names, on the host, the batch indices that are out of range or a voxel that repeats."""
    coords = np.asarray(coords)
    voxels, counts = np.unique(coords[coords[:, 0] >= 0], axis=0, return_counts=True)
    repeated = [f"One that repeats is {voxel.tolist()}." for voxel in voxels[counts > 1][:1]]
    return " ".join([batch_details(coords[:, 0], batch_size), *repeated]).strip()


def _lacks_batch_column(coords: np.ndarray, samples: int) -> bool:
    """Says whether nearly all samples are empty, or the last column runs as batch indices do."""
    first, last = coords[coords[:, 0] >= 0][:, [0, -1]].T
    if samples <= _FEW_SAMPLES:
        return False
    last_fits = last[0] == 0 and last[-1] < samples - 1 and np.isin(np.diff(last), (0, 1)).all()
    return bool(4 * len(np.unique(first)) < samples or (last_fits and (np.diff(first) < 0).any()))


def _out_of_range(coords: jax.Array) -> jax.Array:
    return (coords[:, :1] >= 0) & ((coords[:, 1:] < -MAX_COORD) | (coords[:, 1:] > MAX_COORD))


@functools.partial(jax.jit, static_argnums=1)
def _inspect(coords: jax.Array, batch_size: int) -> Fault:
    live, outside = coords[:, 0] >= 0, _out_of_range(coords)
    _, _, distinct = unique(coords, 0)
    return fault_when(
        {
            Cause.BATCH_INDEX: bad_batch_index(coords[:, 0], batch_size),
            Cause.OUT_OF_RANGE: outside,
            Cause.DUPLICATE: (distinct != live.sum(dtype=jnp.int32)) & ~outside.any(),
        }
    )
