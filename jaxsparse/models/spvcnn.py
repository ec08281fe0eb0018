"""SPVCNN (Tang et al., ECCV 2020): MinkUNet with a branch that stays on the points."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.typing import Dtype

from jaxsparse import nn
from jaxsparse.extend import Cause, fault_when, raise_if_known, require_tensor, tensor_on
from jaxsparse.kernels.indexing import take_rows
from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.blocks import LayerFactory, LayerWithNorm, classified
from jaxsparse.models.minkunet import UNet, UNetSizes
from jaxsparse.ops import devoxelize, voxelize
from jaxsparse.tensor import SparseTensor, Tensor, TensorField


class SPVCNN(UNet):
    """A sparse point-voxel network. It has 21,778,003 parameters for 4 inputs and 19 classes.

    The arguments are those of `MinkUNet`, and `dropout`, the rate before the first and third ups.

    Examples:
      >>> model = js.models.SPVCNN(4, 19, width=0.125, rngs=nnx.Rngs(0))
      >>> model.num_features, model.classifier.out_features
      (12, 19)
    """

    @records_arguments
    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        width: float = 1.0,
        dropout: float = 0.3,
        point_head: bool = False,
        dtype: Dtype | None = None,
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        factory = LayerFactory(rngs, dtype, remat)
        super().__init__(in_features, num_classes, width, factory, UNetSizes(), point_head)
        c = self._channels
        self.point_transforms = nnx.List(
            [
                LayerWithNorm(factory.linear(c[i], c[o]), factory.norm(c[o]))
                for i, o in ((0, 4), (4, 6), (6, 8))
            ]
        )
        self.dropout = nn.Dropout(dropout, rngs=rngs)

    def __call__(self, x: Any) -> Any:
        """Maps points or voxels [N, in_features] to logits [N, num_classes] in the same rows.

        A voxel counts as one point, at its low corner.
        """
        return classified(self, self.features(x), x)

    def features(self, x: Any) -> Any:
        """Maps points or voxels [N, in_features] to the head's input [N, num_features].

        The rows stay the same. The head is `classifier`, and `point_head` if there is one.
        """
        if isinstance(require_tensor(x, Tensor, "SPVCNN"), TensorField):
            return self._forward(x, voxelize(x))
        y = self._forward(*_corner_points(x))
        return tensor_on(y.feats, x.grid.with_fault(y.fault))

    def _forward(self, points: TensorField, voxels: SparseTensor) -> TensorField:
        def read(x: SparseTensor) -> TensorField:
            return devoxelize(x, points, mode="linear", normalize=True)

        def fuse(i: int, x: SparseTensor, branch: TensorField) -> TensorField:
            return read(x) + self.point_transforms[i](branch, relu=True)

        e0 = self._run_stem(voxels)
        p0 = read(e0)
        e1, e2, e3, e4 = self._run_stages(voxelize(p0, onto=e0))
        p1 = fuse(0, e4, p0)
        y2 = self.ups[1](self.ups[0](self.dropout(voxelize(p1, onto=e4)), e3), e2)
        p2 = fuse(1, y2, p1)
        y4 = self.ups[3](self.ups[2](self.dropout(voxelize(p2, onto=y2)), e1), e0)
        return fuse(2, y4, p2)


def _corner_points(x: SparseTensor) -> tuple[TensorField, SparseTensor]:
    """Returns x as points and as voxels, each sample moved to where float32 counts its cells.

    The move is a multiple of the coarsest stage's cell, so the network's result does not change.
    """
    lowest = jax.ops.segment_min(x.grid.places, x.batch, x.batch_size)
    cells = jnp.where(x.mask[:, None], x.grid.places - take_rows(lowest // 16 * 16, x.batch), 0)
    positions = cells.astype(jnp.float32) * np.array(x.stride, np.float32)
    inexact = fault_when({Cause.OUT_OF_RANGE: (positions >= 2**24) | (positions < 0)})
    grid = x.grid.with_fault(raise_if_known(inexact))
    grid = dataclasses.replace(grid, coords=jnp.column_stack([x.batch, cells]))
    return TensorField(x.feats, positions, x.batch, x.batch_size), tensor_on(x.feats, grid)
