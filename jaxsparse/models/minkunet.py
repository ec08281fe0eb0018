"""MinkUNet, in the form that Tang et al. (ECCV 2020) trained on SemanticKITTI."""

from typing import Any, NamedTuple

from flax import nnx
from flax.typing import Dtype

from jaxsparse.errors import SparseError
from jaxsparse.extend import require_tensor
from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.blocks import Down, LayerFactory, PointHead, Up, classified
from jaxsparse.ops import devoxelize, voxelize
from jaxsparse.tensor import SparseTensor, Tensor, TensorField

CHANNELS: tuple[int, ...] = (32, 32, 64, 128, 256, 256, 128, 96, 96)


class UNetSizes(NamedTuple):
    """The stem's window sizes, the blocks of the stages and ups, and the channels after each."""

    stem: tuple[int, ...] = (3, 3)
    depths: tuple[int, ...] = (2,) * 8
    channels: tuple[int, ...] = CHANNELS


class UNet(nnx.Module):
    """The stem, four stages, four ups and classifier that the MinkUNets and SPVCNN share."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        width: float,
        factory: LayerFactory,
        sizes: UNetSizes,
        point_head: bool,
    ) -> None:
        stem, depths, channels = sizes
        if not 1 <= width * min(channels) < float("inf"):
            raise SparseError(f"width must be at least 1/{min(channels)}, not {width}")
        self._channels = c = tuple(int(width * count) for count in channels)
        self.stem = nnx.List(
            [factory.conv(c[0] if i else in_features, c[0], size) for i, size in enumerate(stem)]
        )
        self.stages = nnx.List([Down(c[j], c[j + 1], depths[j], factory) for j in range(4)])
        self.ups = nnx.List(
            [Up(c[4 + j], c[3 - j], c[5 + j], depths[4 + j], factory) for j in range(4)]
        )
        self.classifier = factory.linear(c[8], num_classes)
        self.point_head = nnx.data(None)
        if point_head:
            self.point_head = PointHead(c[8] + in_features, max(c[8], 32), num_classes, factory)

    def __call__(self, x: Any) -> Any:
        """Maps voxels or points [N, in_features] to logits [N, num_classes] in the same rows.

        Points are averaged into voxels. With no `point_head`, each gets its voxel's logits.
        """
        if isinstance(x, TensorField) and self.point_head is None:
            return devoxelize(self(voxelize(x)), x)
        return classified(self, self.features(x), x)

    @property
    def num_features(self) -> int:
        """The channels of `features`."""
        return self._channels[-1]

    def features(self, x: Any) -> Any:
        """Maps voxels or points [N, in_features] to the head's input [N, num_features].

        The rows stay the same. The head is `classifier`, and `point_head` if there is one.
        """
        if isinstance(require_tensor(x, Tensor, type(self).__name__), TensorField):
            return devoxelize(self._run_unet(voxelize(x)), x)
        return self._run_unet(x)

    def _run_unet(self, x: SparseTensor) -> SparseTensor:
        stem = self._run_stem(x)
        *skips, y = stem, *self._run_stages(stem)
        for up in self.ups:
            y = up(y, skips.pop())
        return y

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
      point_head: adds three dense layers that see each point's own input beside the network's
        features, so that the points of one voxel can get different classes.
      dtype: the type to compute in, such as bfloat16. Parameters and statistics stay float32.
      remat: recompute each residual block in the backward pass, to save memory. The model then
        has reverse-mode derivatives only.

    Examples:
      >>> model = js.models.MinkUNet(1, 5, width=0.125, rngs=nnx.Rngs(0))
      >>> points = js.data.collate([js.data.PointCloud(np.eye(3))], 0.5).points
      >>> nnx.eval_shape(lambda model, points: model(points), model, points).feats.shape  # padded
      (64, 5)
    """

    @records_arguments
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        width: float = 1.0,
        point_head: bool = False,
        dtype: Dtype | None = None,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        factory = LayerFactory(rngs, dtype, remat)
        super().__init__(in_features, num_classes, width, factory, UNetSizes(), point_head)
