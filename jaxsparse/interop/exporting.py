"""A trained model as a function of plain arrays, for programs that have no jaxsparse."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from jaxsparse.errors import SparseError
from jaxsparse.extend import Tensor, unchecked_tensor, with_plan_of
from jaxsparse.tensor import SparseTensor, TensorField
from jaxsparse.tensor.arguments import one_of, static_int

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


class Inference(NamedTuple):
    """A function with the weights inside, and the names and types of its arguments."""

    function: Callable[..., dict[str, jax.Array]]
    inputs: dict[str, jax.ShapeDtypeStruct]


def export(
    model: nnx.Module,
    example: TensorField | SparseTensor,
    *,
    rows: int | None = None,
    keep_capacities: bool = False,
    platforms: str | Sequence[str] | None = None,
) -> jax.export.Exported:
    """Returns the model in `eval()` mode, with its weights, as a function that needs only JAX.

    The function takes `(feats, positions, batch)` for points and `(feats, coords)` for voxels. It
    returns a dict of `"logits"`, `"fault"` (a boolean) and, if the model gives a `SparseTensor`,
    its coords as `"voxels"`.

    Args:
      model: maps one tensor to a tensor or an array. It is left as it is.
      example: gives the kind of input, its channels, type, axes, stride and batch size, but no
        values. With a shard axis, one shard does.
      rows: of every input, padding included. The default is the example's.
      keep_capacities: use the example's capacities, which is faster but can overflow. By default
        each voxel set gets all the rows that it can need.
      platforms: some of "cpu", "cuda", "rocm" and "tpu", which need not be present. The default
        is JAX's default back end.

    Examples:
      >>> x = js.SparseTensor(np.ones((2, 4)), [[0, 0, 0, 0], [0, 0, 0, 1]])
      >>> exported = js.interop.export(nn.Conv(4, 16, 3, rngs=nnx.Rngs(0)), x)
      >>> exported.call(x.feats, x.coords)["logits"].shape
      (2, 16)
    """
    if platforms is not None:
        platforms = [platforms] if isinstance(platforms, str) else list(platforms)
        for platform in platforms or [""]:
            one_of(platform, "each of platforms", PLATFORMS)
        platforms = list(dict.fromkeys(platforms))
    function, inputs = inference(model, example, rows, keep_capacities)
    return jax.export.export(jax.jit(function), platforms=platforms)(*inputs.values())


def inference(model: Any, example: Any, rows: int | None, keep_capacities: bool) -> Inference:
    """Returns what `export` exports."""
    if not isinstance(model, nnx.Module):
        raise SparseError(f"the model must be a Flax NNX module, not a {type(model).__name__}")
    if not isinstance(example, Tensor):
        raise SparseError(
            f"the example must be a TensorField or a SparseTensor, not a {type(example).__name__}. "
            "Of a Batch, pass its .points."
        )
    inputs = _input_types(example, rows)
    view = nnx.clone(model)
    view.eval()
    # On the host, the weights are tied to none of the devices that trained them.
    graph, state = nnx.split(view)
    state = jax.device_get(state)

    def function(feats: jax.Array, *places: jax.Array) -> dict[str, jax.Array]:
        x = _tensor_like(example, feats, *places)
        if keep_capacities:
            x = unchecked_tensor(x.feats, with_plan_of(x.layout, example.layout))
        return _outputs(x, nnx.merge(graph, jax.tree.map(jnp.asarray, state), copy=True)(x))

    return Inference(function, inputs)


def _input_types(example: Tensor[Any], rows: int | None) -> dict[str, jax.ShapeDtypeStruct]:
    own_rows, channels = example.feats.shape[-2:]
    rows, ndim = static_int(own_rows if rows is None else rows, "rows", 1), example.layout.ndim
    types = {"feats": jax.ShapeDtypeStruct((rows, channels), example.feats.dtype)}
    if isinstance(example, TensorField):
        types["positions"] = jax.ShapeDtypeStruct((rows, ndim), example.positions.dtype)
        types["batch"] = jax.ShapeDtypeStruct((rows,), jnp.int32)
    else:
        types["coords"] = jax.ShapeDtypeStruct((rows, 1 + ndim), jnp.int32)
    return types


def _tensor_like(example: Tensor[Any], feats: jax.Array, *places: jax.Array) -> Tensor[Any]:
    if isinstance(example, SparseTensor):
        return SparseTensor(feats, places[0], example.batch_size, example.stride)
    return TensorField(feats, places[0], places[1], example.batch_size)


def _outputs(x: Tensor[Any], y: Any) -> dict[str, jax.Array]:
    if not isinstance(y, Tensor | jax.Array):
        raise SparseError(
            f"the model must return one tensor or array, not a {type(y).__name__}. Wrap it in a "
            "module that picks one."
        )
    logits, fault = (y.feats, x.fault | y.fault) if isinstance(y, Tensor) else (y, x.fault)
    # A plain array shows a fault inside the model only as NaN.
    outputs = {"logits": logits, "fault": fault.occurred | jnp.isnan(logits).any()}
    return outputs | {"voxels": y.coords} if isinstance(y, SparseTensor) else outputs
