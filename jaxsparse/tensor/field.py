"""Features on points."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError
from jaxsparse.kernels.kernel_map import MAX_COORD
from jaxsparse.tensor.arguments import as_array, as_int32, batch_size_for
from jaxsparse.tensor.base import Tensor, require_unstacked
from jaxsparse.tensor.fault import Cause, Fault, fault_when, raise_if_known
from jaxsparse.tensor.hints import explains_calls
from jaxsparse.tensor.layout import (
    Layout,
    bad_batch_index,
    batch_details,
    next_generation,
    with_plan_of,
)
from jaxsparse.tensor.printing import describe

# `collate` moves each cloud by a multiple of this many cells, which no usual stride splits.
BLOCK = 1024


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Points(Layout):
    """The points of a `TensorField`. Making one checks nothing.

    Attributes:
      positions: float [N, D], in finest cells.
      batch_index: int32 [N], each point's sample; -1 on padding.
    """

    positions: Any
    batch_index: Any

    @property
    def ndim(self) -> int:
        return self.positions.shape[-1]

    @property
    def batch(self) -> jax.Array:
        return self.batch_index

    @property
    def places(self) -> jax.Array:
        return self.positions

    def _shares_rows_with(self, other: Self) -> bool:
        return self.positions is other.positions and self.batch_index is other.batch_index

    def _details(self) -> str:
        return f"positions={describe(self.positions)}, {super()._details()}"


class TensorField(Tensor[Points]):
    """Features on points, of which any number may share a voxel.

    Args:
      feats: [N, C].
      positions: float [N, D] with D in 1..4, in finest cells (metres over the voxel size). JAX
        rounds float64 to float32, which `js.data.collate` does without changing any voxel.
      batch: int [N], each point's sample; -1 marks padding.
      batch_size: the number of samples. Outside a trace it defaults to the last index plus one.

    Examples:
      >>> points = js.TensorField([[1.0], [3.0], [8.0]], [[0.25], [0.75], [2.0]], [0, 0, 0])
      >>> points.batch_size, points.positions.shape
      (1, (3, 1))
    """

    __slots__ = ()

    @explains_calls("It takes features [N, C], positions [N, D] and batch indices [N].")
    def __init__(
        self, feats: Any, positions: Any, batch: Any, batch_size: int | None = None
    ) -> None:
        super().__init__(feats, _checked_points(positions, batch, batch_size))

    @property
    def positions(self) -> jax.Array:
        """Float [N, D], in finest cells."""
        return self._layout.positions

    def replace(self, *, feats: Any = None, positions: Any = None) -> Self:
        """Returns a field with other features [N, C'], other positions [N, D], or both.

        New positions are new sites, so the capacities counted for the old ones end here.
        """
        feats = self.feats if feats is None else feats
        if positions is None:
            return super().replace(feats=feats)
        moved = _checked_points(positions, require_unstacked(self).batch, self.batch_size)
        moved = next_generation(with_plan_of(moved, self._layout))
        return self._on(feats, moved.with_fault(self.fault))


def _checked_points(positions: Any, batch: Any, batch_size: int | None) -> Points:
    positions, batch = as_array(positions, "positions"), as_int32(batch, "batch")
    if positions.ndim != 2 or not 1 <= positions.shape[1] <= 4:
        raise SparseError(f"positions must be [N, D] with D in 1..4; got shape {positions.shape}")
    if batch.shape != positions.shape[:1]:
        raise SparseError(
            f"batch must be [{len(positions)}], one index for each position; got {batch.shape}"
        )
    positions = positions.astype(jnp.promote_types(positions.dtype, jnp.float32))
    batch_size = batch_size_for(batch_size, batch)
    fault = _inspect(jax.lax.stop_gradient(positions), batch, batch_size)
    raise_if_known(fault, lambda: batch_details(batch, batch_size))
    return Points(positions=positions, batch_index=batch, batch_size=batch_size, fault=fault)


@functools.partial(jax.jit, static_argnums=2)
def _inspect(positions: jax.Array, batch: jax.Array, batch_size: int) -> Fault:
    live, finite = batch[:, None] >= 0, jnp.isfinite(positions)
    return fault_when(
        {
            Cause.BATCH_INDEX: bad_batch_index(batch, batch_size),
            Cause.NOT_FINITE: live & ~finite,
            Cause.OUT_OF_RANGE: live & finite & (jnp.abs(positions) > MAX_COORD),
        }
    )
