"""The three primitives of batch norm: `moments`, `affine`, and its transpose `sums`.

x is [N, C]. A mask is [N, 1], or [N, C], which the portable lowering handles. Statistics and
coefficients have x's `accumulator` type. A `center` is a constant that keeps sums from cancelling:
[C], or stats [2, C] whose mean is meant, since slicing it out for a handler would cost a kernel.

`affine` and `sums` may take a `gate`: constant coefficients, which narrow the mask to the entries
that they map to a positive number or NaN. So a ReLU costs no pass of its own in either direction.
The parameter `apart` of `affine` changes no value, only how XLA groups the work into kernels.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad
from jax.typing import ArrayLike

from jaxsparse.kernels.backends import Backend, current_backend
from jaxsparse.kernels.barrier import barrier
from jaxsparse.kernels.primitive import (
    CudaCall,
    Kernel,
    Shape,
    accumulator,
    native_features,
    no_tangent,
)

Moments = tuple[jax.Array, jax.Array]


def moments(x: jax.Array, mask: jax.Array, known: Moments | None = None) -> Moments:
    """Returns the int32 count ([1] or [C]), and [2, C]: mean and biased variance, or zeros.

    If their values are `known`, x is read only by the derivative.
    """
    if known is not None:
        return _known_moments(x, mask, known, current_backend())
    count, stats = moments_p(x, mask)
    return count, stats


def affine(
    x: jax.Array,
    coefficients: jax.Array,
    center: jax.Array,
    mask: jax.Array,
    relu: bool = False,
    backend: Backend | None = None,
) -> jax.Array:
    """Returns `(x - center) * coefficients[0] + coefficients[1]` under the mask, else 0."""
    gate = [jax.lax.stop_gradient(coefficients)] if relu else []
    return affine_p(x, coefficients, jax.lax.stop_gradient(center), mask, *gate, backend=backend)


def norm_coefficients(stats: jax.Array, params: jax.Array, epsilon: float) -> jax.Array:
    """Returns those with which `affine` normalises, about the mean. `params` is [scale, bias]."""
    gain, variance = in_both_rows(params, 0), in_both_rows(stats, 1)
    slope = gain * jax.lax.rsqrt(variance + epsilon)
    # Row 1 is center - mean: zero, but the way by which the mean gets its gradient.
    shift = jax.lax.stop_gradient(stats[0]) - stats[::-1]
    return slope * pair(1, shift) + pair(0, params)


def sums(grad: jax.Array, x: jax.Array, center: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns [2, C]: the sums of `grad * (x - center)` and of `grad` under the mask."""
    return sums_p(grad, x, jax.lax.stop_gradient(center), mask)


def moments_tangent(count: jax.Array, stats: jax.Array, sums: jax.Array) -> jax.Array:
    """Returns the tangent of `moments`' stats, given the `sums` of x's tangent about the mean."""
    offset = stats[0] - jax.lax.stop_gradient(stats[0])  # Zero, but second derivatives need it.
    averages = sums / jnp.maximum(count, 1)
    return averages[::-1] * pair(1, 2) - pair(0, 2 * offset) * averages


def pair(first: ArrayLike, second: ArrayLike) -> jax.Array:
    """Takes row 0 of the first and row 1 of the second, after broadcasting them.

    Coefficients stay [2, C] throughout, because slices and stacks each cost XLA a kernel.
    """
    return jnp.where(np.array([[True], [False]]), first, second)


def in_both_rows(rows: jax.Array, row: int) -> jax.Array:
    """Returns [2, C] with one row of `rows` [2, C] twice, without a slice; see `pair`."""
    return pair(rows, rows[::-1]) if row == 0 else pair(rows[::-1], rows)


def _centred(x: jax.Array, center: jax.Array) -> jax.Array:
    return x - (center if center.ndim == 1 else center[0])


def _gated(x: Any, center: Any, mask: Any, gate: Any = None) -> jax.Array:
    # A comparison has no sum to fuse with the product, so every back end decides alike.
    return mask if gate is None else mask & ~(_centred(x, center) * gate[0] <= -gate[1])


def _moments_is_native(x: Any, mask: Any) -> bool:
    return native_features(x) and mask.shape[1] == 1


def _sums_is_native(grad: Any, x: Any, center: Any, mask: Any, *_: Any) -> bool:
    return _moments_is_native(grad, mask)


def moments_shapes(x: Any, mask: Any) -> tuple[Shape, Shape]:
    """Returns the types of `moments`' results."""
    return Shape(mask.shape[1:], jnp.int32), Shape((2, x.shape[1]), accumulator(x.dtype))


def _moments_portable(x: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    count = mask.sum(axis=0, dtype=jnp.int32)
    x = x.astype(accumulator(x.dtype))

    def average(values: jax.Array) -> jax.Array:
        return jnp.where(mask, values, 0).sum(axis=0) / jnp.maximum(count, 1)

    center = average(x)
    error = average(x - center)
    return count, jnp.stack([center + error, average(jnp.square(x - center - error))])


def _sums_shapes(grad: Any, x: Any, center: Any, *_: Any) -> Shape:
    return Shape((2, x.shape[1]), center.dtype)


def _sums_portable(grad: jax.Array, x: jax.Array, center: jax.Array, *masks: Any) -> jax.Array:
    terms, mask = (grad * _centred(x, center), grad.astype(center.dtype)), _gated(x, center, *masks)
    return jnp.stack([jnp.where(mask, term, 0).sum(axis=0) for term in terms])


def _affine_shapes(x: Any, *_: Any, **__: Any) -> Shape:
    return Shape(x.shape, x.dtype)


def _affine_portable(
    x: jax.Array,
    coefficients: jax.Array,
    center: jax.Array,
    *masks: Any,
    apart: bool = False,
    backend: Backend | None = None,
) -> jax.Array:
    mask = _gated(x, center, *masks)
    slope, shift = coefficients[0], coefficients[1]
    if apart:  # As vectors, XLA computes them in one kernel with the gradients of scale and bias.
        held = barrier(coefficients, backend)  # For a CPU, and the next one for a GPU.
        slope, shift = jax.lax.optimization_barrier((held[0], held[1]))
    return jnp.where(mask, _centred(x, center) * slope + shift, 0).astype(x.dtype)


def _parts(x: jax.Array, words: int) -> Shape:
    """Returns scratch space for the states of enough parts of the rows to fill a GPU."""
    return Shape((x.shape[1], min(x.size // 2**14 + 1, 1024), words), jnp.int32)


def _moments_on_cuda(x: jax.Array, mask: jax.Array, **_: Any) -> CudaCall | None:
    return CudaCall("moments", (x, mask), [_parts(x, 4)]) if x.shape[1] else None


def _sums_on_cuda(*operands: jax.Array, **_: Any) -> CudaCall:
    return CudaCall("sums", operands, [_parts(operands[0], 2)])


moments_p = Kernel(
    "moments",
    moments_shapes,
    _moments_portable,
    is_native=_moments_is_native,
    on_cuda=_moments_on_cuda,
    multiple_results=True,
)
sums_p = Kernel(
    "sums", _sums_shapes, _sums_portable, is_native=_sums_is_native, on_cuda=_sums_on_cuda
)
affine_p = Kernel("affine", _affine_shapes, _affine_portable, is_native=None, composed=True)


def _moments_jvp(primals: Any, tangents: Any, *, backend: Backend) -> Any:
    x, mask = primals
    count, stats = moments_p(x, mask, backend=backend)
    dot = _stats_along_x(tangents[0], x, mask, (count, stats), backend)
    return (count, stats), (no_tangent(count), dot)


@jax.custom_jvp
def with_value(x: jax.Array, known: jax.Array) -> jax.Array:
    """Returns x without computing it, given its `known` value. The derivative is x's."""
    return known


@with_value.defjvp
def _with_value_jvp(primals: Any, tangents: Any) -> Any:
    return with_value(*primals), tangents[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _known_moments(x: jax.Array, mask: jax.Array, known: Moments, backend: Backend) -> Moments:
    return known


@_known_moments.defjvp
def _known_moments_jvp(backend: Backend, primals: Any, tangents: Any) -> Any:
    x, mask, known = primals
    known = _known_moments(x, mask, known, backend)
    dot = _stats_along_x(tangents[0], x, mask, known, backend)
    return known, (ad.instantiate_zeros(no_tangent(known[0])), dot)


def _stats_along_x(dot: Any, x: Any, mask: Any, known: Moments, backend: Backend) -> jax.Array:
    count, stats = known
    sums = sums_p(dot, x, jax.lax.stop_gradient(stats[0]), mask, backend=backend)
    return moments_tangent(count, stats, sums)


def _slope_only(coefficients: jax.Array) -> jax.Array:
    # XLA cancels this stack against `affine`'s slices, where it would give a `pair` a kernel.
    return jnp.stack([coefficients[0], jnp.zeros_like(coefficients[0])])


def _scale(x: Any, coefficients: Any, center: Any, mask: Any, *, backend: Backend, **_: Any) -> Any:
    """Returns the part of `affine` that is linear in x. It is its own transpose."""
    return affine_p(x, _slope_only(coefficients), jnp.zeros_like(center), mask, backend=backend)


def _affine_along_x(
    dot: Any, x: Any, coefficients: Any, center: Any, *masks: Any, backend: Backend, **_: Any
) -> Any:
    return _scale(dot, coefficients, center, _gated(x, center, *masks), backend=backend)


def _sums_along_x(dot: Any, grad: Any, x: Any, center: Any, *masks: Any, backend: Backend) -> Any:
    mask = _gated(x, center, *masks)
    return _slope_only(sums_p(grad, dot, jnp.zeros_like(center), mask, backend=backend))


ad.primitive_jvps[moments_p.primitive] = _moments_jvp
affine_p.define_tangents(
    _affine_along_x,
    lambda dot, x, _, *rest, **params: affine_p(x, dot, *rest, **params),
)
affine_p.define_transposes(
    lambda grad, x, *rest, **params: _scale(grad, *rest, **params),
    lambda grad, x, _, *rest, backend, **__: sums_p(grad, x, *rest, backend=backend),
)
sums_p.define_tangents(lambda dot, _, *rest, **params: sums_p(dot, *rest, **params), _sums_along_x)
sums_p.define_transposes(
    lambda coefficients, _, x, *rest, **params: affine_p(
        x, coefficients, *rest, apart=True, **params
    ),
    lambda coefficients, grad, _, *rest, **params: _scale(grad, coefficients, *rest, **params),
)
