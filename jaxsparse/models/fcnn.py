"""The shape classifiers of MinkowskiEngine's ModelNet40 example."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype

from jaxsparse import nn, ops
from jaxsparse.errors import SparseError
from jaxsparse.extend import require_tensor
from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.blocks import LayerFactory, LayerWithNorm
from jaxsparse.tensor import Grid, SparseTensor, TensorField, cat
from jaxsparse.tensor.arguments import static_int

_HEAD = 512


class FCNN(nnx.Module):
    """Classifies whole clouds. It has 21,976,936 parameters for 3 inputs and 40 classes.

    Args:
      in_features: the input's channels.
      num_classes: the output's channels.
      channels: five widths: on the points, then at strides 2, 8, 32 and 128.
      embedding: the width that is pooled over each cloud.
      dropout: the rate in the head.
      dtype: the type to compute in, such as bfloat16. Parameters and statistics stay float32.

    Examples:
      >>> model = js.models.FCNN(1, 40, channels=(8,) * 5, embedding=16, rngs=nnx.Rngs(0))
      >>> points = js.data.collate([js.data.PointCloud(np.eye(3))], 0.5).points
      >>> nnx.eval_shape(lambda model, points: model(points), model, points).shape
      (1, 40)
    """

    @records_arguments
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        channels: Sequence[int] = (32, 48, 64, 96, 128),
        embedding: int = 1024,
        dropout: float = 0.5,
        dtype: Dtype | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if len(channels) != 5:
            raise SparseError(f"channels must be five widths, not {channels}")
        static_int(embedding, "embedding", 4)
        factory = LayerFactory(rngs, dtype)

        def dense(cin: int, cout: int) -> LayerWithNorm:
            return LayerWithNorm(factory.linear(cin, cout, use_bias=False), factory.norm(cout))

        self.stem = dense(in_features, channels[0])
        self.stages = nnx.List(
            [factory.conv(channels[i], channels[i + 1], 3, strides=2 if i else 1) for i in range(4)]
        )
        widths = sum(channels[1:]), embedding // 4, embedding // 2, embedding
        self.embed = nnx.List(
            [factory.conv(*io, 3, strides=2) for io in itertools.pairwise(widths)]
        )
        self.head = nnx.List([dense(2 * embedding, _HEAD), dense(_HEAD, _HEAD)])
        self.dropout = nn.Dropout(dropout, rngs=rngs)
        self.classifier = factory.linear(_HEAD, num_classes)

    def __call__(self, points: TensorField) -> jax.Array:
        """Returns logits [batch_size, classes]: zeros for an empty sample, NaN after a fault."""
        require_tensor(points, TensorField, type(self).__name__)
        x, scales = self._to_voxels(nn.leaky_relu(self.stem(points))), []
        for stage in self.stages:
            x = ops.max_pool(nn.leaky_relu(stage(x)), 3, 2)
            scales.append(self._to_points(x, points))
        x = ops.voxelize(cat(scales))
        for layer in self.embed:
            x = nn.leaky_relu(layer(x))
        y = self.dropout(nn.leaky_relu(self.head[0](_pooled(x))))
        return self.classifier(nn.leaky_relu(self.head[1](y))).feats

    def _to_voxels(self, points: TensorField) -> SparseTensor:
        return ops.voxelize(points)

    def _to_points(self, x: SparseTensor, points: TensorField) -> TensorField:
        return ops.devoxelize(x, points)


class SplatFCNN(FCNN):
    """`FCNN` that splats its points, and reads the four scales by linear interpolation.

    Without planned capacities (`CapacityPlan.grow_for`), those take eight rows for each point.

    Examples:
      >>> model = js.models.SplatFCNN(1, 40, channels=(8,) * 5, embedding=16, rngs=nnx.Rngs(0))
      >>> points = js.data.collate([js.data.PointCloud(np.eye(3))], 0.5).points
      >>> nnx.eval_shape(lambda model, points: model(points), model, points).shape
      (1, 40)
    """

    def _to_voxels(self, points: TensorField) -> SparseTensor:
        return ops.splat(points)

    def _to_points(self, x: SparseTensor, points: TensorField) -> TensorField:
        return ops.devoxelize(x, points, "linear")


def _pooled(x: SparseTensor) -> SparseTensor:
    """One row for each sample. As a tensor, it keeps empty samples and faults from batch norm."""
    batch = jnp.where(x.sample_mask, jnp.arange(x.batch_size, dtype=jnp.int32), -1)
    coords = jnp.stack([batch, jnp.zeros_like(batch)], axis=1)
    grid = Grid(coords=coords, stride=(1,), batch_size=x.batch_size, fault=x.fault)
    return SparseTensor(jnp.concatenate([ops.global_pool(x, r) for r in ("max", "mean")], 1), grid)
