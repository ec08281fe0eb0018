"""Where a windowed operation puts its output, and which cells each output meets."""

from typing import Any

from jaxsparse.errors import SparseError
from jaxsparse.kernels.kernel_map import MAX_REACH, Window
from jaxsparse.tensor import Grid, SparseTensor
from jaxsparse.tensor.arguments import PerAxis, per_axis
from jaxsparse.tensor.base import require_tensor
from jaxsparse.tensor.grid import coarsen
from jaxsparse.tensor.layout import Layout, Stride

Target = SparseTensor | Grid


def make_window(
    shape: tuple[int, ...], strides: PerAxis, dilation: PerAxis, padding: PerAxis | None
) -> Window:
    """Checks the arguments of a window and fills in the default padding."""
    ndim = len(shape)
    shape = per_axis(shape, ndim, "the window's shape")
    strides = per_axis(strides, ndim, "strides")
    dilation = per_axis(dilation, ndim, "kernel_dilation")
    if isinstance(padding, str):
        raise SparseError(
            f"padding={padding!r} depends on an array's size, and sparse space has none. Pass an "
            "int, one for each axis, or None for a centred window."
        )
    if padding is None:
        padding = [
            d * ((k - 1) // 2) if s == 1 else max(0, d * (k - 1) + 2 - s) // 2
            for k, s, d in zip(shape, strides, dilation, strict=True)
        ]
    window = Window(shape, strides, dilation, per_axis(padding, ndim, "padding", minimum=None))
    if any(max(s, d * k + abs(p)) >= MAX_REACH for k, s, d, p in zip(*window, strict=True)):
        raise SparseError(f"a window must reach fewer than 2^28 cells, unlike {window}")
    return window


def chosen_grid(onto: Any, source: Layout, stride: Stride | None, capacity: int | None) -> Grid:
    """Returns the grid that `onto=` names, with the source's fault."""
    grid = onto if isinstance(onto, Grid) else require_tensor(onto, SparseTensor, "onto").grid
    source.require_same_space(grid, "onto")
    if stride not in (None, grid.stride):
        raise SparseError(f"the result has stride {stride}, but onto has stride {grid.stride}")
    return _with_capacity(grid.with_fault(source.fault), capacity)


def coarser_grid(grid: Grid, strides: Stride, onto: Target | None, capacity: int | None) -> Grid:
    """Returns the output voxels of a convolution."""
    stride = tuple(a * b for a, b in zip(grid.stride, strides, strict=True))
    if onto is not None:
        return chosen_grid(onto, grid, stride, capacity)
    if stride == grid.stride:
        return _with_capacity(grid, capacity)
    return Grid.covering(coarsen(grid.coords, strides), stride, grid, capacity)[0]


def finer_grid(grid: Grid, strides: Stride, onto: Target | None, capacity: int | None) -> Grid:
    """Returns the output voxels of a transposed convolution."""
    if any(a % b for a, b in zip(grid.stride, strides, strict=True)):
        raise SparseError(
            f"a transposition divides the stride, but strides {strides} do not divide the input's "
            f"stride {grid.stride}. Say how coarse the input is with SparseTensor(..., stride=)."
        )
    stride = tuple(a // b for a, b in zip(grid.stride, strides, strict=True))
    if onto is not None:
        return chosen_grid(onto, grid, stride, capacity)
    if stride != grid.stride:
        raise SparseError(f"a transposition with strides {strides} needs its output voxels: onto=")
    return _with_capacity(grid, capacity)


def _with_capacity(grid: Grid, capacity: int | None) -> Grid:
    if capacity not in (None, grid.rows):
        raise SparseError(
            f"capacity={capacity} cannot apply: the result lies on existing voxels, in their "
            f"{grid.rows} rows"
        )
    return grid
