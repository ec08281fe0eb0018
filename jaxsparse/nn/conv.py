"""Convolution layers."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn import dtypes
from flax.typing import Dtype, Initializer, PrecisionLike, PromoteDtypeFn

from jaxsparse.errors import SparseError
from jaxsparse.extend import require_tensor
from jaxsparse.nn.parameters import Planned, plan
from jaxsparse.ops.conv import conv_product
from jaxsparse.ops.windows import Output, Target, kernel_shape, make_window
from jaxsparse.tensor import SparseTensor
from jaxsparse.tensor.arguments import PerAxis, static_int
from jaxsparse.tensor.hints import explains_calls

_LECUN_NORMAL = nnx.initializers.lecun_normal()


class _Convolution(nnx.Module):
    @explains_calls("Arguments after strides go by name.")
    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: PerAxis,
        strides: PerAxis | None = 1,
        *,
        padding: PerAxis | None = None,
        kernel_dilation: PerAxis | None = 1,
        feature_group_count: int = 1,
        use_bias: bool = True,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        precision: PrecisionLike = None,
        kernel_init: Initializer = _LECUN_NORMAL,
        bias_init: Initializer = nnx.initializers.zeros,
        promote_dtype: PromoteDtypeFn = dtypes.promote_dtype,
        rngs: nnx.Rngs,
        kernel_metadata: Mapping[str, Any] = MappingProxyType({}),
        bias_metadata: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        window = kernel_shape(kernel_size)
        if not 1 <= len(window) <= 4:
            raise SparseError(f"kernel_size must have 1 to 4 axes, not {kernel_size}")
        self.kernel_size, self.strides, self.kernel_dilation, self.padding = make_window(
            window,
            1 if strides is None else strides,
            1 if kernel_dilation is None else kernel_dilation,
            padding,
        )
        self.in_features = static_int(in_features, "in_features", 1)
        self.out_features = static_int(out_features, "out_features", 1)
        self.feature_group_count = groups = static_int(
            feature_group_count, "feature_group_count", 1
        )
        if in_features % groups or out_features % groups:
            raise SparseError(
                f"{in_features} and {out_features} features must split into {groups} groups"
            )
        self.use_bias = use_bias
        self.dtype = dtype
        self.param_dtype = param_dtype
        self.precision = precision
        self.promote_dtype = promote_dtype

        shape = (*self.kernel_size, self.in_features // groups, self.out_features)
        self.kernel = nnx.Param(kernel_init(rngs.params(), shape, param_dtype), **kernel_metadata)
        self.bias = (
            nnx.Param(bias_init(rngs.params(), shape[-1:], param_dtype), **bias_metadata)
            if use_bias
            else nnx.data(None)
        )

    @explains_calls("Options go by name: layer(x, onto=skip).")
    def __call__(
        self,
        x: SparseTensor,
        *,
        onto: Target | None = None,
        expand: bool = False,
        bounds: PerAxis | None = None,
        capacity: int | None = None,
    ) -> SparseTensor:
        """Maps features [N, Cin] to [M, Cout]. The options choose the voxels, as in `js.conv`."""
        return plan_conv(self, x, onto=onto, expand=expand, bounds=bounds, capacity=capacity).run()


class Conv(_Convolution):
    """`js.conv` with a learned `kernel` (*window, Cin / groups, Cout) and `bias` [Cout].

    The arguments are those of `nnx.Conv`, but an int `kernel_size` is a 3-D cube and `padding` is
    that of `js.conv`. A call takes `onto`, `expand`, `bounds` and `capacity`.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> nn.Conv(4, 16, 3, rngs=nnx.Rngs(0))(x).feats.shape  # submanifold
      (2, 16)
      >>> nn.Conv(4, 16, 2, strides=2, rngs=nnx.Rngs(0))(x).stride
      (2, 2, 2)
    """


class ConvTranspose(_Convolution):
    """`js.conv_transpose` with the parameters and arguments of `Conv`.

    With strides above 1, a call needs `onto` or `expand`. Unlike `nnx.ConvTranspose`, it does not
    flip the kernel.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> up = nn.ConvTranspose(4, 16, 2, strides=2, rngs=nnx.Rngs(0))
      >>> up(js.max_pool(x, 2, strides=2), onto=x).feats.shape
      (2, 16)
    """


def plan_conv(
    layer: _Convolution,
    x: SparseTensor,
    *,
    onto: Target | None = None,
    expand: bool = False,
    bounds: PerAxis | None = None,
    capacity: int | None = None,
) -> Planned[SparseTensor]:
    """Returns a call of the layer that has yet to run."""
    require_tensor(x, SparseTensor, type(layer).__name__)
    multiply = functools.partial(
        conv_product,
        strides=layer.strides,
        dilation=layer.kernel_dilation,
        padding=layer.padding,
        groups=layer.feature_group_count,
        output=Output(onto, expand, bounds, capacity),
        precision=layer.precision,
        transposed=isinstance(layer, ConvTranspose),
    )
    return plan(layer, x, multiply)
