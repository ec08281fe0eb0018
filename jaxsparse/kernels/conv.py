"""Convolution over a kernel map. It and its two gradients are each other's transposes.

Both primitives take a map and its inverse, and transposing swaps the two. They also take a flag
that turns the result to NaN, which saves a pass over the features to mark a fault.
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
) -> jax.Array:
    """Returns `out[u] = sum over d of x[neighbours[d, u]] @ kernel[d]`.

    Args:
      x: [N, Cin].
      kernel: [K, Cin, Cout], of x's type.
      neighbours: [K, M], rows of x or -1. No row repeats within an offset.
      inverse: [K, N], the inverse of `neighbours`.
      poisoned: a boolean scalar.
      precision: as in `jnp.dot`, for the portable lowering and tensor cores.
    """
    if precision is None:
        precision = jax.config.values["jax_default_matmul_precision"]
    return conv_p(x, kernel, neighbours, inverse, poisoned, transposed=False, precision=precision)


def _shapes(x: Any, kernel: Any, neighbours: Any, *_: Any, transposed: bool, **__: Any) -> Shape:
    return Shape((neighbours.shape[1], kernel.shape[1 if transposed else 2]), x.dtype)


def _portable(
    x: jax.Array,
    kernel: jax.Array,
    neighbours: jax.Array,
    inverse: jax.Array,
    poisoned: jax.Array,
    *,
    transposed: bool,
    precision: PrecisionLike,
) -> jax.Array:
    wide = accumulator(x.dtype)
    kernel = kernel.mT if transposed else kernel

    def add_offset(out: jax.Array, offset: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        rows, weights = offset
        term = jnp.dot(
            take_rows(x, rows), weights, precision=precision, preferred_element_type=wide
        )
        return out + jnp.where(in_range(rows, len(x))[:, None], term, 0), None

    zeros, _ = vary_together(jnp.zeros((neighbours.shape[1], kernel.shape[2]), wide), x)
    out, _ = jax.lax.scan(add_offset, zeros, (neighbours, kernel))
    return jnp.where(poisoned, jnp.nan, out).astype(x.dtype)


def _grad_shapes(x: Any, grad: Any, neighbours: Any, *_: Any, **__: Any) -> Shape:
    return Shape((neighbours.shape[0], x.shape[1], grad.shape[1]), x.dtype)


def _grad_portable(
    x: jax.Array,
    grad: jax.Array,
    neighbours: jax.Array,
    inverse: jax.Array,
    poisoned: jax.Array,
    *,
    precision: PrecisionLike,
) -> jax.Array:
    def offset(rows: jax.Array) -> jax.Array:
        met = jnp.where(in_range(rows, len(x))[:, None], grad, 0)
        wide = accumulator(x.dtype)
        return jnp.dot(take_rows(x, rows).T, met, precision=precision, preferred_element_type=wide)

    return jnp.where(poisoned, jnp.nan, jax.lax.map(offset, neighbours)).astype(x.dtype)


conv_p = Kernel(
    "conv",
    _shapes,
    _portable,
    is_native=native_features,
    native_operands=(0, 1, 2, 4),
    attributes=["transposed"],
    on_cuda=conv_cuda.conv_call,
)
kernel_grad_p = Kernel(
    "conv_kernel_grad",
    _grad_shapes,
    _grad_portable,
    is_native=native_features,
    native_operands=(0, 1, 2, 4),
    on_cuda=conv_cuda.kernel_grad_call,
)


def _conv_by_x(grad: Any, x: Any, kernel: Any, *rest: Any, transposed: bool, **params: Any) -> Any:
    neighbours, inverse, poisoned = rest
    return conv_p(grad, kernel, inverse, neighbours, poisoned, transposed=not transposed, **params)


def _conv_by_kernel(grad: Any, x: Any, _: Any, *rest: Any, transposed: bool, **params: Any) -> Any:
    neighbours, inverse, poisoned = rest
    if transposed:
        return kernel_grad_p(grad, x, inverse, neighbours, poisoned, **params)
    return kernel_grad_p(x, grad, neighbours, inverse, poisoned, **params)


def _kernel_grad_by_x(kernel: Any, x: Any, grad: Any, *rest: Any, **params: Any) -> Any:
    return _conv_by_x(grad, x, kernel, *rest, transposed=False, **params)


def _kernel_grad_by_grad(kernel: Any, x: Any, grad: Any, *rest: Any, **params: Any) -> Any:
    return conv_p(x, kernel, *rest, transposed=False, **params)


conv_p.define_linear(_conv_by_x, _conv_by_kernel)
kernel_grad_p.define_linear(_kernel_grad_by_x, _kernel_grad_by_grad)
