"""Faults: errors that only values reveal, carried through compiled code to the host."""

import dataclasses
import enum
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import CapacityError, SparseError
from jaxsparse.kernels.primitive import in_own_row


class Cause(enum.IntFlag):
    """In rising order of gravity: a later cause can bring about an earlier one."""

    MISMATCH = enum.auto()
    OVERFLOW = enum.auto()
    DUPLICATE = enum.auto()
    OUT_OF_RANGE = enum.auto()
    NOT_FINITE = enum.auto()
    BATCH_INDEX = enum.auto()


_MESSAGES = {
    Cause.BATCH_INDEX: "a batch index is out of range: it must be below batch_size, or -1 for "
    "padding.",
    Cause.NOT_FINITE: "a position is not finite. Drop such points (PointCloud.finite), or give "
    "them batch index -1.",
    Cause.OUT_OF_RANGE: "a coordinate is out of range: cells must lie within 2^30 of zero, and "
    "SPVCNN's samples must span fewer than 2^24. js.data.collate moves clouds near the origin.",
    Cause.DUPLICATE: "duplicate coordinates: two rows of one sample are the same voxel. Merge them "
    "with js.voxelize or js.data.quantize.",
    Cause.MISMATCH: "the tensors have different voxels or points: +, * and cat need the same one "
    "in each row. Put one on the other's voxels with onto=.",
}

_CAUSES, _NEEDED, _STRIDE, _SIZE = 0, 1, 2, 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fault:
    """What has gone wrong on the way to a tensor, if anything. `Fault()` is "nothing".

    `a | b` has the causes of both, and the larger of their overflows. `js.check` raises them.

    Attributes:
      state: int32 [6]: the causes as bits, then an overflow's rows needed and its stride.
    """

    state: Any = dataclasses.field(default_factory=lambda: np.zeros(_SIZE, np.int32))

    @classmethod
    def when(cls, conditions: Mapping[Cause, jax.Array]) -> "Fault":
        """Returns the fault that has each cause whose condition holds anywhere."""
        causes = sum(jnp.where(found.any(), int(cause), 0) for cause, found in conditions.items())
        return cls(jnp.zeros(_SIZE, jnp.int32).at[_CAUSES].set(jnp.int32(causes)))

    @classmethod
    def overflow(cls, needed: jax.Array, capacity: int, stride: tuple[int, ...]) -> "Fault":
        """Returns a fault if `needed` is over `capacity`."""
        state = np.zeros(_SIZE, np.int32)
        state[_CAUSES] = Cause.OVERFLOW
        state[_STRIDE : _STRIDE + len(stride)] = stride
        return cls(jnp.where(needed > capacity, jnp.asarray(state).at[_NEEDED].set(needed), 0))

    @property
    def occurred(self) -> jax.Array:
        """A boolean scalar."""
        return (self.state[..., _CAUSES] != 0).any()

    def __or__(self, other: "Fault") -> "Fault":
        if not isinstance(other, Fault):
            return NotImplemented
        return self if self.state is other.state else Fault(_either(self.state, other.state))

    def fold(self) -> "Fault":
        """Returns a stack of faults (from `vmap`, `scan` or several devices) as one."""
        return Fault(_fold(self.state))

    def reduce(self, axis_name: Hashable) -> "Fault":
        """Returns the faults of all devices along a mapped axis as one, the same on each."""
        return Fault(jax.lax.psum(in_own_row(self.state, axis_name), axis_name)).fold()

    def raise_if_known(self) -> "Fault":
        """Raises now if the value is at hand; inside a trace, returns the fault to be carried."""
        if not isinstance(self.state, jax.core.Tracer):
            check(self)
        return self


@jax.jit
def _either(a: jax.Array, b: jax.Array) -> jax.Array:
    overflow = jnp.where(b[..., _NEEDED, None] > a[..., _NEEDED, None], b, a)
    return jnp.where(np.arange(_SIZE) == _CAUSES, a | b, overflow)


@jax.jit
def _fold(states: jax.Array) -> jax.Array:
    states = states.reshape(-1, _SIZE)
    causes = jnp.bitwise_or.reduce(states[:, _CAUSES])
    return states[jnp.argmax(states[:, _NEEDED])].at[_CAUSES].set(causes)


def check(tree: Any) -> None:
    """Raises on the host if any tensor or `Fault` in a pytree has recorded a fault.

    The leaves may be stacked or sharded. With several processes, each sees its own devices'
    faults; `Fault.reduce` shares them first.

    Raises:
      CapacityError: if there were too few rows, and nothing else was wrong with the input.
      SparseError: for every other fault.
    """
    leaves = jax.tree.leaves(tree, is_leaf=lambda leaf: isinstance(leaf, Fault))
    faults = [Fault(), *(leaf for leaf in leaves if isinstance(leaf, Fault))]
    states = np.concatenate([part for fault in faults for part in _on_host(fault.state)])
    causes = Cause(int(np.bitwise_or.reduce(states[:, _CAUSES])))
    # An overflow leaves voxels out, so a mismatch may be no more than its consequence.
    if Cause.OVERFLOW in causes and not causes & ~(Cause.OVERFLOW | Cause.MISMATCH):
        worst = states[states[:, _NEEDED].argmax()].tolist()
        raise CapacityError(tuple(s for s in worst[_STRIDE:] if s), worst[_NEEDED])
    if causes:
        raise SparseError(" Also, ".join(_MESSAGES[cause] for cause in causes & ~Cause.OVERFLOW))


def _on_host(state: Any) -> list[np.ndarray]:
    if isinstance(state, jax.core.Tracer):
        raise SparseError(
            "js.check runs on the host. Return the tensor or its .fault from the traced function, "
            "and check that."
        )
    parts = [s.data for s in state.addressable_shards] if isinstance(state, jax.Array) else [state]
    return [np.asarray(part).reshape(-1, _SIZE) for part in parts]
