"""Faults: errors that only values reveal, carried through compiled code to the host."""

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import CapacityError, SparseError
from jaxsparse.kernels.barrier import barrier
from jaxsparse.kernels.primitive import in_own_row
from jaxsparse.tensor.printing import describe


class Cause(enum.IntFlag):
    """Why a fault occurred, in rising order of gravity: a later cause can lead to earlier ones."""

    MISMATCH = enum.auto()
    OVERFLOW = enum.auto()
    OUTSIDE = enum.auto()
    DUPLICATE = enum.auto()
    OUT_OF_RANGE = enum.auto()
    NOT_FINITE = enum.auto()
    BATCH_INDEX = enum.auto()


HOW_TO_ALIGN = (
    "Give onto=other to the operation that makes one of them, or add different voxel sets with "
    "js.union."
)
_MESSAGES = {
    Cause.BATCH_INDEX: "a batch index is out of range: it must be below batch_size, or -1 for "
    "padding. In coords it is the first column: (batch, x, y, z).",
    Cause.NOT_FINITE: "a position is not finite. Drop such points (PointCloud.finite), or give "
    "them batch index -1.",
    Cause.OUT_OF_RANGE: "a coordinate is out of range: cells must lie within 2^30 of zero, and "
    "SPVCNN's samples must span fewer than 2^24. js.data.collate moves clouds near the origin.",
    Cause.DUPLICATE: "duplicate coordinates: two rows of one sample are the same voxel. Merge them "
    "with js.voxelize or js.data.quantize.",
    Cause.OUTSIDE: "a voxel lies outside the shape that it has to fit, such as VoxelBackbone's, "
    "whose axes are z, y and x and start at 0. Reorder and shift the axes with js.move_axes, and "
    "drop the voxels that are still outside with js.prune.",
    Cause.MISMATCH: "the tensors have different voxels or points: +, * and cat need the same one "
    f"in each row. {HOW_TO_ALIGN}",
}

_CAUSES, _NEEDED, _STRIDE, _SIZE = 0, 1, 2, 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fault:
    """What has gone wrong on the way to a tensor, if anything. `Fault()` is "nothing".

    `a | b` has the causes of both, and the larger of their overflows. `js.check` raises them.
    On the host, a fault is true if it has `occurred`.
    """

    # int32 [6]: the causes as bits, then an overflow's rows needed and its stride.
    _state: Any = dataclasses.field(default_factory=lambda: np.zeros(_SIZE, np.int32))

    @property
    def occurred(self) -> jax.Array:
        """Whether anything has gone wrong: a boolean scalar, even for a stack of faults."""
        return (self._state[..., _CAUSES] != 0).any()

    def reduce(self, axis_name: Hashable) -> "Fault":
        """Returns the faults of all devices along a mapped axis as one, the same on each."""
        return Fault(_fold(jax.lax.psum(in_own_row(self._state, axis_name), axis_name)))

    def __or__(self, other: "Fault") -> "Fault":
        if not isinstance(other, Fault):
            return NotImplemented
        return self if self._state is other._state else Fault(_either(self._state, other._state))

    def __bool__(self) -> bool:
        return bool(self.occurred)

    def __repr__(self) -> str:
        return f"Fault({_summary(self) or 'none'})"


def fault_when(conditions: Mapping[Cause, jax.Array]) -> Fault:
    """Returns the fault that has each cause whose condition holds anywhere.

    Examples:
      >>> fault = js.extend.fault_when({js.extend.Cause.OUTSIDE: jnp.array([False, True])})
      >>> bool(fault.occurred)
      True
    """
    causes = sum(jnp.where(found.any(), int(cause), 0) for cause, found in conditions.items())
    return Fault(jnp.zeros(_SIZE, jnp.int32).at[_CAUSES].set(jnp.int32(causes)))


def overflow_fault(needed: jax.Array, capacity: int, stride: tuple[int, ...]) -> Fault:
    """Returns a fault if `needed` is over `capacity`."""
    state = np.zeros(_SIZE, np.int32)
    state[_CAUSES] = Cause.OVERFLOW
    state[_STRIDE : _STRIDE + len(stride)] = stride
    return Fault(jnp.where(needed > capacity, jnp.asarray(state).at[_NEEDED].set(needed), 0))


def raise_if_known(fault: Fault, details: Callable[[], str] | None = None) -> Fault:
    """Raises now if the value is at hand; inside a trace, returns the fault to be carried.

    `details` finds the offending values, for the end of the message.

    Examples:
      >>> fault = js.extend.fault_when({js.extend.Cause.OUTSIDE: jnp.array(True)})
      >>> bool(jax.jit(js.extend.raise_if_known)(fault).occurred)  # Without jit, it raises.
      True
    """
    if isinstance(fault._state, jax.core.Tracer):
        return fault
    try:
        raise_faults(fault)
    except SparseError as error:
        if details is None:
            raise
        raise SparseError(f"{error} {details()}".rstrip()) from None
    return fault


def require_whole(fault: Fault) -> None:
    """Raises if `shard_map` has cut or joined a tensor's own axes, which shows in its fault."""
    if fault._state.shape[-1] > _SIZE:
        raise SparseError(
            "this tensor is several devices' results run together, so their samples have merged. "
            "Return js.expand_shard(y) from jax.shard_map."
        )
    if fault._state.shape[-1] < _SIZE:
        raise SparseError(
            "this tensor was split over devices without a shard axis. Collate with shards= the "
            "number of devices, and call js.squeeze_shard inside jax.shard_map."
        )


def fault_note(fault: Any) -> str:
    """Returns the end of a tensor's `repr`: its fault, if one is known to have occurred."""
    known = isinstance(fault, Fault) and _is_readable(fault._state)
    return f", fault={fault}" if known and _summary(fault) else ""


def _summary(fault: Fault) -> str:
    if not _is_readable(fault._state):
        return "traced" if isinstance(fault._state, jax.core.Tracer) else describe(fault._state)
    causes, stride, needed = _findings([fault])
    overflow = f"overflow: {needed} rows needed" + (f" at stride {stride}" if stride else "")
    names = {cause: name.lower().replace("_", " ") for name, cause in Cause.__members__.items()}
    return ", ".join(overflow if cause is Cause.OVERFLOW else names[cause] for cause in causes)


def _is_readable(state: Any) -> bool:
    """Says whether a leaf has values to read. `jax.tree.map` can leave anything in its place."""
    if isinstance(state, jax.core.Tracer) or (isinstance(state, jax.Array) and state.is_deleted()):
        return False
    is_array = isinstance(state, np.ndarray | jax.Array)
    return is_array and state.dtype == np.int32 and state.shape[-1:] == (_SIZE,)


@jax.jit
def _either(a: jax.Array, b: jax.Array) -> jax.Array:
    overflow = jnp.where(b[..., _NEEDED, None] > a[..., _NEEDED, None], b, a)
    # Or XLA would put the whole chain of faults into each loop that reads the last.
    return barrier(jnp.where(np.arange(_SIZE) == _CAUSES, a | b, overflow))


@jax.jit
def _fold(states: jax.Array) -> jax.Array:
    states = states.reshape(-1, _SIZE)
    causes = jnp.bitwise_or.reduce(states[:, _CAUSES])
    return states[jnp.argmax(states[:, _NEEDED])].at[_CAUSES].set(causes)


def raise_faults(tree: Any) -> None:
    """Raises on the host for the faults in a pytree, as `js.check` describes."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda leaf: isinstance(leaf, Fault))
    causes, stride, needed = _findings([leaf for leaf in leaves if isinstance(leaf, Fault)])
    # An overflow leaves voxels out, so a mismatch may be no more than its consequence.
    if Cause.OVERFLOW in causes and not causes & ~(Cause.OVERFLOW | Cause.MISMATCH):
        raise CapacityError(stride, needed)
    if causes:
        raise SparseError(" Also, ".join(_MESSAGES[cause] for cause in causes & ~Cause.OVERFLOW))


def _findings(faults: list[Fault]) -> tuple[Cause, tuple[int, ...], int]:
    """Returns all the causes, then the stride and the rows needed of the largest overflow."""
    states = np.concatenate([part for f in (Fault(), *faults) for part in _on_host(f._state)])
    worst = states[states[:, _NEEDED].argmax()].tolist()
    causes = Cause(int(np.bitwise_or.reduce(states[:, _CAUSES])) & sum(Cause))
    return causes, tuple(s for s in worst[_STRIDE:] if s), worst[_NEEDED]


def _on_host(state: Any) -> list[np.ndarray]:
    if isinstance(state, jax.core.Tracer):
        raise SparseError(
            "js.check runs on the host. Return the tensor or its .fault from the traced function, "
            "and check that."
        )
    parts = [s.data for s in state.addressable_shards] if isinstance(state, jax.Array) else [state]
    return [np.asarray(part).reshape(-1, _SIZE) for part in parts]
