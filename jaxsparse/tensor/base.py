"""What `SparseTensor` and `TensorField` share: features on a layout, and row-wise arithmetic."""

import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.kernels.join import cleaned, join
from jaxsparse.kernels.remake import Recipe
from jaxsparse.tensor.arguments import as_array
from jaxsparse.tensor.fault import Fault, raise_faults, require_whole
from jaxsparse.tensor.hints import ATTRIBUTES, explains_calls
from jaxsparse.tensor.layout import Capacities, L, Layout, require_one_shard
from jaxsparse.tensor.printing import describe
from jaxsparse.tensor.row_wise import apply_row_wise

T = TypeVar("T", bound="Tensor[Any]")


class Tensor(Generic[L]):
    """An immutable pytree of features, one row for each row of a layout.

    Attributes:
      feats: [N, C]. Zero on padding, and NaN throughout after a fault.
    """

    __slots__ = ("_layout", "_recipe", "feats")
    __array_ufunc__ = None  # NumPy leaves `array * tensor` to __rmul__.
    feats: jax.Array
    _layout: L  # The voxels or points.
    _recipe: Recipe | None  # See `with_recipe`.

    def __init__(self, feats: Any, layout: L) -> None:
        feats = as_array(feats, "feats")
        require_one_shard(layout)
        if feats.ndim != 2 or len(feats) != layout.rows:
            raise SparseError(
                f"feats must be [{layout.rows}, C], one row for each of the {layout.rows} voxels "
                f"or points; got shape {feats.shape}."
                + (" For one channel, pass feats[:, None]." if feats.ndim == 1 else "")
            )
        self._set(_clean(feats, layout.mask, layout.fault), layout)

    def _set(self, feats: Any, layout: L, recipe: Recipe | None = None) -> Self:
        object.__setattr__(self, "_recipe", recipe)
        object.__setattr__(self, "feats", feats)
        object.__setattr__(self, "_layout", layout)
        return self

    @classmethod
    def _unchecked(cls, feats: Any, layout: L) -> Self:
        """Wraps features that are already zero on padding, and NaN after a fault."""
        return object.__new__(cls)._set(feats, layout)

    @classmethod
    def _on(cls, feats: Any, layout: L) -> Self:
        """Returns a tensor of these features on an existing layout."""
        tensor = object.__new__(cls)
        Tensor.__init__(tensor, feats, layout)
        return tensor

    @classmethod
    def _on_masked(cls, feats: jax.Array, layout: L) -> Self:
        """`_on`, for an operation that gives zeros on padding and ignores the gradient there."""
        return cls._unchecked(mark_fault(feats, layout.fault), layout)

    @property
    def layout(self) -> L:
        """The voxels or points, for operations of one's own: see `jaxsparse.extend`."""
        return self._layout

    @property
    def batch_size(self) -> int:
        """The number of samples, empty ones included. It is static."""
        return self._layout.batch_size

    @property
    def batch(self) -> jax.Array:
        """Each row's sample, int32 [N]; -1 on padding."""
        return self._layout.batch

    @property
    def mask(self) -> jax.Array:
        """The live rows, bool [N]."""
        return self._layout.mask

    @property
    def sample_mask(self) -> jax.Array:
        """The samples that have a row, bool [batch_size]."""
        return (self.batch[..., None] == np.arange(self.batch_size)).any(axis=-2)

    @property
    def fault(self) -> Fault:
        """What has gone wrong on the way here, if anything. `js.check` raises it."""
        return self._layout.fault

    @property
    def capacities(self) -> dict[tuple[int, ...], int]:
        """The rows reserved at each stride."""
        return self._layout.capacities

    def with_capacities(self, capacities: Capacities, *later: Capacities) -> Self:
        """Reserves rows for the voxel sets made from this one: `{stride: rows}`.

        Each of `later` takes over at the next operation that makes new sites; see `count_voxels`.
        """
        return self._unchecked(self.feats, self._layout.with_capacities(capacities, *later))

    def with_fault(self, fault: Fault) -> Self:
        """Adds a fault, such as that of a tensor whose features came here as a plain array."""
        return self._on_masked(require_unstacked(self).feats, self._layout.with_fault(fault))

    def replace(self, *, feats: Any) -> Self:
        """Returns a tensor with other features, [N, C'], in the same rows."""
        return self._on(feats, require_unstacked(self)._layout)

    def map(self, function: Callable[[jax.Array], jax.Array]) -> Self:
        """Applies a row-wise function, from [N, C] to [N, C'], to the features.

        It is shown a live row in place of padding, so `log` or `1 / x` cannot poison a gradient.
        One that is found to take statistics over the rows, as a batch norm does, is refused.
        """
        rows = _fill_padding(require_unstacked(self).feats, self.mask)
        return self.replace(feats=apply_row_wise(function, rows))

    def unbatch(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns, on the host, each sample's features [n, C] and coords or positions [n, D].

        Padding is gone and rows keep their order. With a shard axis, shard 0's samples come first.
        """
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self)):
            raise SparseError("unbatch runs on the host. Inside a trace, use js.to_padded.")
        require_whole(self.fault)
        raise_faults(self)
        arrays = [np.asarray(a) for a in (self.batch, self.feats, self._layout.places)]
        shards = zip(*arrays, strict=True) if arrays[0].ndim > 1 else [arrays]
        return [
            (feats[batch == sample], places[batch == sample])
            for batch, feats, places in shards
            for sample in range(self.batch_size)
        ]

    def _combine(self, other: Any, function: Callable[[Any, Any], Any], what: str) -> Self:
        if isinstance(other, Tensor):
            layout, other = _layout_of_all([self, other], what), other.feats
        else:
            layout, other = require_unstacked(self)._layout, as_array(other, "the other operand")
        if other.ndim == 1 and len(other) not in (1, self.feats.shape[1]):
            raise SparseError(
                f"{what}: a vector must have one entry for each of the {self.feats.shape[1]} "
                f"channels, not {len(other)}. For one entry a row, pass [N, 1]."
            )
        try:
            jnp.broadcast_shapes(self.feats.shape, other.shape)
        except ValueError:
            per_sample = other.ndim == 2 and len(other) == self.batch_size != len(self.feats)
            raise SparseError(
                f"{what}: features of shapes {self.feats.shape} and {other.shape} do not broadcast."
                + (" For one row a sample, use js.broadcast(a, x)." if per_sample else "")
            ) from None
        feats = self.feats
        if function in (operator.mul, operator.truediv):
            # Each side's padding would reach the other's gradient.
            live, filler = layout.mask[:, None], int(function is operator.truediv)
            feats, other = jnp.where(live, feats, 0), jnp.where(live, other, filler)
        return self._on(function(feats, other), layout)

    def __add__(self, other: Any) -> Self:
        return self._combine(other, operator.add, "+")

    def __sub__(self, other: Any) -> Self:
        return self._combine(other, operator.sub, "-")

    def __rsub__(self, other: Any) -> Self:
        return -self + other

    def __mul__(self, other: Any) -> Self:
        return self._combine(other, operator.mul, "*")

    def __truediv__(self, other: Any) -> Self:
        return self._combine(other, operator.truediv, "/")

    def __rtruediv__(self, other: Any) -> Self:
        return self.map(lambda feats: as_array(other, "the other operand") / feats)

    def __neg__(self) -> Self:
        return self.replace(feats=-self.feats)

    __radd__ = __add__
    __rmul__ = __mul__

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable: use .replace(feats=...)")

    if not TYPE_CHECKING:  # A type checker would take any name for one that exists.

        def __getattr__(self, name: str) -> Any:
            if name in ATTRIBUTES and not hasattr(type(self), name):
                kind = type(self).__name__
                raise AttributeError(f"a {kind} has no .{name}. Use {ATTRIBUTES[name]}.")
            return object.__getattribute__(self, name)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} is no array. Use {ATTRIBUTES['shape']}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unchecked, (self.feats, self._layout)

    def __repr__(self) -> str:
        layout = self._layout
        rest = layout._details() if isinstance(layout, Layout) else describe(layout)
        return f"{type(self).__name__}(feats={describe(self.feats)}, {rest})"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_with_keys(
            cls, _flatten, lambda _, children: cls._unchecked(*children)
        )


def _flatten(x: Tensor[Any]) -> tuple[Any, None]:
    key = jax.tree_util.GetAttrKey
    return ((key("feats"), x.feats), (key("_layout"), x._layout)), None


@explains_calls("It joins the channels of a list: js.cat([x, y]).")
def cat(tensors: Iterable[T]) -> T:
    """Joins features [N, C1], [N, C2], ... into [N, C1 + C2 + ...].

    The tensors must have the same voxel, or point, in each row.

    Examples:
      >>> x = js.SparseTensor([[1.0], [10.0], [100.0]], [[0, 0], [0, 1], [0, 4]])
      >>> js.cat([x, x * 2]).feats.tolist()
      [[1.0, 2.0], [10.0, 20.0], [100.0, 200.0]]
    """
    if isinstance(tensors, Tensor) or not (parts := list(tensors)):
        raise SparseError("cat takes a list of one tensor or more: js.cat([x, y])")
    layout = _layout_of_all(parts, "cat")
    dtype = jnp.result_type(*(part.feats for part in parts))
    if not jnp.issubdtype(dtype, jnp.inexact):
        return parts[0]._on(jnp.concatenate([part.feats for part in parts], axis=1), layout)
    flags = layout.mask, layout.fault.occurred
    joined = parts[0]._unchecked(_joined([part.feats for part in parts], *flags), layout)
    return with_recipe(joined, _joined, [part._recipe or part.feats for part in parts], *flags)


@jax.jit
def _joined(parts: list[Any], mask: jax.Array, poisoned: jax.Array) -> jax.Array:
    parts = [part() if isinstance(part, Recipe) else part for part in parts]
    return join([part.astype(jnp.result_type(*parts)) for part in parts], mask, poisoned)


def with_recipe(x: T, function: Callable[..., jax.Array], *arguments: Any) -> T:
    """Returns x, noting that `function(*arguments)` gives its live rows at little cost.

    A layer that takes it then keeps the arguments for its gradient, and not x. The note is lost
    when x crosses a `jit` or the like. `function` must be the same object in every call.
    """
    if not isinstance(x.feats, jax.core.Tracer):
        return x
    return object.__new__(type(x))._set(x.feats, x._layout, Recipe(function, *arguments))


def recipe_of(x: Tensor[Any]) -> Recipe | None:
    """Returns what `with_recipe` has noted, if anything."""
    return x._recipe


def require_unstacked(x: T) -> T:
    """Raises for a tensor that still has its leading shard axis, or was sharded without one."""
    if x.feats.ndim != 2:
        raise SparseError(
            f"this {type(x).__name__} has features of shape {x.feats.shape}, with a leading shard "
            "axis. Use it inside jax.shard_map, after js.squeeze_shard."
        )
    require_whole(x.fault)
    return x


def require_tensor(x: Any, kind: type[T], what: str, advice: str = "") -> T:
    """Returns x if it is a tensor of this kind with no shard axis, and raises otherwise.

    The error names the operation, `what`, and ends with `advice`, or else says how to convert x.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> js.extend.require_tensor(x, js.SparseTensor, "my_op") is x
      True
    """
    if not isinstance(x, kind):
        name = "SparseTensor or TensorField" if kind is Tensor else kind.__name__
        found = "an array" if isinstance(x, jax.Array | np.ndarray) else f"a {type(x).__name__}"
        advice = advice or _how_to_convert(x, kind)
        raise SparseError(f"{what} needs a {name}, not {found}.{advice}")
    return require_unstacked(x)


def _how_to_convert(x: Any, kind: type) -> str:
    if isinstance(x, Tensor):
        if kind.__name__ == "SparseTensor":
            return " js.voxelize turns points into voxels."
        return " js.devoxelize(voxels, points) reads voxels at points."
    if isinstance(getattr(x, "points", None), Tensor):
        return " Pass its .points."
    if isinstance(x, jax.Array | np.ndarray):
        return " x.replace(feats=array) puts an array in the rows of a tensor x."
    return ""


def _layout_of_all(tensors: list[Any], what: str) -> Any:
    layout = require_tensor(tensors[0], Tensor, what)._layout
    for other in tensors[1:]:
        layout = layout._joined(require_tensor(other, type(tensors[0]), what)._layout, what)
    return layout


@jax.jit
def _clean(feats: jax.Array, mask: jax.Array, fault: Fault) -> jax.Array:
    if not jnp.issubdtype(feats.dtype, jnp.inexact):
        return jnp.where(mask[:, None], feats, jnp.zeros((), feats.dtype))
    return cleaned(feats, mask, fault.occurred)


@jax.jit
def mark_fault(feats: jax.Array, fault: Fault) -> jax.Array:
    """Turns a float array of any shape to NaN after a fault.

    Examples:
      >>> fault = js.extend.fault_when({js.extend.Cause.OUTSIDE: jnp.array(True)})
      >>> js.extend.mark_fault(jnp.ones(2), fault).tolist()
      [nan, nan]
    """
    if not jnp.issubdtype(feats.dtype, jnp.inexact):
        return feats
    # A sum hands its gradient on as it is, where a selection would cost the backward pass a copy.
    return feats + jnp.where(fault.occurred, jnp.nan, 0).astype(feats.dtype)


@jax.jit
def _fill_padding(feats: jax.Array, mask: jax.Array) -> jax.Array:
    if len(feats) == 0:
        return feats
    live_row = jax.lax.stop_gradient(feats)[jnp.argmax(mask)]
    return jnp.where(mask[:, None], feats, jnp.where(mask.any(), live_row, jnp.ones_like(live_row)))
