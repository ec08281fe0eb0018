"""Pooling over a window or a whole sample, and the ways back."""

import functools
from typing import Any

import jax

from jaxsparse.errors import SparseError
from jaxsparse.extend import Tensor, mark_fault, require_tensor, tensor_on
from jaxsparse.kernels.gather_scatter import gather
from jaxsparse.kernels.kernel_map import Window, invert_map, kernel_map
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.kernels.sort import Cells
from jaxsparse.ops.gather_scatter import gather_rows, greatest_rows, reduce_rows
from jaxsparse.ops.windows import Output, Target, cells_of, is_mirrored, make_window, output_grid
from jaxsparse.tensor import SparseTensor
from jaxsparse.tensor.arguments import PerAxis, as_array, as_float, one_of, per_axis
from jaxsparse.tensor.base import T
from jaxsparse.tensor.hints import explains_calls


@explains_calls()
def max_pool(
    x: SparseTensor,
    window_shape: PerAxis,
    strides: PerAxis = 1,
    padding: PerAxis | None = None,
    onto: Target | None = None,
    capacity: int | None = None,
    *,
    expand: bool = False,
    bounds: PerAxis | None = None,
) -> SparseTensor:
    """Returns each channel's maximum over the voxels present in a window, or 0 if there is none.

    Features [N, C] become [M, C]. `window_shape` is an int or one for each axis. The other
    arguments are those of `conv`. Of equal maxima, the first in the window gets the gradient.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.max_pool(x, 2, strides=2, capacity=2).feats.tolist()
      [[10.0], [100.0]]
    """
    return _pool("max", x, window_shape, strides, padding, Output(onto, expand, bounds, capacity))


@explains_calls()
def avg_pool(
    x: SparseTensor,
    window_shape: PerAxis,
    strides: PerAxis = 1,
    padding: PerAxis | None = None,
    onto: Target | None = None,
    capacity: int | None = None,
    *,
    expand: bool = False,
    bounds: PerAxis | None = None,
) -> SparseTensor:
    """`max_pool` with the mean over the voxels present: features [N, C] become [M, C].

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.avg_pool(x, 2, strides=2, capacity=2).feats.tolist()
      [[5.5], [100.0]]
    """
    return _pool("avg", x, window_shape, strides, padding, Output(onto, expand, bounds, capacity))


@explains_calls()
def sum_pool(
    x: SparseTensor,
    window_shape: PerAxis,
    strides: PerAxis = 1,
    padding: PerAxis | None = None,
    onto: Target | None = None,
    capacity: int | None = None,
    *,
    expand: bool = False,
    bounds: PerAxis | None = None,
) -> SparseTensor:
    """`max_pool` with the sum: features [N, C] become [M, C].

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.sum_pool(x, 2, strides=2, capacity=2).feats.tolist()
      [[11.0], [100.0]]
    """
    return _pool("sum", x, window_shape, strides, padding, Output(onto, expand, bounds, capacity))


@explains_calls()
def unpool(
    x: SparseTensor,
    window_shape: PerAxis,
    *,
    strides: PerAxis = 2,
    padding: PerAxis | None = None,
    reduce: str = "sum",
    onto: Target | None = None,
    expand: bool = False,
    bounds: PerAxis | None = None,
    capacity: int | None = None,
) -> SparseTensor:
    """Copies each voxel to the finer voxels in its window: the transpose of `sum_pool`.

    Features [N, C] become [M, C]. Where windows overlap, a voxel gets the "sum" or the "mean" of
    the copies, and 0 where there is none. The other arguments are those of `conv_transpose`.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.unpool(js.max_pool(x, 2, strides=2), 2, onto=x).feats.tolist()
      [[10.0], [10.0], [100.0]]
    """
    one_of(reduce, "reduce", ("sum", "mean"))
    kind, output = "avg" if reduce == "mean" else "sum", Output(onto, expand, bounds, capacity)
    return _pool(kind, x, window_shape, strides, padding, output, transposed=True)


def global_pool(x: Tensor[Any], reduce: str = "mean") -> jax.Array:
    """Returns [batch_size, C]: the "mean", "max" or "sum" of each sample's voxels or points.

    An empty sample gives zeros. After a fault, the result is NaN.

    Examples:
      >>> x = js.SparseTensor([[1.0], [3.0], [8.0]], [[0, 0], [0, 1], [1, 0]])  # two samples
      >>> js.global_pool(x, "max").tolist()
      [[3.0], [8.0]]
    """
    require_tensor(x, Tensor, "global_pool")
    one_of(reduce, "reduce", ("mean", "max", "sum"))
    return mark_fault(reduce_rows(as_float(x.feats), x.batch, x.batch_size, reduce), x.fault)


def broadcast(per_sample: Any, x: T) -> T:
    """Returns x with each row's features replaced by its sample's row of [batch_size, C].

    Examples:
      >>> x = js.SparseTensor([[1.0], [3.0], [8.0]], [[0, 0], [0, 1], [1, 0]])  # two samples
      >>> (x - js.broadcast(js.global_pool(x), x)).feats.tolist()
      [[-1.0], [1.0], [0.0]]
    """
    require_tensor(x, Tensor, "broadcast's second argument")
    per_sample = as_array(per_sample, "broadcast's first argument")
    if per_sample.ndim != 2 or len(per_sample) != x.batch_size:
        raise SparseError(
            f"broadcast needs [{x.batch_size}, C], one row for each sample; got {per_sample.shape}"
        )
    return tensor_on(gather_rows(per_sample, x.batch), x.layout, masked=True)


def _pool(
    kind: str,
    x: SparseTensor,
    shape: PerAxis,
    strides: PerAxis,
    padding: PerAxis | None,
    output: Output,
    transposed: bool = False,
) -> SparseTensor:
    name = "unpool" if transposed else f"{kind}_pool"
    require_tensor(x, SparseTensor, name)
    window = make_window(per_axis(shape, x.grid.ndim, "window_shape"), strides, 1, padding)
    grid = output_grid(x.grid, window, transposed, output)
    how = window, kind, transposed, is_mirrored(x.grid, grid, window)
    feats = _reduce_windows(as_float(x.feats), cells_of(x.grid), cells_of(grid), *how)
    return tensor_on(feats, grid, masked=True)


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _reduce_windows(
    feats: jax.Array,
    source: Cells,
    target: Cells,
    window: Window,
    kind: str,
    transposed: bool,
    mirrored: bool,
) -> jax.Array:
    def inverse(neighbours: jax.Array, sources: int) -> jax.Array:
        return neighbours[::-1] if mirrored else invert_map(neighbours, sources)

    if transposed:
        neighbours = inverse(kernel_map(target, source, window), len(target))
    else:
        neighbours = kernel_map(source, target, window)
    if kind == "max":
        return greatest_rows(feats, inverse(neighbours, len(source)), len(target))
    weights = (neighbours >= 0).astype(accumulator(feats.dtype))
    if kind == "avg":
        weights /= weights.sum(axis=0).clip(1)
    return gather(feats, weights, neighbours)
