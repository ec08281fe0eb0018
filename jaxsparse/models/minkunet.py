"""MinkUNet, in the form that Tang et al. (ECCV 2020) trained on SemanticKITTI."""

from typing import Any

from flax import nnx
from flax.typing import Dtype

from jaxsparse.errors import SparseError
from jaxsparse.models.blocks import Down, Parts, Up
from jaxsparse.ops import devoxelize, voxelize
from jaxsparse.tensor import SparseTensor, TensorField

_CHANNELS = (32, 32, 64, 128, 256, 256, 128, 96, 96)


class UNet(nnx.Module):
    """The stem, four stages, four ups and classifier that MinkUNet and SPVCNN share."""

    def __init__(self, in_features: int, num_classes: int, width: float, parts: Parts) -> None:
        if not 1 <= width * min(_CHANNELS) < float("inf"):
            raise SparseError(f"width must be at least 1/{min(_CHANNELS)}, not {width}")
        self.channels = c = tuple(int(width * channels) for channels in _CHANNELS)
        self.stem = nnx.List([parts.conv(in_features, c[0], 3), parts.conv(c[0], c[0], 3)])
        self.stages = nnx.List([Down(c[j], c[j + 1], 2, parts) for j in range(4)])
        self.ups = nnx.List([Up(c[4 + j], c[3 - j], c[5 + j], 2, parts) for j in range(4)])
        self.classifier = parts.linear(c[8], num_classes)

    def _run_stem(self, x: SparseTensor) -> SparseTensor:
        for layer in self.stem:
            x = layer(x, relu=True)
        return x

    def _run_stages(self, x: SparseTensor) -> list[SparseTensor]:
        return [x := stage(x) for stage in self.stages]


class MinkUNet(UNet):
    """A residual U-Net over five strides. It has 21,723,315 parameters for 4 inputs and 19 classes.

    Args:
      in_features: the input's channels.
      num_classes: the output's channels.
      width: scales every hidden channel count.
      dtype: the type to compute in, such as bfloat16. Parameters and statistics stay float32.
      remat: recompute each residual block in the backward pass, to save memory. The model then
        has reverse-mode derivatives only.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        width: float = 1.0,
        dtype: Dtype | None = None,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(in_features, num_classes, width, Parts(rngs, dtype, remat))

    def __call__(self, x: Any) -> Any:
        """Returns logits in the rows of x. Points are averaged into voxels, and read theirs."""
        if isinstance(x, TensorField):
            return devoxelize(self(voxelize(x)), x)
        stem = self._run_stem(x)
        *skips, y = stem, *self._run_stages(stem)
        for up in self.ups:
            y = up(y, skips.pop())
        return self.classifier(y)
