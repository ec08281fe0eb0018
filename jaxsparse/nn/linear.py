"""The dense layer."""

import functools
from typing import Any

import jax
from flax import nnx

from jaxsparse.nn.parameters import apply_with_bias
from jaxsparse.ops.conv import linear
from jaxsparse.tensor import Tensor
from jaxsparse.tensor.hints import explains_calls


class Linear(nnx.Linear):
    """`nnx.Linear` that also takes a `SparseTensor` or a `TensorField`, row by row."""

    __init__ = explains_calls()(nnx.Linear.__init__)

    def __call__(self, inputs: Any, out_sharding: Any = None) -> Any:
        """Maps features [N, Cin] to [N, Cout], or an array [..., Cin] to [..., Cout]."""
        if not isinstance(inputs, Tensor):
            return super().__call__(inputs, out_sharding)
        if self.dot_general is not jax.lax.dot_general or self.preferred_element_type is not None:
            return inputs.map(super().__call__)
        return apply_with_bias(self, inputs, functools.partial(linear, precision=self.precision))
