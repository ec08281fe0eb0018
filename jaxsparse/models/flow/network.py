"""The network of "Weakly Supervised Learning of Rigid 3D Scene Flow" (Gojcic et al., CVPR 2021)."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype

from jaxsparse import ops
from jaxsparse.errors import SparseError
from jaxsparse.extend import (
    mark_fault,
    require_same_space,
    require_tensor,
    tensor_on,
    unchecked_tensor,
)
from jaxsparse.models.arguments import records_arguments
from jaxsparse.models.flow.layers import FlowBackbone, FlowLayerFactory, ForegroundHead, Refiner
from jaxsparse.models.flow.matching import Cloud, EgoMotion, drawn_rows, ego_motion, soft_flow
from jaxsparse.tensor import Fault, SparseTensor, Tensor, TensorField
from jaxsparse.tensor.arguments import as_array, static_int
from jaxsparse.tensor.field import BLOCK


class Flow(NamedTuple):
    """What `SceneFlow` returns. Flows are in metres.

    Attributes:
      flow: in the source's rows. Points interpolate the refined flow; voxels have it as it is.
      coarse: on the source's voxels, from the matches alone.
      refined: on the same voxels.
      logits: of background and foreground, on the source's and on the target's voxels, if `weak`.
      ego: the motion of the background, if `weak`.
    """

    flow: Any
    coarse: SparseTensor
    refined: SparseTensor
    logits: tuple[SparseTensor, SparseTensor] | None = None
    ego: EgoMotion | None = None

    @property
    def fault(self) -> Fault:
        """What has gone wrong with either cloud, if anything."""
        return self.flow.fault


class SceneFlow(nnx.Module):
    """Estimates where each point of one scan is in the next. It has 8,073,729 parameters.

    Args:
      weak: adds the heads for foreground and ego-motion, which make 8,078,149.
      width: scales the channels.
      absolute: gives the backbone xyz, as the paper does. Otherwise it sees ones in place of x and
        z, so that a shape looks the same wherever it stands, which short runs learn sooner.
      voxel_size: the inputs' finest cell, in metres.
      max_voxels: the most that one cloud may have; more are an overflow. Matching takes time
        in proportion to its square.
      ego_voxels: the background voxels of each cloud that the ego-motion is fitted to.
      max_flow: voxels this many metres apart never match; for the ego-motion, 5 at most.
      temperature: the least softness of the matches. The paper has 0.025 on FlyingThings3D.
      neighbours: the voxels that a point's flow is read from. The paper has 36 there.
      dtype: the type that the backbone computes in. Matches and flows stay float32.

    Examples:
      >>> model = js.models.SceneFlow(width=0.125, voxel_size=0.5, rngs=nnx.Rngs(0))
      >>> scan = js.data.collate([js.data.PointCloud(np.eye(3), np.eye(3))], 0.5).points
      >>> nnx.eval_shape(lambda model, scan: model(scan, scan).flow, model, scan).feats.shape
      (64, 3)
    """

    @records_arguments
    def __init__(
        self,
        *,
        weak: bool = False,
        width: float = 1.0,
        absolute: bool = True,
        voxel_size: float = 0.1,
        max_voxels: int = 8192,
        ego_voxels: int = 1024,
        max_flow: float = 10.0,
        temperature: float = 0.03,
        neighbours: int = 3,
        dtype: Dtype | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        if not 1 / 64 <= width < math.inf:
            raise SparseError(f"width must be 1/64 or more, not {width}")
        sizes = {"voxel_size": voxel_size, "max_flow": max_flow, "temperature": temperature}
        for name, value in sizes.items():
            if not 0 < value < math.inf:
                raise SparseError(f"{name} must be a positive number, not {value}")
        self.weak, self.absolute, self.voxel_size = weak, absolute, voxel_size
        self.max_flow, self.temperature = max_flow, temperature
        self.max_voxels = static_int(max_voxels, "max_voxels", 1)
        self.ego_voxels = static_int(ego_voxels, "ego_voxels", 1)
        self.neighbours = static_int(neighbours, "neighbours", 1)

        factory, narrow = FlowLayerFactory(rngs, dtype), int(64 * width)
        self.backbone = FlowBackbone(narrow, int(128 * width), factory)
        self.refiner = Refiner(narrow, FlowLayerFactory(rngs))
        self.epsilon = nnx.Param(jnp.float32(-5))
        if weak:
            self.foreground = ForegroundHead(narrow, factory)
            self.alpha, self.beta = nnx.Param(jnp.float32(-5)), nnx.Param(jnp.float32(-5))

    def __call__(
        self, source: Tensor[Any], target: Tensor[Any], *, background: tuple[Any, Any] | None = None
    ) -> Flow:
        """Runs on two batches of points or voxels whose features are xyz, in metres.

        A voxel takes its first point. The clouds may come straight from `collate`: the features
        show how far it has moved each.

        Args:
          source: the earlier scans, with features [N, 3].
          target: the later ones, sample for sample, with features [M, 3].
          background: for `weak`, bool [N] and [M]: where to look for the ego-motion. The default
            is the predicted background.

        Returns:
          A `Flow`, whose `flow` has features [N, 3].
        """
        voxels = _voxels(source, "source"), _voxels(target, "target")
        require_same_space(voxels[0].grid, voxels[1].grid, "SceneFlow")
        # One pass for both clouds halves the graph, and samples never meet in it.
        both = _stacked(*voxels)
        if not self.absolute:
            both = both.replace(feats=both.feats.at[:, ::2].set(1))
        both = self.backbone(both)
        feats = _unstacked(both, *voxels)
        padded = [
            ops.to_padded(
                x.replace(
                    feats=jnp.concatenate([voxel_corners(v, self.voxel_size), x.feats], axis=1)
                ),
                rows=min(self.max_voxels, x.grid.rows),
            )
            for x, v in zip(feats, voxels, strict=True)
        ]
        clouds = [Cloud(p.feats[..., 3:], p.feats[..., :3], p.mask) for p in padded]
        fault = padded[0].fault | padded[1].fault

        softness = jnp.exp(self.epsilon[...]) + self.temperature
        matched = soft_flow(clouds[0], clouds[1], softness, self.max_flow)
        coarse = ops.from_padded(matched, feats[0]).with_fault(fault)
        refined = self.refiner(coarse)
        flow: Tensor[Any] = refined
        if isinstance(source, TensorField):
            flow = flow_at_points(refined, source, self.neighbours, self.voxel_size)
        if not self.weak:
            return Flow(flow, coarse, refined)

        logits = _unstacked(self.foreground(both).with_fault(fault), *voxels)
        for side, cloud in enumerate((source, target)):
            if background is None:
                still = logits[side].feats[:, 0] >= logits[side].feats[:, 1]
            else:
                still = _on_voxels(background[side], cloud, voxels[side])
            still = ops.gather(still, padded[side].index)
            rows = drawn_rows(padded[side].places, still, self.ego_voxels, salt=side * 0x3C6EF372)
            clouds[side] = _taken(clouds[side], rows)
        reach = min(self.max_flow, 5.0)
        ego = ego_motion(clouds[0], clouds[1], self.alpha[...], self.beta[...], reach)
        ego = jax.tree.map(lambda array: mark_fault(array, fault), ego)
        return Flow(flow, coarse, refined, logits, ego)


def voxel_corners(voxels: SparseTensor, voxel_size: float) -> jax.Array:
    """Returns [N, 3]: the lower corners, in metres, of voxels whose features are xyz."""
    cells = voxels.coords[:, 1:].astype(jnp.float32)
    blocks = jnp.round((jax.lax.stop_gradient(voxels.feats) / voxel_size - cells) / BLOCK)
    return jnp.where(voxels.mask[:, None], (cells + BLOCK * blocks) * voxel_size, 0)


def flow_at_points(
    flow: SparseTensor, points: TensorField, neighbours: int, voxel_size: float
) -> TensorField:
    """Gives each point the mean of its nearest voxels, weighted by 1 / distance."""
    index, distance = ops.knn(flow, points, neighbours)
    weights = 1 / (distance * voxel_size + 1e-7)
    total = weights.sum(axis=1, keepdims=True)
    weights /= jnp.where(total > 0, total, 1)
    feats = (ops.gather(flow.feats, index) * weights[..., None]).sum(axis=1)
    return points.with_fault(flow.fault).replace(feats=feats)


def _voxels(cloud: Tensor[Any], name: str) -> SparseTensor:
    require_tensor(cloud, Tensor, f"SceneFlow's {name}")
    if cloud.feats.shape[1] != 3 or cloud.layout.ndim != 3:
        raise SparseError(
            f"SceneFlow's {name} must be 3-D with xyz as its 3 features, not "
            f"{cloud.layout.ndim}-D with {cloud.feats.shape[1]}"
        )
    if isinstance(cloud, TensorField):
        return ops.voxelize(cloud, reduce="first")
    assert isinstance(cloud, SparseTensor)
    if cloud.stride != (1, 1, 1):
        raise SparseError(f"SceneFlow's {name} must have stride 1, not {cloud.stride}")
    return cloud


def _on_voxels(flags: Any, cloud: Tensor[Any], voxels: SparseTensor) -> jax.Array:
    flags = as_array(flags, "background")
    if flags.shape != cloud.mask.shape or flags.dtype != bool:
        raise SparseError(
            f"background must be bool [{len(cloud.mask)}], one for each row; got {flags.dtype} "
            f"{flags.shape}"
        )
    if not isinstance(cloud, TensorField):
        return flags
    field = cloud.replace(feats=flags[:, None].astype(jnp.float32))
    return ops.voxelize(field, onto=voxels, reduce="first").feats[:, 0] > 0


def _stacked(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Returns a batch of a's samples and then b's."""
    later = b.coords.at[:, 0].set(jnp.where(b.mask, b.batch + a.batch_size, -1))
    coords = jnp.concatenate([a.coords, later])
    grid = dataclasses.replace(a.grid, coords=coords, batch_size=2 * a.batch_size)
    rows = {stride: n + b.capacities.get(stride, b.grid.rows) for stride, n in a.capacities.items()}
    grid = grid.with_capacities(rows).with_fault(b.fault)
    return tensor_on(jnp.concatenate([a.feats, b.feats]), grid, masked=True)


def _unstacked(
    both: SparseTensor, a: SparseTensor, b: SparseTensor
) -> tuple[SparseTensor, SparseTensor]:
    first, second = jnp.split(both.feats, [a.grid.rows])
    return (
        unchecked_tensor(first, a.grid.with_fault(both.fault)),
        unchecked_tensor(second, b.grid.with_fault(both.fault)),
    )


def _taken(cloud: Cloud, rows: jax.Array) -> Cloud:
    samples, length = cloud.mask.shape
    index = jnp.where(rows >= 0, rows + length * jnp.arange(samples)[:, None], -1)
    feats, xyz = (ops.gather(jax.lax.collapse(array, 0, 2), index) for array in cloud[:2])
    return Cloud(feats, xyz, rows >= 0)
