"""Tensors on existing layouts."""

from typing import Any, overload

from jaxsparse.errors import SparseError
from jaxsparse.tensor.field import Points, TensorField
from jaxsparse.tensor.grid import Grid
from jaxsparse.tensor.layout import Layout
from jaxsparse.tensor.sparse import SparseTensor


@overload
def tensor_on(feats: Any, layout: Grid, *, masked: bool = False) -> SparseTensor: ...
@overload
def tensor_on(feats: Any, layout: Points, *, masked: bool = False) -> TensorField: ...
@overload
def tensor_on(feats: Any, layout: Layout, *, masked: bool = False) -> Any: ...
def tensor_on(feats: Any, layout: Layout, *, masked: bool = False) -> Any:
    """Returns a tensor with zeros on padding, and NaN throughout after a fault.

    Args:
      feats: [layout.rows, C].
      layout: a `Grid` gives a `SparseTensor`, and `Points` a `TensorField`.
      masked: the features are zero on padding already, and what made them ignores the gradient
        there, as `js.gather` and `js.scatter` do. That saves a pass in each direction.

    Examples:
      >>> grid = js.Grid.from_coords([[0, 4], [0, 1], [-1, 0]])
      >>> js.extend.tensor_on(np.ones((3, 1)), grid).feats.tolist()
      [[1.0], [1.0], [0.0]]
    """
    kind = _kind(layout)
    return kind._on_masked(feats, layout) if masked else kind._on(feats, layout)


@overload
def unchecked_tensor(feats: Any, layout: Grid) -> SparseTensor: ...
@overload
def unchecked_tensor(feats: Any, layout: Points) -> TensorField: ...
@overload
def unchecked_tensor(feats: Any, layout: Layout) -> Any: ...
def unchecked_tensor(feats: Any, layout: Layout) -> Any:
    """Pairs features [..., layout.rows, C] with a layout, and computes nothing.

    They must be zero on padding, and NaN after a fault. NumPy arrays stay on the host.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.extend.unchecked_tensor(2 * x.feats, x.layout).feats.tolist()
      [[2.0], [20.0], [200.0]]
    """
    return _kind(layout)._unchecked(feats, layout)


def _kind(layout: Layout) -> Any:
    if not isinstance(layout, Grid | Points):
        raise SparseError(
            f"the features come first, and then a layout such as x.layout, not a "
            f"{type(layout).__name__}"
        )
    return SparseTensor if isinstance(layout, Grid) else TensorField
