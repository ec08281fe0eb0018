"""A convolution or a row-wise product that has been checked and placed, and the ways to run it."""

import dataclasses
import functools
import math
from typing import Any, Generic, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike

from jaxsparse.extend import Layout, common_layout, unchecked_tensor
from jaxsparse.kernels.conv import conv_params
from jaxsparse.kernels.conv_norm import conv_affine, conv_coefficients, conv_moments
from jaxsparse.kernels.groups import grouped_conv
from jaxsparse.kernels.kernel_map import Window, invert_map, kernel_map
from jaxsparse.kernels.norm import Moments
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.kernels.remake import Recipe, with_remade_input
from jaxsparse.kernels.sort import Cells
from jaxsparse.tensor import Fault
from jaxsparse.tensor.arguments import as_float
from jaxsparse.tensor.base import T
from jaxsparse.tensor.layout import STATIC


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Windowed:
    """A target meets the sources in its window, or if `transposed`, those whose window has it."""

    source: Cells
    target: Cells
    window: Window = dataclasses.field(metadata=STATIC)
    transposed: bool = dataclasses.field(metadata=STATIC)
    mirrored: bool = dataclasses.field(metadata=STATIC)

    def operands(self, kernel: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the kernel [K, Cin, Cout], the map and its inverse, as `conv` takes them."""
        # A transposition asks for the map of the convolution that it undoes: XLA builds that once.
        fine, coarse = (self.target, self.source) if self.transposed else (self.source, self.target)
        forth = kernel_map(fine, coarse, self.window)
        if self.mirrored:
            return kernel[::-1] if self.transposed else kernel, forth, forth
        back = invert_map(forth, len(fine))
        return (kernel, back, forth) if self.transposed else (kernel, forth, back)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class RowWise:
    """Each live row meets itself."""

    mask: jax.Array
    mirrored = False

    def operands(self, kernel: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """See `Windowed.operands`."""
        itself = jnp.where(self.mask, jnp.arange(len(self.mask), dtype=jnp.int32), -1)[None]
        return kernel, itself, itself


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Factors:
    """What is multiplied. The features' type is the result's, and the kernel is rounded to it."""

    feats: jax.Array
    kernel: jax.Array
    pairs: Windowed | RowWise
    precision: PrecisionLike = dataclasses.field(metadata=STATIC)
    recipe: Recipe | None = None  # Of the features.

    def call(self, function: Any, fault: Fault, *operands: Any, **options: Any) -> Any:
        """Calls a function whose first arguments are those of `kernels.conv.conv`."""
        options.update(precision=self.precision, mirrored=self.pairs.mirrored)
        return function(*self._operands(fault), *operands, **options)

    def product(self, function: Any, fault: Fault, *operands: Any, **options: Any) -> Any:
        """`call`, for a function that returns the product, alone or followed by constants."""
        if self.recipe is None or self.kernel.shape[-2] != self.feats.shape[1]:
            return self.call(function, fault, *operands, **options)
        constant = jax.lax.stop_gradient(self).call(function, fault, *operands, **options)
        (first, *others), tree = jax.tree.flatten(constant)
        params = conv_params(self.precision, 1, self.pairs.mirrored)
        first = with_remade_input(first, self._operands(fault), self.recipe, params)
        return jax.tree.unflatten(tree, [first, *others])

    def _operands(self, fault: Fault) -> tuple[jax.Array, ...]:
        *window, cin, cout = self.kernel.shape
        kernel = self.kernel.reshape(math.prod(window), cin, cout)
        if kernel.dtype != accumulator(self.feats.dtype):
            kernel = kernel.astype(self.feats.dtype)
        return self.feats, *self.pairs.operands(kernel), fault.occurred


class Measured(NamedTuple):
    """The values that a product has computed for the batch norm after it, as constants."""

    moments: Moments | None = None
    coefficients: jax.Array | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Product(Generic[T]):
    """Factors, with the kind and the layout of the tensor that they make."""

    kind: type[T]
    layout: Layout
    factors: Factors

    @classmethod
    def of(
        cls,
        x: T,
        kernel: jax.Array,
        pairs: Windowed | RowWise,
        layout: Layout,
        precision: PrecisionLike,
    ) -> Self:
        """Returns the product of x and a kernel (*window, Cin, Cout), in their promoted type."""
        feats = as_float(x.feats.astype(jnp.result_type(x.feats, kernel)))
        return cls(type(x), layout, Factors(feats, kernel, pairs, precision))

    def with_factors(self, **changes: Any) -> Self:
        """Returns the same product with a `recipe`, or a `kernel` of its gradient's type."""
        return dataclasses.replace(self, factors=dataclasses.replace(self.factors, **changes))

    def run(self) -> T:
        """Returns the result."""
        return unchecked_tensor(_multiply(self.factors, self.layout.fault), self.layout)

    def with_moments(self) -> tuple[T, Measured]:
        """Returns the result of a product with one group, and its moments."""
        feats, moments = _multiply_with_moments(self.factors, self.layout.fault, self.layout.mask)
        return unchecked_tensor(feats, self.layout), Measured(moments)

    def with_coefficients(
        self, scale: jax.Array, bias: jax.Array, epsilon: float
    ) -> tuple[T, Measured]:
        """`with_moments`, and the coefficients of a batch norm that uses those moments alone."""
        feats, *measured = _multiply_with_coefficients(
            self.factors, self.layout.fault, self.layout.mask, scale, bias, epsilon
        )
        return unchecked_tensor(feats, self.layout), Measured(*measured)

    def with_affine(
        self, coefficients: jax.Array, center: jax.Array, residual: T | None, relu: bool
    ) -> T:
        """Returns the result of a product with one group, finished as by `conv_affine`."""
        layout, added = self.layout, None
        if residual is not None:
            layout, added = common_layout(layout, residual.layout, "+"), residual.feats
        feats = _multiply_with_affine(
            self.factors, layout.fault, layout.mask, coefficients, center, added, relu
        )
        return unchecked_tensor(feats, layout)


@jax.jit
def _multiply(factors: Factors, fault: Fault) -> jax.Array:
    return factors.product(grouped_conv, fault)


@jax.jit
def _multiply_with_moments(
    factors: Factors, fault: Fault, mask: jax.Array
) -> tuple[jax.Array, Moments]:
    return factors.product(conv_moments, fault, mask[:, None])


@functools.partial(jax.jit, static_argnums=5)
def _multiply_with_coefficients(
    factors: Factors,
    fault: Fault,
    mask: jax.Array,
    scale: jax.Array,
    bias: jax.Array,
    epsilon: float,
) -> tuple[jax.Array, Moments, jax.Array]:
    params = (p.astype(accumulator(factors.feats.dtype)) for p in (scale, bias))
    return factors.product(conv_coefficients, fault, mask[:, None], *params, epsilon=epsilon)


@functools.partial(jax.jit, static_argnums=6)
def _multiply_with_affine(
    factors: Factors,
    fault: Fault,
    mask: jax.Array,
    coefficients: jax.Array,
    center: jax.Array,
    residual: jax.Array | None,
    relu: bool,
) -> jax.Array:
    written = (mask | fault.occurred)[:, None]  # After a fault, padding is NaN too.
    return factors.call(conv_affine, fault, coefficients, center, written, residual, relu=relu)
