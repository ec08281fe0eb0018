"""A layer and the batch norm after it, with as few passes over the features as can be."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.nnx.nn import dtypes

from jaxsparse.nn.batch_norm import BatchNorm, SyncBatchNorm, is_inferring, normalize_tensor
from jaxsparse.nn.conv import Conv, ConvTranspose, plan_conv
from jaxsparse.nn.linear import Linear, has_plain_product, plan_linear
from jaxsparse.nn.parameters import Planned, scale_and_bias
from jaxsparse.nn.residual import add_residual, is_like
from jaxsparse.ops.mapped_axes import shared_axis
from jaxsparse.ops.norm import affine_operands
from jaxsparse.ops.product import Measured
from jaxsparse.tensor import Tensor


def layer_then_norm(
    layer: Any, norm: Any, x: Any, residual: Any, relu: bool, **options: Any
) -> Any:
    """Returns `norm(layer(x, **options))`, plus the residual if there is one, then ReLU if asked.

    Layers of the built-in types are fused: in inference all of this is one kernel, and in training
    the layer's kernel also takes the batch statistics. Any others are called as they are.
    """
    gated = relu and residual is None
    if not (_is_plain(layer, x) and type(norm) in (BatchNorm, SyncBatchNorm)):
        return add_residual(norm(layer(x, **options), relu=gated), residual, relu and not gated)
    planned = (plan_linear if type(layer) is Linear else plan_conv)(layer, x, **options)
    fits = _takes_as_it_is(norm, planned)
    if fits and is_inferring(norm):
        if _can_add(planned, residual):
            return _inferred(planned, norm, residual, relu)
        y = _inferred(planned, norm, None, gated)
    elif fits and planned.bias is None:
        y, measured = _measured(planned, norm)
        y = normalize_tensor(norm, y, False, gated, measured)
    else:
        y = norm(planned.run(), relu=gated)
    return add_residual(y, residual, relu and not gated)


def _is_plain(layer: Any, x: Any) -> bool:
    if type(layer) is Linear:
        return isinstance(x, Tensor) and has_plain_product(layer)
    return type(layer) in (Conv, ConvTranspose) and layer.feature_group_count == 1


def _takes_as_it_is(norm: BatchNorm, planned: Planned[Any]) -> bool:
    """Says whether the norm would neither refuse the layer's result nor change its type."""
    factors = planned.product.factors
    if norm.promote_dtype is not dtypes.promote_dtype or norm.axis not in (-1, 1):
        return False
    arrays = factors.feats, norm.mean[...], norm.var[...], *scale_and_bias(norm)
    dtype = dtypes.canonicalize_dtype(*arrays, dtype=norm.dtype)
    return dtype == factors.feats.dtype and norm.num_features == factors.kernel.shape[-1]


def _can_add(planned: Planned[Any], residual: Any) -> bool:
    product = planned.product
    shape = product.layout.rows, product.factors.kernel.shape[-1]
    return is_like(residual, product.kind, shape, product.factors.feats.dtype)


def _measured(planned: Planned[Any], norm: BatchNorm) -> tuple[Any, Measured]:
    scale, bias = scale_and_bias(norm)
    product = planned.product
    axis = shared_axis(norm.axis_name, (product.factors, product.layout), own=norm.mean[...])
    with jax.named_scope(planned.name):
        if scale is None or bias is None or axis is not None:
            return product.with_moments()
        return product.with_coefficients(scale, bias, norm.epsilon)


def _inferred(planned: Planned[Any], norm: BatchNorm, residual: Any, relu: bool) -> Any:
    with jax.named_scope("BatchNorm"):
        mean = norm.mean[...] if planned.bias is None else norm.mean[...] - planned.bias
        stats, dtype = jnp.stack([mean, norm.var[...]]), planned.product.factors.feats.dtype
        coefficients, center = affine_operands(stats, *scale_and_bias(norm), norm.epsilon, dtype)
    with jax.named_scope(planned.name):
        return planned.product.with_affine(coefficients, center[0], residual, bool(relu))
