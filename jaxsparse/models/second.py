"""The voxel backbone of the SECOND detector (Yan et al., 2018), in OpenPCDet's form."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.typing import Dtype

from jaxsparse.errors import SparseError
from jaxsparse.extend import (
    Cause,
    covering_grid,
    fault_when,
    raise_if_known,
    require_tensor,
    tensor_on,
)
from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.blocks import LayerFactory
from jaxsparse.nn import Conv
from jaxsparse.ops import prune
from jaxsparse.ops.expansion import reached
from jaxsparse.ops.windows import make_window
from jaxsparse.tensor import Grid, SparseTensor
from jaxsparse.tensor.arguments import per_axis
from jaxsparse.tensor.reservation import rounded_rows

# The strided layers: channels in and out, window, strides, padding, and the layers that follow.
_STAGES: list[tuple[int, int, Any, Any, Any, int]] = [
    (16, 32, 3, 2, 1, 2),
    (32, 64, 3, 2, 1, 2),
    (64, 64, 3, 2, (0, 1, 1), 2),
    (64, 128, (3, 1, 1), (2, 1, 1), 0, 0),
]
# At any depth, a voxel of the input reaches at most 2 sites along each axis, and so 8 in all. For
# each stage: the side of a block of the input, and the most sites that all its voxels reach.
_BLOCKS = ((2, 8), (4, 8), (8, 12), (8, 12))


class VoxelBackbone(nnx.Module):
    """From voxels at (batch, z, y, x) to a bird's-eye map. It has 711,872 parameters for 4 inputs.

    Args:
      in_features: the input's channels.
      shape: the input's cells along z, y and x. The default is KITTI's.
      dtype: the type to compute in, such as bfloat16. Parameters and statistics stay float32.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> model = js.models.VoxelBackbone(4, shape=(41, 32, 32), rngs=nnx.Rngs(0))
      >>> nnx.eval_shape(lambda model, x: model(x), model, x).shape
      (1, 4, 4, 256)
    """

    @records_arguments
    def __init__(
        self,
        in_features: int,
        *,
        shape: Sequence[int] = (41, 1600, 1408),
        dtype: Dtype | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        parts = LayerFactory(rngs, dtype, momentum=0.99, epsilon=1e-3)
        self.stem = nnx.List([parts.conv(in_features, 16, 3), parts.conv(16, 16, 3)])
        self.stages: nnx.List[Any] = nnx.List()
        shapes = [per_axis(shape, 3, "shape")]
        for cin, cout, size, strides, padding, count in _STAGES:
            first = parts.conv(cin, cout, size, strides, padding)
            self.stages.append(
                nnx.List([first, *(parts.conv(cout, cout, 3) for _ in range(count))])
            )
            conv = first.layer
            axes = zip(shapes[-1], conv.kernel_size, conv.strides, conv.padding, strict=True)
            shapes.append(tuple((n + 2 * p - k) // s + 1 for n, k, s, p in axes))
        if min(shapes[-1]) < 1:
            raise SparseError(f"shape must have at least 25 cells along z, unlike {shapes[0]}")
        self._shapes = tuple(shapes)

    def __call__(self, x: SparseTensor) -> jax.Array:
        """Returns [batch_size, y / 8, x / 8, 128 * Z]: each channel at the Z heights left."""
        return self.fold(self.levels(x)[-1])

    def levels(self, x: SparseTensor) -> list[SparseTensor]:
        """Returns the voxels after the stem and each stage: 16, 32, 64, 64 and 128 channels.

        x has features [N, in_features] on voxels within `shape`; one outside is a fault.

        Every stage makes new sites, and takes the rows that `CapacityPlan.grow_for` has planned.
        With no plan it counts them, or inside a trace takes as many as can be needed.
        """
        x = _within(require_tensor(x, SparseTensor, "VoxelBackbone"), self._shapes[0])
        limits = _limits(x.grid)
        for layer in self.stem:
            x = layer(x, relu=True)
        levels = [x]
        for shape, limit, (first, *rest) in zip(self._shapes[1:], limits, self.stages, strict=True):
            bound = min(8 * levels[0].grid.rows, x.batch_size * math.prod(shape))
            x = first(x, relu=True, onto=_sites(x.grid, first.layer, shape, bound, limit))
            for layer in rest:
                x = layer(x, relu=True)
            levels.append(x)
        return levels

    def fold(self, last: SparseTensor) -> jax.Array:
        """Returns the map [batch_size, y / 8, x / 8, 128 * Z] of the last of `levels`."""
        box = jnp.moveaxis(last.dense(self._shapes[-1]), 1, -1)
        return box.reshape(*box.shape[:3], -1)


def _within(x: SparseTensor, shape: tuple[int, ...]) -> SparseTensor:
    """Returns x, with a fault if a voxel lies outside the shape."""
    if x.grid.ndim != 3:
        raise SparseError(f"VoxelBackbone needs coords of (batch, z, y, x), not {x.coords.shape}")
    cells = x.grid.places
    outside = x.mask & ((cells < 0) | (cells >= np.array(shape))).any(axis=1)

    def details() -> str:
        return f"The shape is {shape}, and one such voxel is {cells[outside.argmax()].tolist()}."

    return x.with_fault(raise_if_known(fault_when({Cause.OUTSIDE: outside}), details))


def _limits(grid: Grid) -> list[int]:
    """Returns the most sites that each stage can have, going by the input's capacities."""
    return [
        reach * grid.capacities.get(tuple(side * s for s in grid.stride), grid.rows)
        for side, reach in _BLOCKS
    ]


def _sites(grid: Grid, conv: Conv, shape: tuple[int, ...], bound: int, limit: int) -> Grid:
    """Returns the sites of `conv(x, expand=True, bounds=shape)`, in fewer rows than it would take.

    They never have more than `bound` rows, and with no plan no more than `limit`.
    """
    window = make_window(conv.kernel_size, conv.strides, 1, conv.padding)
    stride = tuple(a * b for a, b in zip(grid.stride, window.strides, strict=True))
    cells = reached(grid.coords, window, False, shape)
    sites, _ = covering_grid(cells, stride, grid, new_sites=True, bound=bound)
    if not isinstance(sites.coords, jax.core.Tracer):
        limit = rounded_rows(int(sites.mask.sum()))
    if stride in sites.capacities or limit >= sites.rows:
        return sites
    return prune(tensor_on(sites.mask[:, None], sites), sites.mask, limit).grid
