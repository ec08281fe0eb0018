"""The parts of a sparse residual U-Net."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from flax.typing import Dtype

from jaxsparse import nn
from jaxsparse.models.recompute import recomputed
from jaxsparse.nn.fusion import layer_then_norm
from jaxsparse.nn.residual import add_residual
from jaxsparse.tensor import SparseTensor, cat
from jaxsparse.tensor.arguments import PerAxis


@dataclasses.dataclass(frozen=True)
class LayerFactory:
    """Builds layers with the settings that a whole network shares.

    Initial values are the defaults of TorchSparse and MinkowskiEngine.
    """

    rngs: nnx.Rngs
    dtype: Dtype | None = None
    remat: bool = False
    momentum: float = 0.9
    epsilon: float = 1e-5

    def conv(
        self,
        cin: int,
        cout: int,
        size: PerAxis,
        strides: PerAxis = 1,
        padding: PerAxis | None = None,
    ) -> "LayerWithNorm":
        layer = nn.Conv(
            cin, cout, size, strides, padding=padding, use_bias=False, **self._options(fan_axis=-2)
        )
        return LayerWithNorm(layer, self.norm(cout))

    def conv_transpose(self, cin: int, cout: int) -> "LayerWithNorm":
        layer = nn.ConvTranspose(cin, cout, 2, 2, use_bias=False, **self._options(fan_axis=-1))
        return LayerWithNorm(layer, self.norm(cout))

    def linear(self, cin: int, cout: int, use_bias: bool = True) -> nn.Linear:
        return nn.Linear(cin, cout, use_bias=use_bias, **self._options(fan_axis=-2))

    def norm(self, channels: int) -> nn.BatchNorm:
        return nn.BatchNorm(
            channels, momentum=self.momentum, epsilon=self.epsilon, dtype=self.dtype, rngs=self.rngs
        )

    def residuals(self, cin: int, cout: int, count: int) -> "nnx.List[Residual]":
        return nnx.List([Residual(cout if i else cin, cout, self) for i in range(count)])

    def _options(self, fan_axis: int) -> dict[str, Any]:
        init = functools.partial(uniform_kernel, fan_axis=fan_axis)
        return {"kernel_init": init, "dtype": self.dtype, "rngs": self.rngs}


def uniform_kernel(
    key: jax.Array, shape: tuple[int, ...], dtype: Dtype, fan_axis: int
) -> jax.Array:
    """Draws from within 1 / sqrt(window volume * shape[fan_axis]) of zero."""
    bound = (math.prod(shape[:-2]) * shape[fan_axis]) ** -0.5
    return drawn_flat(lambda flat: jax.random.uniform(key, flat, dtype, -bound, bound), shape)


def drawn_flat(draw: Callable[[tuple[int]], jax.Array], shape: tuple[int, ...]) -> jax.Array:
    """Draws a vector of one of a few lengths, and cuts a kernel from that.

    Compiling the generator for a 5-D shape takes over a second, and a network has dozens.
    """
    length = 2**16
    while length < math.prod(shape):
        length *= 8
    values, size = draw((length,)), math.prod(shape)
    if isinstance(values, jax.core.Tracer):
        return values[:size].reshape(shape)
    return jax.device_put(np.asarray(values)[:size].reshape(shape).copy())  # No compilation.


class LayerWithNorm(nnx.Module):
    """A layer, then batch norm, and if asked a residual and ReLU."""

    def __init__(self, layer: Any, norm: nn.BatchNorm) -> None:
        self.layer = layer
        self.norm = norm

    def __call__(self, x: Any, *, residual: Any = None, relu: bool = False, **options: Any) -> Any:
        return layer_then_norm(self.layer, self.norm, x, residual, relu, **options)


class PointHead(nnx.Module):
    """Corrects a point's logits from its own input, which a voxel's mean has blurred."""

    def __init__(self, cin: int, hidden: int, classes: int, factory: LayerFactory) -> None:
        self.first = LayerWithNorm(
            factory.linear(cin, hidden, use_bias=False), factory.norm(hidden)
        )
        self.second = LayerWithNorm(
            factory.linear(hidden, hidden, use_bias=False), factory.norm(hidden)
        )
        self.last = factory.linear(hidden, classes, use_bias=False)

    def __call__(self, features: Any, inputs: Any) -> Any:
        x = cat([features, inputs.map(lambda feats: feats.astype(features.feats.dtype))])
        return self.last(self.second(self.first(x, relu=True), relu=True))


def classified(network: Any, features: Any, inputs: Any) -> Any:
    """Returns the logits of a network's `classifier`, and of its `point_head` if it has one."""
    logits = network.classifier(features)
    return logits if network.point_head is None else logits + network.point_head(features, inputs)


class Residual(nnx.Module):
    """Two 3x3x3 convolutions, plus the input."""

    def __init__(self, cin: int, cout: int, factory: LayerFactory) -> None:
        self.first = factory.conv(cin, cout, 3)
        self.second = factory.conv(cout, cout, 3)
        self.shortcut = nnx.data(None) if cin == cout else factory.conv(cin, cout, 1)
        self.remat = factory.remat

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return recomputed(Residual._forward, self, x) if self.remat else self._forward(x)

    def _forward(self, x: SparseTensor) -> SparseTensor:
        y, residual = self.first(x, relu=True), x if self.shortcut is None else self.shortcut(x)
        if type(self.second) is LayerWithNorm:
            return self.second(y, residual=residual, relu=True)
        return add_residual(self.second(y), residual, relu=True)


class Down(nnx.Module):
    """Halves the resolution, then runs residual blocks."""

    def __init__(self, cin: int, cout: int, blocks: int, factory: LayerFactory) -> None:
        self.resample = factory.conv(cin, cin, 2, strides=2)
        self.blocks = factory.residuals(cin, cout, blocks)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        x = self.resample(x, relu=True)
        for block in self.blocks:
            x = block(x)
        return x


class Up(nnx.Module):
    """Doubles the resolution onto a skip's voxels, joins the skip, then runs residual blocks."""

    def __init__(self, cin: int, skip: int, cout: int, blocks: int, factory: LayerFactory) -> None:
        self.resample = factory.conv_transpose(cin, cout)
        self.blocks = factory.residuals(cout + skip, cout, blocks)

    def __call__(self, x: SparseTensor, skip: SparseTensor) -> SparseTensor:
        x = cat([self.resample(x, onto=skip, relu=True), skip])
        for block in self.blocks:
            x = block(x)
        return x
