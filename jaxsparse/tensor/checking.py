"""`js.check`."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsparse.errors import SparseError
from jaxsparse.tensor.base import Tensor
from jaxsparse.tensor.fault import raise_faults


def check(tree: Any) -> None:
    """Raises on the host if any tensor or `Fault` in a pytree has recorded a fault.

    It also raises for a tensor whose live features are all NaN, as when it was built from the
    arrays of one that had a fault. The leaves may be stacked or sharded. With several processes,
    each sees its own devices' faults; `Fault.reduce` shares them first.

    Raises:
      CapacityError: if there were too few rows, and nothing else was wrong with the input.
      SparseError: for every other fault.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> y = jax.jit(lambda x: js.sum_pool(x, 2, strides=2, capacity=1))(x)
      >>> try:
      ...     js.check(y)
      ... except js.CapacityError as error:
      ...     print(error.needed)
      2
    """
    raise_faults(tree)
    for leaf in jax.tree.leaves(tree, is_leaf=lambda leaf: isinstance(leaf, Tensor)):
        if isinstance(leaf, Tensor) and _is_all_nan(leaf):
            raise SparseError(
                f"every feature of a {type(leaf).__name__} is NaN, but it has no fault. If it was "
                "built from the arrays of a tensor y, check y, or add .with_fault(y.fault); "
                "js.move_axes keeps both the fault and the capacities. Otherwise, look for NaN in "
                "the input or the weights."
            )


def _is_all_nan(x: Tensor[Any]) -> bool:
    """Says whether some shard has live rows, and nothing but NaN in them."""
    arrays = x.feats, x.batch
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return False
    if not all(getattr(array, "is_fully_addressable", True) for array in arrays):
        return False
    if not jnp.issubdtype(x.feats.dtype, jnp.inexact) or not x.feats.size:
        return False
    with jax.ensure_compile_time_eval():
        return bool(_only_nan(x.feats, x.batch))


@jax.jit
def _only_nan(feats: jax.Array, batch: jax.Array) -> jax.Array:
    nan, live = jnp.isnan(feats).all(axis=-1), batch >= 0
    return ((nan | ~live).all(axis=-1) & live.any(axis=-1)).any()
