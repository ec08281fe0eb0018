"""Normalisations in which samples do not meet. On plain arrays they are Flax's."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jaxsparse.errors import SparseError
from jaxsparse.kernels.primitive import accumulator
from jaxsparse.kernels.row_norm import row_norm
from jaxsparse.nn.inputs import require_channels, require_own_mask
from jaxsparse.nn.parameters import scale_and_bias
from jaxsparse.ops.gather_scatter import gather_rows, reduce_rows
from jaxsparse.tensor import Tensor
from jaxsparse.tensor.arguments import as_float
from jaxsparse.tensor.base import T, with_recipe


class InstanceNorm(nnx.InstanceNorm):
    """Normalises each channel over the voxels or points of each sample.

    Examples:
      >>> x = js.SparseTensor([[1.0], [3.0], [8.0]], [[0, 0], [0, 1], [1, 0]])  # two samples
      >>> nn.InstanceNorm(1, rngs=nnx.Rngs(0))(x).feats.round().tolist()
      [[-1.0], [1.0], [0.0]]
    """

    def __call__(self, x: Any, *, mask: Any = None) -> Any:
        """Normalises features [N, C] in their rows, or an array as Flax does, with its `mask`."""
        if not isinstance(x, Tensor):
            return super().__call__(x, mask=mask)
        _check(self, x, mask, self.num_features, feature_axes=-1)
        return _by_sample(self, x, self.num_features)


class GroupNorm(nnx.GroupNorm):
    """Normalises each group of adjacent channels over the voxels or points of each sample.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> nn.GroupNorm(2, num_groups=1, rngs=nnx.Rngs(0))(x).feats.round().tolist()
      [[-1.0, 1.0]]
    """

    def __call__(self, x: Any, *, mask: Any = None) -> Any:
        """Normalises features [N, C] in their rows, or an array as Flax does, with its `mask`."""
        if not isinstance(x, Tensor):
            return super().__call__(x, mask=mask)
        _check(self, x, mask, self.num_groups * self.group_size, reduction_axes=None)
        return _by_sample(self, x, self.num_groups)


class LayerNorm(nnx.LayerNorm):
    """Normalises each row over its channels. `GroupNorm` with one group takes a whole sample.

    Examples:
      >>> x = js.SparseTensor([[-1.0, 2.0]], [[0, 0]])
      >>> nn.LayerNorm(2, rngs=nnx.Rngs(0))(x).feats.round().tolist()
      [[-1.0, 1.0]]
    """

    def __call__(self, x: Any, *, mask: Any = None) -> Any:
        """Normalises features [N, C] in their rows, or an array as Flax does, with its `mask`."""
        if not isinstance(x, Tensor):
            return super().__call__(x, mask=mask)
        _check(self, x, mask, self.num_features, reduction_axes=-1, feature_axes=-1)
        scale, bias = scale_and_bias(self)
        feats, scale, bias = self.promote_dtype((as_float(x.feats), scale, bias), dtype=self.dtype)
        with jax.named_scope(type(self).__name__):
            rows, _ = row_norm(feats.astype(accumulator(feats.dtype)), float(self.epsilon))
            y = x.replace(feats=_scaled(rows, scale, bias).astype(feats.dtype))
        return with_recipe(y, _scaled, rows, scale, bias)


def _scaled(rows: jax.Array, scale: jax.Array | None, bias: jax.Array | None) -> jax.Array:
    rows = rows if scale is None else rows * scale
    return rows if bias is None else rows + bias


def _check(layer: Any, x: Tensor[Any], mask: Any, channels: int, **defaults: Any) -> None:
    require_own_mask(x, mask)
    require_channels(layer, channels, x.feats.shape[1])
    for option, default in (defaults | {"axis_name": None}).items():
        if getattr(layer, option) != default:
            name = type(layer).__name__
            raise SparseError(f"on a {type(x).__name__}, {name} needs {option}={default}")


def _by_sample(layer: Any, x: T, groups: int) -> T:
    scale, bias = scale_and_bias(layer)
    feats, scale, bias = layer.promote_dtype((as_float(x.feats), scale, bias), dtype=layer.dtype)
    rows = feats.astype(accumulator(feats.dtype))

    def mean(values: jax.Array) -> jax.Array:
        means = reduce_rows(values, x.batch, x.batch_size, "mean").reshape(x.batch_size, groups, -1)
        return means.mean(axis=2).repeat(means.shape[2], axis=1)

    with jax.named_scope(type(layer).__name__):
        for _ in range(2):  # The second round takes off what the first mean's rounding left.
            rows -= gather_rows(mean(rows), x.batch)
        slope = jax.lax.rsqrt(mean(jnp.square(rows)) + layer.epsilon)
        rows *= gather_rows(slope if scale is None else slope * scale, x.batch)
        return x.replace(feats=(rows if bias is None else rows + bias).astype(feats.dtype))
