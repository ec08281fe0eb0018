"""The choice between the native kernels and their portable `jax.numpy` twins."""

import dataclasses
import os
from contextlib import AbstractContextManager
from typing import Literal

import jax

from jaxsparse.errors import SparseError


@dataclasses.dataclass(frozen=True)
class Backend:
    """What a primitive may be lowered to. The name is for people, and decides nothing.

    Attributes:
      native: whether handlers are called at all.
      tensor_cores: whether a GPU's products take them: where they can, never, or else raise.
      trial: says that this is the self-test, which calls handlers that have not passed it yet.
    """

    name: str
    native: bool = True
    tensor_cores: Literal["preferred", "never", "required"] = "preferred"
    trial: bool = False

    def __repr__(self) -> str:
        return self.name


BACKENDS = {
    "native": Backend("native"),
    "tensor_cores": Backend("tensor_cores", tensor_cores="required"),
    "portable": Backend("portable", native=False),
}
TRIAL_TENSOR_CORES = Backend("trial of tensor cores", trial=True)
TRIAL_MULTIPLY_ADDS = Backend("trial of multiply-adds", tensor_cores="never", trial=True)

# Part of the key of JAX's caches, so a function that is already compiled follows a change.
_chosen = jax.make_user_context(default_value=None)


def backend(name: str) -> AbstractContextManager[None]:
    """Returns a context in which operations use the `"native"` or the `"portable"` kernels.

    `"tensor_cores"` is `"native"` that raises where a GPU's tensor cores cannot be used.

    Outside any such context, `JAXSPARSE_BACKEND` chooses; set it before the first operation. The
    default is `"native"`. Types and platforms that have no native kernel run the portable one.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> with js.backend("portable"):
      ...     js.conv(x, np.ones((3, 1, 1))).feats.tolist()
      [[11.0], [11.0], [100.0]]
    """
    return _chosen(_checked(name, "the back end"))


def any_backend(chosen: Backend) -> AbstractContextManager[None]:
    """`backend`, which also takes the self-test's back ends."""
    return _chosen(chosen)


def current_backend() -> Backend:
    """Returns the back end in force."""
    default = os.environ.get("JAXSPARSE_BACKEND") or "native"
    return _chosen.value or _checked(default, "JAXSPARSE_BACKEND")


def _checked(name: str, what: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise SparseError(f"{what} must be 'native', 'tensor_cores' or 'portable', not {name!r}")
    return BACKENDS[name]
