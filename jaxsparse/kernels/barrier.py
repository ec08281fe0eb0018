"""Values that XLA's CPU compiler cannot see through. It drops `lax.optimization_barrier`.

Without a barrier, XLA computes a cheap array again in each loop that reads it. For batch norm and
residuals that gives loops of hundreds of operations on up to eight arrays, which are slow to
compile and to run.
"""

import jax

from jaxsparse.kernels.backends import Backend
from jaxsparse.kernels.primitive import Kernel, Shape


def barrier(x: jax.Array, backend: Backend | None = None) -> jax.Array:
    """Returns x, which a CPU then holds in memory. So it does with x's gradient."""
    return barrier_p(x, backend=backend)


def never(x: jax.Array) -> jax.Array:
    """Returns False. Whatever reads that has to wait until x [N, C] is there."""
    return never_p(jax.lax.stop_gradient(x))


def _never(x: jax.Array) -> jax.Array:
    probe = x[:1, :1].sum()
    return (probe > 1) & (probe < 0)


never_p = Kernel("never", lambda _: Shape((), bool), _never)
barrier_p = Kernel(
    "barrier",
    lambda x: Shape(x.shape, x.dtype),
    lambda x: x,
    in_place=True,
)
barrier_p.define_linear(lambda grad, _, **params: barrier_p(grad, **params))
