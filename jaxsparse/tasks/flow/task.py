"""Scene flow as a task for the training loop."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsparse import ops
from jaxsparse.data import Augmentation, Batch, PointCloud
from jaxsparse.data.pairs import Pair, PairDataset, transform
from jaxsparse.errors import SparseError
from jaxsparse.models.flow.network import SceneFlow, flow_at_points, voxel_corners
from jaxsparse.models.flow.rigid_bodies import clusters, nearest, rigid_bodies
from jaxsparse.tasks.base import Batches, Sample, Task
from jaxsparse.tasks.flow import losses, pairs
from jaxsparse.tasks.flow.scores import FlowScores
from jaxsparse.tasks.losses import cross_entropy
from jaxsparse.tasks.report import Report
from jaxsparse.tasks.settings import Settings
from jaxsparse.tensor import Fault, SparseTensor, TensorField
from jaxsparse.tensor.arguments import static_int
from jaxsparse.tensor.field import BLOCK

_SCORED_POINTS = 8192
_WEAK_AUGMENTATION = Augmentation(rotation=0, scale=(1, 1), shift=0.25)


class _Truth(NamedTuple):
    given: Pair  # The points that the network gets.
    scored: Pair  # Random points of the source, and the whole target.


class FlowEstimation(Task):
    """Trains a `SceneFlow` on a `PairDataset`, and scores 8,192 random points of each source.

    A model with `weak=True` learns from ego-motion and foreground labels and never sees a true
    flow. Its background then takes the ego-motion, and each cluster its own rigid motion.

    Args:
      model: only its settings are kept.
      icp: refines those motions against the target.
      min_cluster: the fewest voxels of a cluster.
    """

    def __init__(self, model: SceneFlow, *, icp: bool = False, min_cluster: int = 30) -> None:
        if icp and not model.weak:
            raise SparseError("ICP refines rigid motions, which only the weak model estimates")
        self._weak, self._voxel_size = model.weak, model.voxel_size
        self._max_voxels = model.max_voxels
        self._icp, self._min_cluster = icp, static_int(min_cluster, "min_cluster", 1)

    def description(self) -> dict[str, Any]:
        """Adds the model's settings, `icp` and `min_cluster`."""
        return super().description() | {
            "weak": self._weak,
            "voxel_size": self._voxel_size,
            "max_voxels": self._max_voxels,
            "icp": self._icp,
            "min_cluster": self._min_cluster,
        }

    def sample(
        self, dataset: PairDataset, index: int, settings: Settings, rng: np.random.Generator | None
    ) -> Sample:
        """Returns a point of each voxel of both scans, and in evaluation the points to score."""
        if settings.voxel_size != self._voxel_size:
            raise SparseError(
                f"the model was made for voxels of {self._voxel_size}, not {settings.voxel_size}"
            )
        if settings.transforms:
            raise SparseError("scene flow takes no transforms, as they see one cloud of a pair")
        if rng is None:
            return self._for_evaluation(pairs.in_view(dataset[index], dataset.ground), index)
        ground = None if self._weak and rng.random() < 0.25 else dataset.ground
        pair = pairs.in_view(dataset[index], ground)
        if settings.crop is not None:
            pair = pairs.cropped(pair, settings.crop, rng)
        if augmentation := settings.augmentation or (_WEAK_AUGMENTATION if self._weak else None):
            pair = pairs.augmented(pair, augmentation, rng)
        most = min(self._max_voxels, settings.max_points or self._max_voxels)
        pair = pairs.one_in_each_voxel(pair, self._voxel_size, most, rng)
        return Sample((self._given(pair.source, **self._targets(pair)), self._given(pair.target)))

    def loss(
        self, model: SceneFlow, batches: Batches, axis_name: Hashable | None
    ) -> tuple[jax.Array, Fault]:
        """Returns the error of the flow, or the weak model's sum of losses, and the fault."""
        if self._weak:
            return self._weak_loss(model, batches, axis_name)
        source, target = (batch.points for batch in batches)
        result, (truth, known) = model(source, target), batches[0].targets["flow"]
        truth, known = (_at_voxels(x, source, result.refined) for x in (truth, known[:, None]))
        coarse, refined = (
            losses.flow_loss(flow.feats, truth, known[:, 0] > 0, axis_name)
            for flow in (result.coarse, result.refined)
        )
        return coarse + refined, result.fault

    def predict(self, model: SceneFlow, batches: Batches) -> tuple[dict[str, jax.Array], Fault]:
        """Returns the arrays that `score` needs, by name, and the fault."""
        source, target, scored = (batch.points for batch in batches)
        result = model(source, target)
        offset = ops.gather(BLOCK * (batches[2].origin - batches[0].origin), scored.batch)
        scored = losses.points_at(scored.positions + offset, scored.mask, scored)
        flow = flow_at_points(result.refined, scored, model.neighbours, model.voxel_size)
        arrays = {"scored": flow.feats}
        if result.logits is not None and result.ego is not None:
            arrays |= {"given": result.flow.feats, "ego": result.ego.motion[0]}
            arrays["source"] = ops.devoxelize(result.logits[0], source).feats.argmax(axis=1)
            arrays["target"] = ops.devoxelize(result.logits[1], target).feats.argmax(axis=1)
        return arrays, flow.fault

    def score(self, results: Iterable[tuple[Sample, Any]]) -> Report:
        """Pools the errors of the model and of two baselines. `record()` has them by name."""
        scores = FlowScores()
        for sample, arrays in results:
            scored = sample.truth.scored
            xyz, ends = scored.source.xyz, scored.target.xyz
            if len(xyz) == 0:
                continue
            flows = {"model": arrays["scored"][: len(xyz)], "zero": np.zeros_like(xyz)}
            flows["nearest"] = ends[nearest(ends, xyz)] - xyz if len(ends) else flows["zero"]
            if self._weak:
                flows["unrigid"] = flows["model"]
                flows["model"] = self._rigid_flow(sample.truth, arrays, scores)
            scores.add(scored.flow, **flows)
        return scores

    def _for_evaluation(self, pair: Pair, index: int) -> Sample:
        if pair.flow is None:
            raise SparseError("evaluation needs a true flow, or poses and labels")
        rng = np.random.default_rng(index)
        scored = pair.select(pairs.random_rows(len(pair.source), _SCORED_POINTS, rng), slice(None))
        given = pairs.one_in_each_voxel(pair, self._voxel_size, self._max_voxels, rng)
        clouds = (PointCloud(c.xyz) for c in (given.source, given.target, scored.source))
        return Sample(tuple(map(self._given, clouds)), truth=_Truth(given, scored))

    def _given(self, cloud: PointCloud, **targets: Any) -> PointCloud:
        labels = cloud.labels if self._weak else None
        return PointCloud(cloud.xyz, cloud.xyz.astype(np.float32), labels, targets=targets)

    def _targets(self, pair: Pair) -> dict[str, np.ndarray]:
        xyz, labels = pair.source.xyz, pair.source.labels
        if not self._weak:
            if pair.flow is None:
                raise SparseError("full supervision needs a true flow, or poses and labels")
            return {"flow": np.where(np.isfinite(pair.flow), pair.flow, np.nan)}
        if pair.ego is None or labels is None or pair.target.labels is None:
            raise SparseError("weak supervision needs both scans' poses and labels")
        corners = np.floor(xyz / self._voxel_size) * self._voxel_size
        cluster = clusters(xyz, labels == 1, min_size=self._min_cluster)
        return {"ego_flow": transform(pair.ego, corners) - corners, "cluster": cluster}

    def _weak_loss(
        self, model: SceneFlow, batches: Batches, axis_name: Hashable | None
    ) -> tuple[jax.Array, Fault]:
        (source, target), (first, second) = (batch.points for batch in batches), batches
        result = model(source, target, background=(first.labels == 0, second.labels == 0))
        assert result.logits is not None
        assert result.ego is not None
        labels = [_voxel_labels(*both) for both in zip(batches, result.logits, strict=True)]
        foreground = sum(
            cross_entropy(logits.feats, label, axis_name=axis_name) / 2
            for logits, label in zip(result.logits, labels, strict=True)
        )

        voxels = ops.voxelize(first.points, onto=result.refined, reduce="first")
        corners = voxel_corners(voxels, model.voxel_size)
        still = jnp.where(labels[0] == 0, voxels.batch, -1)
        ego_flow = _at_voxels(first.targets["ego_flow"].values, source, voxels)
        ego = losses.ego_loss(result.ego.motion, corners, ego_flow, still, axis_name)
        inlier = losses.inlier_loss(result.ego, axis_name)

        chamfer = losses.chamfer_loss(
            losses.points_at(source.feats + result.flow.feats, first.labels == 1, source),
            losses.points_at(target.feats, second.labels == 1, target),
            axis_name,
        )
        most = max(self._max_voxels // self._min_cluster, 1)  # Clusters in one sample.
        own = first.targets["cluster"].values
        cluster = jnp.where(source.mask & (own >= 0), source.batch * most + own, -1)
        rigidity = losses.rigidity_loss(
            source.feats, result.flow.feats, cluster, most * source.batch_size, axis_name
        )
        return foreground + ego + 0.005 * inlier + 0.5 * chamfer + rigidity, result.fault

    def _rigid_flow(self, truth: _Truth, arrays: Any, scores: FlowScores) -> np.ndarray:
        """Returns the flow of the scored points, and scores the foreground and the ego-motion."""
        (given, scored), xyz = truth, truth.scored.source.xyz
        start, end = given.source.xyz, given.target.xyz
        foreground = arrays["source"][: len(start)] == 1
        target = (end, arrays["target"][: len(end)] == 1) if self._icp else None
        flow = arrays["given"][: len(start)]
        bodies = rigid_bodies(
            start, flow, foreground, arrays["ego"], target=target, min_size=self._min_cluster
        )
        closest = nearest(start, xyz)
        if scored.ego is not None:
            scores.add_motion(bodies.motions[0], scored.ego)
        if scored.source.labels is not None:
            scores.add_foreground(foreground[closest], scored.source.labels)
        return bodies._replace(body=bodies.body[closest]).flow(xyz, arrays["scored"][: len(xyz)])


def _at_voxels(values: jax.Array, points: TensorField, voxels: SparseTensor) -> jax.Array:
    """Returns the values [N, C] of each voxel's first point."""
    field = points.replace(feats=values.astype(jnp.float32))
    return ops.voxelize(field, onto=voxels, reduce="first").feats


def _voxel_labels(batch: Batch, voxels: SparseTensor) -> jax.Array:
    # Counted from 1, so that the zeros of padding come out as -1.
    return _at_voxels(batch.labels[:, None] + 1, batch.points, voxels)[:, 0].astype(jnp.int32) - 1
