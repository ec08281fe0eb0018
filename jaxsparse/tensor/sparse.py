"""Features on voxels."""

from typing import Any, Self

import jax

from jaxsparse.errors import SparseError
from jaxsparse.tensor.arguments import PerAxis, per_axis
from jaxsparse.tensor.base import Tensor, require_unstacked
from jaxsparse.tensor.dense import from_dense, to_dense
from jaxsparse.tensor.grid import Grid
from jaxsparse.tensor.hints import explains_calls


class SparseTensor(Tensor[Grid]):
    """Features on distinct voxels. Rows stay in the caller's order, and samples may interleave.

    Args:
      feats: [N, C].
      coords: int [N, 1+D] with D in 1..4: the batch index (-1 marks padding), then the cell, within
        2^30 of zero. Or the `grid` of another tensor, which needs no further argument.
      batch_size: the number of samples. Outside a trace it defaults to the last index plus one.
      stride: the size of a cell, in finest cells: an int or one for each axis. The default is 1.

    Examples:
      >>> coords = [[0, 5, 5, 5], [1, 5, 5, 5], [-1, 0, 0, 0]]  # two samples, and padding
      >>> x = js.SparseTensor(np.ones((3, 8)), coords)
      >>> x.batch_size, x.mask.tolist()
      (2, [True, True, False])
    """

    __slots__ = ()

    @explains_calls()
    def __init__(
        self, feats: Any, coords: Any, batch_size: int | None = None, stride: PerAxis | None = None
    ) -> None:
        if not isinstance(coords, Grid):
            coords = Grid.from_coords(
                coords, batch_size=batch_size, stride=1 if stride is None else stride
            )
        elif batch_size not in (None, coords.batch_size) or (
            stride is not None and per_axis(stride, coords.ndim, "stride") != coords.stride
        ):
            raise SparseError(
                f"the grid has batch_size {coords.batch_size} and stride {coords.stride}. To "
                "change them, pass its .coords."
            )
        super().__init__(feats, coords)

    @property
    def grid(self) -> Grid:
        """The voxels, stride and capacities."""
        return self._layout

    @property
    def coords(self) -> jax.Array:
        """int32 [N, 1+D]: the batch index, then the cell."""
        return self._layout.coords

    @property
    def stride(self) -> tuple[int, ...]:
        """The size of a cell on each axis, in finest cells."""
        return self._layout.stride

    def dense(self, shape: PerAxis, origin: PerAxis = 0) -> jax.Array:
        """Returns floats [batch_size, *shape, C], whose first cell is the voxel at `origin`.

        A voxel outside raises, or inside a trace, turns the result to NaN.
        """
        return to_dense(require_unstacked(self).feats, self.grid, shape, origin)

    @classmethod
    def from_dense(cls, array: Any, capacity: int | None = None) -> Self:
        """Returns the cells of [batch, *shape, C] that have a nonzero channel, sorted.

        The default `capacity` is a row for every cell, which always suffices.
        """
        return cls._on_masked(*from_dense(array, capacity))
