"""From points to voxels and back."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.extend import covering_grid, require_same_space, require_tensor, tensor_on
from jaxsparse.kernels.gather_scatter import gather, scatter
from jaxsparse.kernels.kernel_map import Window, kernel_map, rows_at
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.ops.expansion import reached
from jaxsparse.ops.gather_scatter import gather_rows, reduce_rows
from jaxsparse.ops.windows import Target, cells_of, chosen_grid
from jaxsparse.tensor import Grid, SparseTensor, TensorField
from jaxsparse.tensor.arguments import PerAxis, as_float, one_of, per_axis
from jaxsparse.tensor.grid import coarsen
from jaxsparse.tensor.hints import CELLS, explains_calls
from jaxsparse.tensor.layout import Stride


@explains_calls()
def voxelize(
    points: TensorField,
    stride: PerAxis | None = None,
    onto: Target | None = None,
    reduce: str = "mean",
    capacity: int | None = None,
) -> SparseTensor:
    """Reduces the points of each voxel. A point lies in voxel `floor(position) // stride`.

    Args:
      points: features [N, C] on points.
      stride: of the result. The default is 1, or that of `onto`.
      onto: a tensor or grid whose voxels and rows the result takes. Points outside it are ignored,
        and its voxels that hold no point get zeros. By default the voxels are those of the points.
      reduce: "mean", "sum", "max", or "first" (in row order).
      capacity: the rows of a new voxel set. The default is the points' capacity at this stride, if
        they have one, and otherwise N, which always suffices.

    Returns:
      Features [M, C] on voxels.

    Examples:
      >>> points = js.TensorField([[1.0], [3.0], [8.0]], [[0.25], [0.75], [2.0]], [0, 0, 0])
      >>> voxels = js.voxelize(points, capacity=2)
      >>> voxels.coords.tolist(), voxels.feats.tolist()
      ([[0, 0], [0, 2]], [[2.0], [8.0]])
    """
    layout = require_tensor(points, TensorField, "voxelize").layout
    one_of(reduce, "reduce", ("mean", "sum", "max", "first"))
    if isinstance(stride, float):
        raise SparseError(f"stride must be an int, a number of cells, not {stride}. {CELLS}")
    asked = None if stride is None else per_axis(stride, layout.ndim, "stride")
    if onto is None:
        asked = asked or (1,) * layout.ndim
        cells = _cells(points, asked)
        grid, index = covering_grid(cells, asked, layout, new_sites=False, capacity=capacity)
    else:
        grid = chosen_grid(onto, layout, asked, capacity, "Leave out stride=.")
        index = _rows_of(points, grid)
    return tensor_on(reduce_rows(points.feats, index, grid.rows, reduce), grid, masked=True)


def splat(points: TensorField, capacity: int | None = None) -> SparseTensor:
    """Shares each point's features among the 2^D voxels around it, and adds the shares.

    Features [N, C] become [capacity, C]. It is the transpose of `devoxelize` with "linear", at
    stride 1. Every corner gets a voxel, even for a share of zero. The default `capacity` is the
    planned one, or else 2^D rows for each point, which always suffices.

    Examples:
      >>> js.splat(js.TensorField([[8.0]], [[0.25]], [0])).feats.tolist()
      [[6.0], [2.0]]
    """
    layout = require_tensor(points, TensorField, "splat").layout
    stride, feats = (1,) * layout.ndim, as_float(points.feats)
    corners = reached(_cells(points, stride), Window.cube(2, layout.ndim), True, None)
    grid, index = covering_grid(corners, stride, layout, new_sites=True, capacity=capacity)
    index = index.reshape(2**layout.ndim, layout.rows)
    weights = _shares(index, points.positions, stride, accumulator(feats.dtype))
    return tensor_on(scatter(feats, weights, index, grid.rows), grid, masked=True)


def devoxelize(
    voxels: SparseTensor, points: TensorField, mode: str = "nearest", normalize: bool = False
) -> TensorField:
    """Reads voxel features at points. Absent voxels count as zero.

    Args:
      voxels: features [M, C] at any stride.
      points: where to read. Their own features play no part.
      mode: "nearest" reads the voxel that a point lies in. "linear" interpolates the 2^D voxels
        around it, with voxel c's value at position `c * stride`, and is differentiable in the
        positions.
      normalize: for "linear", divide by the weight of the voxels that are present.

    Returns:
      Features [N, C] on the N points.

    Examples:
      >>> points = js.TensorField([[1.0], [3.0], [8.0]], [[0.25], [0.75], [2.0]], [0, 0, 0])
      >>> js.devoxelize(js.voxelize(points), points).feats.tolist()
      [[2.0], [2.0], [8.0]]
    """
    order = " The call is js.devoxelize(voxels, points)."
    grid = require_tensor(voxels, SparseTensor, "devoxelize's first argument", order).grid
    layout = require_tensor(points, TensorField, "devoxelize's second argument", order).layout
    require_same_space(layout, grid, "devoxelize")
    one_of(mode, "mode", ("nearest", "linear"))
    if mode == "nearest":
        feats = gather_rows(voxels.feats, _rows_of(points, grid))
    else:
        corners = kernel_map(cells_of(grid), _cells(points, grid.stride), Window.cube(2, grid.ndim))
        feats = _interpolate(voxels.feats, corners, points.positions, grid.stride, bool(normalize))
    return tensor_on(feats, layout.with_fault(grid.fault), masked=True)


def _cells(points: TensorField, stride: Stride) -> jax.Array:
    return coarsen(_finest_cells(points.positions, points.batch), stride)


@jax.jit
def _finest_cells(positions: jax.Array, batch: jax.Array) -> jax.Array:
    return jnp.concatenate([batch[:, None], jnp.floor(positions).astype(jnp.int32)], axis=1)


def _rows_of(points: TensorField, grid: Grid) -> jax.Array:
    return rows_at(cells_of(grid), _cells(points, grid.stride))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _interpolate(
    feats: jax.Array, corners: jax.Array, positions: jax.Array, stride: Stride, normalize: bool
) -> jax.Array:
    feats = as_float(feats)
    weights = _shares(corners, positions, stride, accumulator(feats.dtype))
    if normalize:
        # Scaled first, or the derivative of the division would square a tiny total to zero.
        weights /= jax.lax.stop_gradient(_total(weights))
        weights /= _total(weights)
    return gather(feats, weights, corners)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _shares(corners: jax.Array, positions: jax.Array, stride: Stride, dtype: np.dtype) -> jax.Array:
    """Returns the linear weights of `corners` [2^D, N], or zero where one is absent."""
    positions = jnp.where(jnp.isfinite(positions), positions, 0).T
    whole, size = jnp.floor(positions), np.array(stride, np.int32)[:, None]
    # Whole cells are taken off as integers, which is exact however far out the point lies.
    fraction = (positions - whole + whole.astype(jnp.int32) % size) / size
    upper = np.indices((2,) * len(stride)).reshape(len(stride), -1, 1).astype(bool)
    weights = (corners >= 0).astype(dtype)
    for side, share in zip(upper, fraction.astype(dtype), strict=True):
        weights *= jnp.where(side, share, 1 - share)
    return weights


def _total(weights: jax.Array) -> jax.Array:
    """Returns each point's summed weights, or 1 in place of 0."""
    total = sum(weights[1:], weights[0])  # XLA fuses these additions, but reduces this axis slowly.
    return jnp.where(total > 0, total, 1)
