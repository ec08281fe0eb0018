"""Sparse convolution, its transposition, and the dense product of each row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike

from jaxsparse.errors import SparseError
from jaxsparse.extend import Tensor, require_tensor, shares_rows
from jaxsparse.kernels.kernel_map import Window
from jaxsparse.ops.product import Product, RowWise, Windowed
from jaxsparse.ops.windows import Output, Target, cells_of, is_mirrored, make_window, output_grid
from jaxsparse.tensor import SparseTensor
from jaxsparse.tensor.arguments import PerAxis, as_array, static_int
from jaxsparse.tensor.base import T
from jaxsparse.tensor.hints import explains_calls


@explains_calls()
def conv(
    x: SparseTensor,
    kernel: Any,
    strides: PerAxis = 1,
    kernel_dilation: PerAxis = 1,
    padding: PerAxis | None = None,
    feature_group_count: int = 1,
    onto: Target | None = None,
    expand: bool = False,
    bounds: PerAxis | None = None,
    capacity: int | None = None,
    precision: PrecisionLike = None,
) -> SparseTensor:
    """Returns `out[u] = sum over d of x[strides * u + dilation * d - padding] @ kernel[d]`.

    Args:
      x: features [N, Cin] on voxels of 1 to 4 dimensions.
      kernel: (*window, Cin / feature_group_count, Cout).
      strides: with 1, the output lies on x's voxels, in the same rows; otherwise on the distinct
        `floor(c / strides)`, sorted.
      kernel_dilation: the distance between the window's cells.
      padding: how far the window starts before `strides * u`. The default centres it.
      feature_group_count: splits the channels into groups that do not meet. Those with several
        inputs, and under 16 inputs or outputs, are multiplied a few at a time with zeros between
        them, so an infinite or NaN feature or gradient in one gives NaN in the others.
      onto: a tensor or grid whose voxels and rows the output takes.
      expand: puts the output on every site whose window meets a voxel, sorted.
      bounds: with `expand`, keeps the sites in `0..bounds-1` on each axis.
      capacity: the rows of a new voxel set. The default is x's capacity at the new stride, if it
        has one and `expand` is off, and otherwise as many as can be needed.
      precision: as in `jnp.dot`, for the portable kernels and tensor cores. The others always
        multiply and sum in float32.

    Returns:
      Features [M, Cout] at x's stride times `strides`.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.conv(x, np.ones((3, 1, 1))).feats.tolist()  # submanifold
      [[11.0], [11.0], [100.0]]
      >>> js.conv(x, np.ones((3, 1, 1)), expand=True, capacity=7).coords[:, 1].tolist()
      [-1, 0, 1, 2, 3, 4, 5]
    """
    options = strides, kernel_dilation, padding, feature_group_count
    output = Output(onto, expand, bounds, capacity)
    return conv_product(x, kernel, *options, output, precision, transposed=False).run()


@explains_calls()
def conv_transpose(
    x: SparseTensor,
    kernel: Any,
    strides: PerAxis = 2,
    kernel_dilation: PerAxis = 1,
    padding: PerAxis | None = None,
    feature_group_count: int = 1,
    onto: Target | None = None,
    expand: bool = False,
    bounds: PerAxis | None = None,
    capacity: int | None = None,
    precision: PrecisionLike = None,
) -> SparseTensor:
    """Returns `out[strides * u + dilation * d - padding] += x[u] @ kernel[d]`.

    Features [N, Cin] become [M, Cout], at x's stride over `strides`. With strides above 1, `onto`
    or `expand` must choose the output voxels. The kernel, (*window, Cin / groups, Cout), is not
    flipped. The other arguments are `conv`'s.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> coarse = js.sum_pool(x, 2, strides=2)
      >>> js.conv_transpose(coarse, np.ones((2, 1, 1)), onto=x).feats.tolist()
      [[11.0], [11.0], [100.0]]
    """
    options = strides, kernel_dilation, padding, feature_group_count
    output = Output(onto, expand, bounds, capacity)
    return conv_product(x, kernel, *options, output, precision, transposed=True).run()


def conv_product(
    x: SparseTensor,
    kernel: Any,
    strides: PerAxis,
    dilation: PerAxis,
    padding: PerAxis | None,
    groups: int,
    output: Output,
    precision: PrecisionLike,
    *,
    transposed: bool,
) -> Product[SparseTensor]:
    """Checks the arguments of `conv` or `conv_transpose`, and finds the output voxels."""
    kernel = _checked_kernel(x, kernel, groups, "conv_transpose" if transposed else "conv")
    window = make_window(kernel.shape[:-2], strides, dilation, padding)
    _require_precision(x, precision)
    grid = output_grid(x.grid, window, transposed, output)
    if shares_rows(grid, x.grid) and window == Window.cube(1, grid.ndim):
        return Product.of(x, kernel, RowWise(x.mask), grid, precision)
    mirrored = is_mirrored(x.grid, grid, window)
    pairs = Windowed(cells_of(x.grid), cells_of(grid), window, transposed, mirrored)
    return Product.of(x, kernel, pairs, grid, precision)


def linear_product(x: T, kernel: jax.Array, precision: PrecisionLike = None) -> Product[T]:
    """Returns the product `x.feats @ kernel` on voxels or points, at no cost for padding."""
    _require_channels(require_tensor(x, Tensor, "Linear"), kernel, 1, "Linear")
    return Product.of(x, kernel, RowWise(x.mask), x.layout, precision)


def _checked_kernel(x: SparseTensor, kernel: Any, groups: int, what: str) -> jax.Array:
    require_tensor(x, SparseTensor, what)
    kernel = as_array(kernel, "kernel")
    if kernel.ndim != x.grid.ndim + 2:
        raise SparseError(
            f"{what}: the kernel must be (*window, Cin, Cout) and has shape {kernel.shape}, but "
            f"coords of shape {x.coords.shape} are {x.grid.ndim}-D. {_axes_advice(x, kernel)}"
        )
    _require_channels(x, kernel, static_int(groups, "feature_group_count", 1), what)
    return kernel


def _axes_advice(x: SparseTensor, kernel: jax.Array) -> str:
    window = f"For {x.grid.ndim}-D data, use a window such as kernel_size={(3,) * x.grid.ndim}."
    if kernel.ndim > x.grid.ndim + 2:
        return f"Their first column must be the batch index. {window}"
    if kernel.ndim <= 3:
        return (
            f"{window} js.interop.minkowski_kernel and torchsparse_kernel convert those libraries' "
            "kernels."
        )
    return f"Coords have one batch column, and a TensorField's positions have none. {window}"


def _require_channels(x: Tensor[Any], kernel: jax.Array, groups: int, what: str) -> None:
    if kernel.shape[-2] * groups != x.feats.shape[1]:
        raise SparseError(
            f"{what}: the kernel of shape {kernel.shape} takes {kernel.shape[-2] * groups} "
            f"channels, but the input has {x.feats.shape[1]}. Make the layer with "
            f"in_features={x.feats.shape[1]}, or check the layer before it."
        )
    if kernel.shape[-1] % groups:
        raise SparseError(f"{what}: {kernel.shape[-1]} outputs do not split into {groups} groups")


def _require_precision(x: SparseTensor, precision: PrecisionLike) -> None:
    if precision is not None:  # The native kernels would never look at it.
        try:
            jax.eval_shape(functools.partial(jnp.dot, precision=precision), x.feats.T, x.feats)
        except ValueError as error:
            raise SparseError(f"precision must be one that jnp.dot takes: {error}") from None
