"""Refusing a function for `x.map` in which rows meet, as padding would then count."""

import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from flax import nnx
from jax.extend.core import Jaxpr

from jaxsparse.errors import SparseError

_ROWS = 10007  # No other axis of a traced function is likely to have this length.
_ARRAY_LIBRARIES = ("jax", "jaxlib", "math", "numpy")
_VALUES = (numbers.Number, str, bytes, type(None), np.ndarray, np.generic, np.dtype, jax.Array)
_SIDE_EFFECTS = ("print", "breakpoint", "open", "random", "debug")
_BATCH_NORM = (
    "x.map cannot apply a batch norm in training mode: its statistics would count the padding. "
    "Call jaxsparse's nn.BatchNorm on the tensor itself: norm(x)."
)


class _Refused:
    """Stands in for the momentum of a batch norm, which it uses only after taking statistics."""

    def __float__(self, *_: Any) -> NoReturn:
        raise SparseError(_BATCH_NORM)

    __mul__ = __rmul__ = __rsub__ = __float__


_REFUSED = _Refused()


def apply_row_wise(function: Callable[[jax.Array], Any], rows: jax.Array) -> Any:
    """Returns `function(rows)`, and raises if that is found to take statistics over the rows.

    A batch norm shows by using its momentum, however the function wraps it. A function that
    holds nothing but numbers, arrays and modules is traced once more, to look for a reduction over
    the rows. Flax lets that trace change no module, so a module itself is traced as a copy.
    """
    held = list(_held_by(function, set()))
    names = {item for item in held if isinstance(item, str)}
    if "mask" in names:  # It passes mask=, and so leaves the padding out.
        return function(rows)
    if any(isinstance(item, nnx.InstanceNorm) for item in held):
        raise SparseError(
            "x.map hides the samples from an instance norm. Call nn.InstanceNorm on x."
        )
    if any(map(_is_training_linen_norm, held)):
        raise SparseError(_BATCH_NORM)
    is_pure = all(_is_inert(item) or isinstance(item, nnx.Module) for item in held)
    is_pure &= names.isdisjoint(_SIDE_EFFECTS)
    traced = function if is_pure and not _is_inert(function) else None
    if isinstance(function, nnx.Module) and not any(_training_norms(held)):
        traced = lambda rows: nnx.clone(function)(rows)  # noqa: E731
    if traced and (name := _reduction_in(traced, rows)):
        raise SparseError(
            f"x.map needs a row-wise function, but this one takes a {name} over the rows, which "
            "would count the padding. Use nn.BatchNorm, js.global_pool, or x.feats with x.mask."
        )

    norms = {id(norm): (vars(norm), norm.momentum) for norm in _training_norms(held)}
    try:
        for attributes, _ in norms.values():
            attributes["momentum"] = _REFUSED
        return function(rows)
    finally:
        for attributes, momentum in norms.values():
            attributes["momentum"] = momentum


def _held_by(item: Any, seen: set[int]) -> Iterator[Any]:
    """Yields what a callable can reach: captured objects, globals, constants and names."""
    if id(item) in seen:
        return
    seen.add(id(item))
    if isinstance(item, functools.partial):
        parts = [item.func, *item.args, *item.keywords, *item.keywords.values()]
    elif isinstance(item, types.MethodType):
        parts = [item.__self__]
    elif isinstance(item, types.CodeType):
        parts = [*(name for name in item.co_names if name != "mask"), *item.co_consts]
    elif isinstance(item, types.FunctionType) and not _is_inert(item):
        names = [name for name in _held_by(item.__code__, set()) if isinstance(name, str)]
        parts = [*names, *(item.__globals__[name] for name in names if name in item.__globals__)]
        parts += [item.__defaults__, *(item.__kwdefaults__ or {}).values()]
        for cell in item.__closure__ or ():
            with contextlib.suppress(ValueError):  # Not assigned yet.
                parts.append(cell.cell_contents)
    elif isinstance(item, jax.stages.Wrapped) and not _is_inert(item):
        parts = [getattr(item, "__wrapped__", [])]
    elif isinstance(item, tuple):
        parts = list(item)
    else:
        yield item
        values = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        parts = [value for value in values if callable(value)]
    for part in parts:
        yield from _held_by(part, seen)


def _is_inert(item: Any) -> bool:
    """Says whether it is a value, or a module or a function of an array library."""
    if isinstance(item, (*_VALUES, types.EllipsisType)):
        return True
    home = item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", "")
    return str(home).partition(".")[0] in _ARRAY_LIBRARIES and "numpy.random" not in str(home)


def _is_training_linen_norm(item: Any) -> bool:
    kind = type(item)
    is_norm = kind.__name__ == "BatchNorm" and kind.__module__.startswith("flax.linen")
    return is_norm and item.use_running_average is False


def _training_norms(held: list[Any]) -> Iterator[nnx.BatchNorm]:
    for module in (item for item in held if isinstance(item, nnx.Module)):
        for _, layer in nnx.iter_modules(module):
            if isinstance(layer, nnx.BatchNorm) and not layer.use_running_average:
                yield layer


def _reduction_in(function: Callable[[jax.Array], Any], rows: jax.Array) -> str | None:
    example = jax.ShapeDtypeStruct((_ROWS, *rows.shape[1:]), rows.dtype)
    try:
        traced = jax.make_jaxpr(function)(example)
    except Exception:  # It needs values, or the real number of rows. The real call comes next.
        return None
    return next(_reductions(traced.jaxpr), None)


def _reductions(jaxpr: Jaxpr) -> Iterator[str]:
    """Yields the name of each primitive that runs along the rows, and that a result needs.

    A maximum or a minimum is harmless, as padding is a copy of a live row.
    """
    needed = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if needed.isdisjoint(map(id, equation.outvars)):
            continue
        needed.update(map(id, equation.invars))
        name, params = equation.primitive.name, equation.params
        axes: Sequence[int] = ()
        if name.startswith(("reduce_sum", "reduce_prod", "arg", "cum")) or name == "sort":
            axes = params.get("axes", [params[k] for k in ("axis", "dimension") if k in params])
        elif name == "dot_general":
            axes = params["dimension_numbers"][0][0]
        operands: Any = equation.invars
        if any(operands[0].aval.shape[axis] == _ROWS for axis in axes):
            yield name.removeprefix("reduce_")
        for inner in params.values():
            if isinstance(jaxpr_inside := getattr(inner, "jaxpr", inner), Jaxpr):
                yield from _reductions(jaxpr_inside)
