"""Rewriting a function into operations that jax2onnx converts and onnxruntime runs.

The result is one flat jaxpr, with no primitive of ours. It also does what XLA would have done:
equal calls, such as each layer's request for a kernel map, are merged, and unused ones dropped.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, primitives

from jaxsparse.errors import SparseError
from jaxsparse.kernels.indexing import in_range, put_rows, take_rows
from jaxsparse.kernels.kernel_map import invert_map_p
from jaxsparse.kernels.pick import pick_p
from jaxsparse.kernels.primitive import PORTABLE

# The primitives that only wrap a jaxpr, when no derivative is taken, and the parameter that has it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_SMALL = 64  # Constants of up to this many entries are compared by value.


def rewritten(function: Callable[..., Any], types: Sequence[Any]) -> ClosedJaxpr:
    """Returns a jaxpr with the leaves of `function`'s result, for arguments of these types."""
    jaxpr = jax.make_jaxpr(function)(*types)
    for _ in range(2):  # What is unused across calls shows only when they have been inlined.
        jaxpr = jax.make_jaxpr(functools.partial(_Rewriter().run, jaxpr))(*types)
    return jaxpr


class _Rewriter:
    """Evaluates jaxprs within one trace, and remembers each equation's results."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Any, list[Any]]] = {}

    def run(self, closed: ClosedJaxpr | Jaxpr, *arguments: Any) -> list[Any]:
        jaxpr = closed.jaxpr if isinstance(closed, ClosedJaxpr) else closed
        given = *getattr(closed, "consts", ()), *arguments
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

        for eqn in _needed(jaxpr):
            operands = read(eqn.invars)
            key = eqn.primitive, tuple(eqn.params.items()), tuple(map(_identity, operands))
            if key not in self._known:  # The operands are kept, so that no id is used again.
                self._known[key] = operands, jax.tree.leaves(self._apply(eqn, operands))
            values.update(zip(eqn.outvars, self._known[key][1], strict=True))
        return read(jaxpr.outvars)

    def _apply(self, eqn: JaxprEqn, operands: list[Any]) -> Any:
        primitive, params = eqn.primitive, eqn.params
        if primitive.name in _CALLS:
            return self.run(params[_CALLS[primitive.name]], *operands)
        if primitive in PORTABLE:
            params = {name: value for name, value in params.items() if name != "backend"}
            twin = functools.partial(_TWINS.get(primitive, PORTABLE[primitive]), **params)
            return self.run(jax.make_jaxpr(twin)(*operands), *operands)
        if primitive in _RULES:
            return _RULES[primitive](*operands, **params)
        return primitive.bind(*operands, **params)


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    wanted, eqns = set(map(id, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, eqn.outvars)):
            wanted.update(map(id, eqn.invars))
            eqns.append(eqn)
    return eqns[::-1]


def _identity(value: Any) -> Hashable:
    if isinstance(value, jax.core.Tracer) or np.size(value) > _SMALL:
        return id(value)
    return jax.typeof(value), np.asarray(value).tobytes()


def _scan(*operands: Any, jaxpr: ClosedJaxpr, **params: Any) -> list[jax.Array]:
    """jax2onnx forces a stacked result's length on what is computed from it, up to a reshape."""
    body = jax.make_jaxpr(functools.partial(_Rewriter().run, jaxpr))(*jaxpr.in_avals)
    results = primitives.scan_p.bind(*operands, jaxpr=body, **params)
    return [x.reshape(1, *x.shape).reshape(x.shape) for x in results]


def _sort(*operands: Any, **params: Any) -> list[jax.Array]:
    """onnxruntime sorts no unsigned integers. Adding 2^31 turns their order into the signed one."""

    def shifted(x: jax.Array, dtype: Any) -> jax.Array:
        return (x.astype(jnp.int32) ^ np.int32(-(2**31))).astype(dtype)

    signed = [shifted(x, jnp.int32) if x.dtype == jnp.uint32 else x for x in operands]
    pairs = zip(primitives.sort_p.bind(*signed, **params), operands, strict=True)
    return [shifted(y, x.dtype) if x.dtype == jnp.uint32 else y for y, x in pairs]


def _shift_left(x: Any, bits: Any) -> jax.Array:
    """ONNX shifts only unsigned integers."""
    dtype = jax.typeof(x).dtype
    unsigned = [jnp.asarray(a).astype(f"uint{8 * dtype.itemsize}") for a in (x, bits)]
    return jax.lax.shift_left(*unsigned).astype(dtype)


def _select(which: Any, *cases: Any) -> jax.Array:
    """onnxruntime does not select among booleans."""
    if all(jax.typeof(x).dtype == bool for x in (which, *cases)):
        return (jnp.logical_not(which) & cases[0]) | (jnp.asarray(which) & cases[-1])
    return jax.lax.select_n(which, *cases)


def _gather(rows: Any, index: Any, **params: Any) -> jax.Array:
    if params["dimension_numbers"].operand_batching_dims:
        raise SparseError(
            "the model has a batched gather, as from take_along_axis or indexing under vmap, which "
            "jax2onnx can convert to wrong values. Index a flattened array in its place."
        )
    return primitives.gather_p.bind(rows, index, **params)


def _pick(rows: jax.Array, winners: jax.Array, index: jax.Array) -> jax.Array:
    """The portable one is a batched gather."""
    flat = winners * rows.shape[1] + np.arange(rows.shape[1], dtype=np.int32)
    return take_rows(rows.ravel(), jnp.where(in_range(winners, len(rows)), flat, -1))


def _invert_map(neighbours: jax.Array, *, sources: int) -> jax.Array:
    """The portable one is a batched scatter, which jax2onnx refuses."""
    offset, target = (jax.lax.broadcasted_iota(jnp.int32, neighbours.shape, i) for i in (0, 1))
    flat = jnp.where(in_range(neighbours, sources), offset * sources + neighbours, -1)
    absent = jnp.full(len(neighbours) * sources, -1, jnp.int32)
    return put_rows(absent, flat.ravel(), target.ravel()).reshape(len(neighbours), sources)


_TWINS: dict[Primitive, Callable[..., Any]] = {
    pick_p.primitive: _pick,
    invert_map_p.primitive: _invert_map,
}
_RULES: dict[Primitive, Callable[..., Any]] = {
    primitives.scan_p: _scan,
    primitives.sort_p: _sort,
    primitives.shift_left_p: _shift_left,
    primitives.select_n_p: _select,
    primitives.gather_p: _gather,
}
