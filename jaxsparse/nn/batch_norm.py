"""Batch norm, on one device or exactly across many."""

import dataclasses
from collections.abc import Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from jaxsparse.errors import SparseError
from jaxsparse.extend import tensor_on
from jaxsparse.nn.conversion import convert
from jaxsparse.nn.inputs import require_channels, require_own_mask
from jaxsparse.nn.parameters import scale_and_bias
from jaxsparse.ops.mapped_axes import shared_axis
from jaxsparse.ops.norm import masked_rows, normalize, normalized, rectified, statistics
from jaxsparse.ops.product import Measured
from jaxsparse.tensor import Fault, Tensor
from jaxsparse.tensor.arguments import as_array
from jaxsparse.tensor.base import T, with_recipe
from jaxsparse.tensor.hints import explains_calls

Model = TypeVar("Model")
_flax_init = explains_calls()(nnx.BatchNorm.__init__)


class BatchNorm(nnx.BatchNorm):
    """`nnx.BatchNorm` over the live rows of a tensor, or over an array of any rank.

    Inside `shard_map`, the statistics are exactly those of all devices' rows together, however
    unevenly they are spread. That takes one collective forward and one backward. They are shared
    along `axis_name`: by default the axes that split the input and not the layer, and with `()`
    none. Outside `shard_map`, and in `eval()`, nothing is shared.

    `momentum` is the share that the running statistics keep. The default, 0.9, is PyTorch's 0.1.
    At Flax's 0.99 they would take a few hundred steps to become fit for `eval()`.

    A batch with no live row, or with a fault, leaves the running statistics alone. The variance is
    always computed stably, whatever `use_fast_variance` says.

    Examples:
      >>> x = js.SparseTensor([[1.0], [3.0], [50.0]], [[0, 0], [0, 1], [-1, 0]])
      >>> nn.BatchNorm(1, epsilon=0, rngs=nnx.Rngs(0))(x).feats.round().tolist()
      [[-1.0], [1.0], [0.0]]
    """

    frozen = False  # Set by `freeze`.

    def __init__(self, num_features: int, *, momentum: float = 0.9, **options: Any) -> None:
        _flax_init(self, num_features, momentum=momentum, **options)

    def __call__(
        self,
        x: Any,
        use_running_average: bool | None = None,
        *,
        mask: Any = None,
        relu: bool = False,
    ) -> Any:
        """Normalises each channel. The result has x's type and shape.

        Args:
          x: a `SparseTensor` or a `TensorField` with features [N, C], or an array [..., C].
          use_running_average: overrides the layer's mode.
          mask: for an array, the entries that count: of shape `x.shape[:-1]`, or one that
            broadcasts to `x.shape`. The result is zero at the others.
          relu: gives what `nn.relu` of the result would, with a faster backward pass.
        """
        inferring = is_inferring(self, use_running_average)
        if isinstance(x, Tensor):
            require_own_mask(x, mask)
            if self.axis not in (-1, 1):
                raise SparseError(f"on a {type(x).__name__}, BatchNorm needs axis=-1")
            return normalize_tensor(self, x, inferring, relu, Measured())
        x = as_array(x, "x")
        rows, mask = masked_rows(x, mask, self.axis)
        rows, *_ = _normalize(self, rows, mask, Fault(), inferring, relu, Measured())
        return jnp.moveaxis(rows.reshape(jnp.moveaxis(x, self.axis, -1).shape), -1, self.axis)


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` whose `axis_name` defaults to `"data"`.

    Examples:
      >>> norm = nn.SyncBatchNorm(1, axis_name="data", rngs=nnx.Rngs(0))
      >>> norm(np.array([[1.0], [3.0]])).round().tolist()  # Outside shard_map, it is local.
      [[-1.0], [1.0]]
    """

    def __init__(self, num_features: int, *, axis_name: Any = "data", **options: Any) -> None:
        super().__init__(num_features, axis_name=axis_name, **options)


def convert_sync_batchnorm(model: Model, axis_name: Hashable = "data") -> Model:
    """Makes every batch norm in a model, ours or Flax's, a `SyncBatchNorm` over this axis.

    The model is changed in place and returned. Paths, values and mode stay, and a subclass keeps
    its own methods. A layer with `axis_name=()` keeps to its own device.

    Examples:
      >>> model = nn.convert_sync_batchnorm(nnx.Sequential(nnx.BatchNorm(4, rngs=nnx.Rngs(0))))
      >>> model.layers[0].axis_name
      'data'
    """
    for _, layer in nnx.iter_graph(model):
        if isinstance(layer, nnx.BatchNorm) and layer.axis_name != ():
            convert(layer, SyncBatchNorm)
            layer.axis_name = axis_name  # type: ignore[assignment]
    return model


def is_inferring(layer: BatchNorm, use_running_average: bool | None = None) -> bool:
    """Says whether a call normalises by the running statistics, and leaves them as they are."""
    mode = layer.use_running_average if use_running_average is None else use_running_average
    if mode is None and not layer.frozen:
        raise SparseError("BatchNorm has no mode: call train() or eval(), or use nnx.view")
    return layer.frozen or bool(mode)


def normalize_tensor(layer: BatchNorm, x: T, inferring: bool, relu: bool, known: Measured) -> T:
    """Calls the layer on a tensor. `known` is what the product that made it has measured."""
    mask = x.mask[:, None]
    feats, fault, operands = _normalize(layer, x.feats, mask, x.fault, inferring, relu, known)
    y = tensor_on(feats, dataclasses.replace(x.layout, fault=fault), masked=True)
    return with_recipe(y, rectified if relu else normalized, *operands, mask)


@jax.named_scope("BatchNorm")
def _normalize(
    layer: BatchNorm,
    rows: jax.Array,
    mask: jax.Array,
    fault: Fault,
    inferring: bool,
    relu: bool,
    known: Measured,
) -> tuple[jax.Array, Fault, tuple[jax.Array, ...]]:
    """Returns the result, its fault, and the first operands of the `affine` that made it."""
    require_channels(layer, layer.num_features, rows.shape[1])
    scale, bias = scale_and_bias(layer)
    running = layer.mean[...], layer.var[...]
    # Only the features take the promoted type; statistics and parameters lose no precision.
    rows = layer.promote_dtype((rows, *running, scale, bias), dtype=layer.dtype)[0]
    if inferring:
        stats = jnp.stack(running)
    else:
        groups = layer.axis_index_groups and tuple(map(tuple, layer.axis_index_groups))
        axis = shared_axis(layer.axis_name, (rows, mask, fault), own=running[0])
        count, stats, shared = statistics(rows, mask, fault, axis, groups, known.moments)
        fault = fault if axis is None else shared
        layer.mean[...], layer.var[...] = _update(
            running, stats, count, fault, float(layer.momentum)
        )
    options = layer.epsilon, bool(relu), known.coefficients
    result, *operands = normalize(rows, mask, stats, scale, bias, *options)
    return result, fault, (rows, *operands)


@jax.jit
def _update(
    running: tuple[jax.Array, ...],
    stats: jax.Array,
    count: jax.Array,
    fault: Fault,
    momentum: float,
) -> tuple[jax.Array, ...]:
    stats = jax.lax.stop_gradient(stats)
    # A plain array shows a fault only as NaN.
    usable = (count > 0) & ~fault.occurred & jnp.isfinite(stats[1])
    return tuple(
        jnp.where(usable, momentum * old + (1 - momentum) * new, old).astype(old.dtype)
        for old, new in zip(running, stats, strict=True)
    )
