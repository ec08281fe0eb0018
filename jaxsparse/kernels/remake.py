"""A kernel gradient that computes the convolution's input again, so that it need not be kept.

The input of most layers is a cheap function, such as batch norm and ReLU, of arrays that the
backward pass keeps anyway. A CPU repeats that function in about the time that fresh pages for its
result would take. On a GPU it would be one more pass over memory, so there the input is kept.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxsparse.kernels.backends import any_backend, current_backend
from jaxsparse.kernels.barrier import never
from jaxsparse.kernels.conv import conv_by_kernel, conv_by_x, conv_p, conv_shapes
from jaxsparse.kernels.norm import with_value
from jaxsparse.kernels.primitive import Kernel

Recipe = jax.tree_util.Partial  # Called with no argument, it gives the values of some features.


def with_remade_input(
    known: jax.Array, operands: tuple[jax.Array, ...], recipe: Recipe, params: dict[str, Any]
) -> jax.Array:
    """Returns `known`, the value of `conv_p(*operands, **params)`, with that one's derivatives.

    The recipe gives the live rows of the first operand.
    """
    static = *params.items(), ("backend", current_backend())
    return _known(static, known, operands, jax.lax.stop_gradient(recipe))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _known(static: Any, known: jax.Array, operands: Any, recipe: Recipe) -> jax.Array:
    return known


@functools.partial(_known.defjvp, symbolic_zeros=True)
def _known_jvp(static: Any, primals: Any, tangents: Any) -> Any:
    _, operands, recipe = primals
    out, (leaves, tree) = _known(static, *primals), jax.tree.flatten(recipe)
    dots = [ad.Zero(dot.aval) if isinstance(dot, SymbolicZero) else dot for dot in tangents[1]]
    dot = remaking_p.tangent(out, (*operands, *leaves), dots, tree=tree, **dict(static))
    return out, ad.instantiate_zeros(dot)


def _by_kernel(grad: Any, x: Any, *operands: Any, tree: Any, **params: Any) -> jax.Array:
    def remade(x: jax.Array, grad: jax.Array, leaves: Any) -> jax.Array:
        # Unless its operands depend on the gradient, XLA merges this with the forward pass's.
        no = never(grad)
        late = [jnp.where(no, 0, a) if _is_features(a, len(x)) else a for a in leaves]
        return jax.tree.unflatten(tree, late)().astype(x.dtype)

    constants = jax.lax.stop_gradient((x, grad, operands[4:]))
    with any_backend(params["backend"]):
        value = jax.lax.platform_dependent(*constants, cpu=remade, default=lambda x, *_: x)
    return conv_by_kernel(grad, with_value(x, value), *operands[:4], **params)


def _is_features(array: jax.Array, rows: int) -> bool:
    return array.ndim == 2 and len(array) == rows and jnp.issubdtype(array.dtype, jnp.floating)


remaking_p = Kernel(
    "remaking_conv",
    conv_shapes,
    lambda *operands, tree, **params: conv_p(*operands[:5], **params),
    is_native=None,
    composed=True,
)
remaking_p.define_tangents(
    lambda dot, _, *rest, tree, **params: conv_p(dot, *rest[:4], **params),
    lambda dot, x, _, *rest, **params: remaking_p(x, dot, *rest, **params),
)
remaking_p.define_transposes(
    lambda grad, *operands, tree, **params: conv_by_x(grad, *operands[:5], **params), _by_kernel
)
