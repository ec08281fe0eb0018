"""The network's blocks, and the steps between its levels."""

import dataclasses
import functools
from typing import Any

import jax
from flax import nnx
from flax.typing import Dtype

from jaxsparse import nn, ops
from jaxsparse.models.blocks import drawn_flat, uniform_kernel
from jaxsparse.models.ptv3.variants import LevelSize, Variant
from jaxsparse.models.recompute import recomputed
from jaxsparse.tensor import SparseTensor


@dataclasses.dataclass(frozen=True)
class TransformerFactory:
    """Builds layers with the settings that the whole network shares. Biases start at zero."""

    variant: Variant
    rngs: nnx.Rngs
    dtype: Dtype | None
    remat: bool

    def linear(self, cin: int, cout: int) -> nn.Linear:
        return nn.Linear(cin, cout, **self._options())

    def conv(self, cin: int, cout: int, size: int, use_bias: bool) -> nn.Conv:
        return nn.Conv(cin, cout, size, use_bias=use_bias, **self._options())

    def layer_norm(self, channels: int) -> nn.LayerNorm:
        return nn.LayerNorm(channels, epsilon=1e-5, dtype=self.dtype, rngs=self.rngs)

    def norm(self, channels: int) -> nn.LayerNorm | nn.BatchNorm:
        if self.variant.pretrained:
            return self.layer_norm(channels)
        return nn.BatchNorm(channels, momentum=0.99, epsilon=1e-3, dtype=self.dtype, rngs=self.rngs)

    def _options(self) -> dict[str, Any]:
        init = (
            _normal if self.variant.pretrained else functools.partial(uniform_kernel, fan_axis=-2)
        )
        return {"kernel_init": init, "dtype": self.dtype, "rngs": self.rngs}


def _normal(key: jax.Array, shape: tuple[int, ...], dtype: Dtype) -> jax.Array:
    return drawn_flat(lambda flat: 0.02 * jax.random.normal(key, flat, dtype), shape)


class Projection(nnx.Module):
    """A layer, a norm and GELU. With `pool`, the maximum onto the parent voxels comes second."""

    def __init__(self, layer: nn.Linear | nn.Conv, factory: TransformerFactory) -> None:
        self.layer = layer
        self.norm = factory.norm(layer.out_features)

    def __call__(self, x: SparseTensor, *, pool: bool = False) -> SparseTensor:
        x = self.layer(x)
        return nn.gelu(self.norm(ops.max_pool(x, 2, 2) if pool else x))


class PositionEncoding(nnx.Module):
    """The branch that tells a voxel of its neighbours."""

    def __init__(self, channels: int, factory: TransformerFactory) -> None:
        self.conv = factory.conv(channels, channels, 3, use_bias=True)
        self.linear = factory.linear(channels, channels)
        self.norm = factory.layer_norm(channels)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return self.norm(self.linear(self.conv(x)))


class Attention(nnx.Module):
    """The branch that attends within patches."""

    def __init__(self, channels: int, heads: int, factory: TransformerFactory) -> None:
        self.norm = factory.layer_norm(channels)
        self.qkv = factory.linear(channels, 3 * channels)
        self.proj = factory.linear(channels, channels)
        self.num_heads = heads

    def __call__(self, x: SparseTensor, patches: ops.Patches, positions: Any) -> SparseTensor:
        qkv = self.qkv(self.norm(x))
        return self.proj(ops.patch_attention(qkv, patches, self.num_heads, positions=positions))


class FeedForward(nnx.Module):
    """The branch that works on each row by itself."""

    def __init__(self, channels: int, factory: TransformerFactory) -> None:
        self.norm = factory.layer_norm(channels)
        self.fc1 = factory.linear(channels, 4 * channels)
        self.fc2 = factory.linear(4 * channels, channels)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return self.fc2(nn.gelu(self.fc1(self.norm(x))))


class Block(nnx.Module):
    """Three residual branches."""

    def __init__(self, size: LevelSize, drop_path: float, factory: TransformerFactory) -> None:
        self.cpe = PositionEncoding(size.channels, factory)
        self.attn = Attention(size.channels, size.heads, factory)
        self.mlp = FeedForward(size.channels, factory)
        self.drop = nn.DropPath(drop_path, rngs=factory.rngs)
        self.remat = factory.remat

    def __call__(
        self, x: SparseTensor, convolved: SparseTensor, patches: ops.Patches, positions: Any
    ) -> tuple[SparseTensor, SparseTensor]:
        """Returns the result and its last branch. The first branch reads `convolved`."""

        def run(branch: Any, *arguments: Any) -> SparseTensor:
            if self.remat:
                return recomputed(type(branch).__call__, branch, *arguments)
            return branch(*arguments)

        x += run(self.cpe, convolved)
        x += self.drop(run(self.attn, x, patches, positions))
        last = self.drop(run(self.mlp, x))
        return x + last, last


class CurveShuffle(nn.Dropout):
    """Draws the order in which a level's blocks take the four curves.

    It is a dropout in that `eval()` and `nn.freeze` turn it off.
    """

    def __init__(self, shuffled: bool, rngs: nnx.Rngs) -> None:
        super().__init__(float(shuffled), rngs=rngs)

    def curves(self) -> Any:
        """Returns the numbers 0 to 3, in some order."""
        if self.frozen or self.deterministic or not self.rate:
            return range(4)
        assert self.rngs is not None
        return jax.random.permutation(self.rngs(), 4)
