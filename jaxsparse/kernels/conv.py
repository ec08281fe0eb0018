"""Convolution over a kernel map. It and its two gradients are each other's transposes.

Both primitives take a map and its inverse, and transposing swaps the two. They also take a flag
that turns the result to NaN, which saves a pass over the features to mark a fault.

The inverse of a `mirrored` map is `neighbours[::-1]`, and is never built: the `inverse` operand is
`neighbours` itself, and a transposed product takes `kernel[K - 1 - d]` at offset d.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike

from jaxsparse.kernels import conv_cuda
from jaxsparse.kernels.indexing import in_range, take_rows
from jaxsparse.kernels.primitive import Kernel, Shape, accumulator, native_features, vary_together


def conv(
    x: jax.Array,
    kernel: jax.Array,
    neighbours: jax.Array,
    inverse: jax.Array,
    poisoned: jax.Array,
    precision: PrecisionLike = None,
    groups: int = 1,
    mirrored: bool = False,
) -> jax.Array:
    """Returns `out[u] = sum over d of x[neighbours[d, u]] @ kernel[d]`.

    Args:
      x: [N, Cin].
      kernel: [K, Cin / groups, Cout], of x's type or its `accumulator`. It is rounded to x's type,
        but its gradient keeps its own.
      neighbours: [K, M], rows of x or -1. No row repeats within an offset.
      inverse: [K, N], the inverse of `neighbours`, or if `mirrored`, `neighbours` itself.
      poisoned: a boolean scalar.
      precision: as in `jnp.dot`, for the portable lowering and tensor cores.
      groups: splits the channels of x, and of the result, into equal runs that do not meet.
      mirrored: says that the inverse of `neighbours` is `neighbours[::-1]`.
    """
    params = conv_params(precision, groups, mirrored)
    return conv_p(x, kernel, neighbours, inverse, poisoned, **params)


def conv_params(precision: PrecisionLike, groups: int, mirrored: bool) -> dict[str, Any]:
    """Returns the parameters of `conv_p` for these arguments of `conv`."""
    if precision is None:
        precision = jax.config.values["jax_default_matmul_precision"]
    return {"transposed": False, "mirrored": mirrored, "groups": groups, "precision": precision}


def conv_shapes(
    x: Any, kernel: Any, neighbours: Any, *_: Any, transposed: bool, groups: int, **__: Any
) -> Shape:
    """Returns the type of `conv_p`'s result."""
    channels = kernel.shape[1] * groups if transposed else kernel.shape[2]
    return Shape((neighbours.shape[1], channels), x.dtype)


def _product(
    formula: str, a: jax.Array, b: jax.Array, groups: int, precision: PrecisionLike
) -> jax.Array:
    """`einsum` of matrices whose columns, like the result's, are split into groups `g`."""
    a, b = (m.reshape(len(m), groups, m.shape[1] // groups) for m in (a, b))
    if groups == 1:  # A plain matrix product is the one that XLA does best.
        formula, a, b = formula.replace("g", ""), a[:, 0], b[:, 0]
    out = jnp.einsum(
        formula, a, b, precision=precision, preferred_element_type=accumulator(a.dtype)
    )
    return jax.lax.collapse(out, 1)


def _portable(
    x: jax.Array,
    kernel: jax.Array,
    neighbours: jax.Array,
    inverse: jax.Array,
    poisoned: jax.Array,
    *,
    transposed: bool,
    mirrored: bool,
    groups: int,
    precision: PrecisionLike,
) -> jax.Array:
    wide, kernel = accumulator(x.dtype), kernel.astype(x.dtype)
    if transposed:
        kernel = conv_cuda.transpose_groups(kernel[::-1] if mirrored else kernel, groups)

    def add_offset(out: jax.Array, offset: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        rows, weights = offset
        term = _product("mgi,igo->mgo", take_rows(x, rows), weights, groups, precision)
        return out + jnp.where(in_range(rows, len(x))[:, None], term, 0), None

    zeros, _ = vary_together(jnp.zeros((neighbours.shape[1], kernel.shape[2]), wide), x)
    out, _ = jax.lax.scan(add_offset, zeros, (neighbours, kernel))
    return jnp.where(poisoned, jnp.nan, out).astype(x.dtype)


def _grad_shapes(
    x: Any, grad: Any, neighbours: Any, *_: Any, groups: int, wide: bool = False, **__: Any
) -> Shape:
    dtype = accumulator(x.dtype) if wide else x.dtype
    return Shape((neighbours.shape[0], x.shape[1] // groups, grad.shape[1]), dtype)


def _grad_portable(
    x: jax.Array,
    grad: jax.Array,
    neighbours: jax.Array,
    inverse: jax.Array,
    poisoned: jax.Array,
    *,
    mirrored: bool,
    groups: int,
    precision: PrecisionLike,
    wide: bool = False,
) -> jax.Array:
    def offset(rows: jax.Array) -> jax.Array:
        met = jnp.where(in_range(rows, len(x))[:, None], grad, 0)
        return _product("mgi,mgo->igo", take_rows(x, rows), met, groups, precision)

    out = jnp.where(poisoned, jnp.nan, jax.lax.map(offset, neighbours))
    return out if wide else out.astype(x.dtype)


conv_p = Kernel(
    "conv",
    conv_shapes,
    _portable,
    is_native=native_features,
    native_operands=(0, 1, 2, 4),
    attributes=["transposed", "mirrored", "groups"],
    on_cuda=conv_cuda.conv_call,
    rounded_operand=1,
)
# With the parameter `wide`, the result has the `accumulator` type, and otherwise x's.
kernel_grad_p = Kernel(
    "conv_kernel_grad",
    _grad_shapes,
    _grad_portable,
    is_native=native_features,
    native_operands=(0, 1, 2, 4),
    attributes=["groups"],
    on_cuda=conv_cuda.kernel_grad_call,
)


def conv_by_x(grad: Any, x: Any, kernel: Any, *rest: Any, transposed: bool, **params: Any) -> Any:
    """Returns the cotangent of `conv_p`'s features."""
    neighbours, inverse, poisoned = rest
    return conv_p(grad, kernel, inverse, neighbours, poisoned, transposed=not transposed, **params)


def conv_by_kernel(
    grad: Any, x: Any, kernel: Any, *rest: Any, transposed: bool, **params: Any
) -> Any:
    """Returns the cotangent of `conv_p`'s kernel."""
    neighbours, inverse, poisoned = rest
    params["wide"] = kernel.aval.dtype != x.dtype
    if transposed:
        return kernel_grad_p(grad, x, inverse, neighbours, poisoned, **params)
    return kernel_grad_p(x, grad, neighbours, inverse, poisoned, **params)


def _kernel_grad_by_x(
    kernel: Any, x: Any, grad: Any, *rest: Any, wide: bool = False, **params: Any
) -> Any:
    return conv_by_x(grad, x, kernel, *rest, transposed=False, **params)


def _kernel_grad_by_grad(
    kernel: Any, x: Any, grad: Any, *rest: Any, wide: bool = False, **params: Any
) -> Any:
    return conv_p(x, kernel, *rest, transposed=False, **params)


conv_p.define_linear(conv_by_x, conv_by_kernel)
kernel_grad_p.define_linear(_kernel_grad_by_x, _kernel_grad_by_grad)
