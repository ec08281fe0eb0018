"""The dense layer."""

import functools
from typing import Any

import jax
from flax import nnx

from jaxsparse.nn.parameters import Planned, plan
from jaxsparse.ops.conv import linear_product
from jaxsparse.tensor import Tensor
from jaxsparse.tensor.base import T
from jaxsparse.tensor.hints import explains_calls


class Linear(nnx.Linear):
    """`nnx.Linear` that also takes a `SparseTensor` or a `TensorField`, row by row.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> nn.Linear(4, 16, rngs=nnx.Rngs(0))(x).feats.shape
      (2, 16)
    """

    __init__ = explains_calls()(nnx.Linear.__init__)

    def __call__(self, inputs: Any, out_sharding: Any = None) -> Any:
        """Maps features [N, Cin] to [N, Cout], or an array [..., Cin] to [..., Cout]."""
        if not isinstance(inputs, Tensor):
            return super().__call__(inputs, out_sharding)
        if not has_plain_product(self):
            return inputs.map(super().__call__)
        return plan_linear(self, inputs).run()


def has_plain_product(layer: Linear) -> bool:
    """Says whether the sparse kernels compute the product that the layer asks for."""
    return layer.dot_general is jax.lax.dot_general and layer.preferred_element_type is None


def plan_linear(layer: Linear, x: T) -> Planned[T]:
    """Returns a call of a layer with a plain product that has yet to run."""
    return plan(layer, x, functools.partial(linear_product, precision=layer.precision))
