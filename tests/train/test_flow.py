import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax import nnx
from jax.sharding import PartitionSpec as P
from scipy.spatial.transform import Rotation
from scipy.special import log_softmax

import jaxsparse as js
from jaxsparse import nn
from jaxsparse.data import Augmentation, PointCloud
from jaxsparse.data.pairs import Pair, PairDataset
from jaxsparse.tasks.flow import pairs as flow_pairs
from jaxsparse.tasks.flow.scores import FlowScores, motion_errors
from jaxsparse.tasks.flow.task import FlowEstimation
from jaxsparse.train import Settings
from tests import flow_oracle as oracle
from tests.helpers import assert_close, mesh_of

SIZE = 0.25
SETTINGS = Settings(
    steps=1, batch_size=4, voxel_size=SIZE, augmentation=Augmentation(rotation=0, scale=(1, 1))
)


class Scenes(PairDataset):
    """Backgrounds with two cars, one car, nothing at all, and a car too small for any loss."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rng, cars = np.random.default_rng(index), [(60, 45), (90,), (), (8,)][index]
        ego = oracle.random_motion(rng, 0.05)
        parts = [rng.uniform(-3, 3, ([70, 40, 0, 20][index], 3))]
        parts += [rng.uniform(0, 1.2, (n, 3)) + 4 * i for i, n in enumerate(cars)]
        xyz = np.vstack(parts)
        labels = np.where(np.arange(len(xyz)) < len(parts[0]), 0, 1)
        ends = oracle.apply(ego, xyz) + 0.4 * labels[:, None]
        labels[:5] = -1
        flow = np.where(labels[:, None] < 0, np.nan, ends - xyz)
        return Pair(
            PointCloud(xyz, labels=labels), PointCloud(ends, labels=labels), flow=flow, ego=ego
        )


@functools.cache
def shallow(weak):
    """The heads, with single layers in place of the deep parts, which compile slowly."""

    def build():
        rngs = nnx.Rngs(0)
        model = js.models.SceneFlow(weak=weak, width=1 / 16, voxel_size=SIZE, rngs=rngs)
        model.backbone, model.refiner = nn.Linear(3, 4, rngs=rngs), nn.Linear(3, 3, rngs=rngs)
        model.foreground = nn.Linear(4, 2, rngs=rngs)
        return model

    model = oracle.seeded(build, np.random.default_rng(0))
    model.epsilon[...] -= 2
    return model


def samples_of(task, rng):
    return [task.sample(Scenes(), i, SETTINGS, rng) for i in range(4)]


def loss_and_gradient(model, task, samples, devices):
    graph, params = nnx.split(model)
    batches = []
    for clouds in zip(*(sample.clouds for sample in samples), strict=True):
        batch = js.data.collate(clouds, SETTINGS.voxel_size, devices, 4)
        feats = np.where(batch.points.batch[..., None] >= 0, batch.points.feats, np.nan)
        points = js.TensorField._unchecked(feats, batch.points._layout)
        batches.append(dataclasses.replace(batch, points=points))

    def loss(params, batches, axis):
        return task.loss(nnx.merge(graph, params), batches, axis)[0]

    def on_device(params, batches):
        return jax.value_and_grad(loss)(params, js.squeeze_shard(batches), "data")

    specs = {"mesh": mesh_of(devices), "in_specs": (P(), P("data")), "out_specs": P()}
    return jax.device_get(jax.jit(jax.shard_map(on_device, **specs))(params, batches))


def expected_loss(params, weak):
    """The loss of `shallow`, pair by pair, in float64."""

    def layer(name, x):
        return x @ params[name]["kernel"] + params[name]["bias"]

    terms = {key: [] for key in ("coarse", "refined", "ego", "chamfer", "rigid")}
    entropy, unmatched = ([], []), ([], [])
    for index in 0, 1, 3:
        pair = flow_pairs.one_in_each_voxel(Scenes()[index], SIZE, 1000, None)
        xyz, labels = zip(*((c.xyz, c.labels) for c in (pair.source, pair.target)), strict=True)
        corners, feats = (
            [SIZE * np.floor(x / SIZE) for x in xyz],
            [layer("backbone", x) for x in xyz],
        )
        coarse = oracle.soft_flow(*feats, *corners, np.exp(params["epsilon"]) + 0.03)
        refined = layer("refiner", coarse)
        for key, flow in ("coarse", coarse), ("refined", refined):
            terms[key] += np.abs(flow - pair.flow)[labels[0] >= 0].tolist()
        if not weak:
            continue
        drawn = [x[label == 0] for x, label in zip(feats + corners, labels * 2, strict=True)]
        motion, matches = oracle.ego_motion(*drawn, params["alpha"], params["beta"])
        terms["ego"] += np.abs(oracle.apply(motion - pair.ego, drawn[2])).tolist()
        for side, label in enumerate(labels):
            logs = log_softmax(layer("foreground", feats[side]), axis=1)
            entropy[side].extend(-logs[label >= 0, label[label >= 0]])
            unmatched[side].extend(1 - matches.sum(axis=1 - side))
        flow, cars = oracle.interpolate(corners[0], refined, xyz[0]), labels[0] == 1
        if index < 3:
            terms["chamfer"].append(oracle.chamfer((xyz[0] + flow)[cars], xyz[1][labels[1] == 1]))
            for car in cars & (xyz[0][:, 0] < 2), cars & (xyz[0][:, 0] > 2):
                if car.any():
                    terms["rigid"].append((xyz[0][car], flow[car]))
    if not weak:
        return np.mean(terms["coarse"]) + np.mean(terms["refined"]), []
    total = sum(map(np.mean, entropy)) / 2 + np.mean(terms["ego"])
    total += 0.005 * sum(map(np.mean, unmatched)) + 0.5 * np.mean(terms["chamfer"])
    return total, terms["rigid"]


@pytest.mark.parametrize("weak", [False, True])
def test_the_loss_and_gradient_on_uneven_and_empty_shards_are_the_whole_batchs(weak, rng):
    model = shallow(weak)
    task = FlowEstimation(model)
    loss, grads = loss_and_gradient(model, task, samples_of(task, rng), 4 if weak else 2)
    params = jax.tree.map(np.float64, nnx.to_pure_dict(nnx.state(model)))
    total, cars = expected_loss(params, weak)
    assert len(cars) == 3 * weak
    assert_close(loss, total + sum(oracle.rigidity(*car) for car in cars) / 3, 2e-5)

    fits = [oracle.apply(oracle.kabsch(xyz, xyz + flow), xyz) for xyz, flow in cars]

    def with_fixed_fits(way, step):
        total, cars = expected_loss(jax.tree.map(lambda p, w: p + step * w, params, way), weak)
        gaps = (np.abs(sum(car) - fit).mean() for car, fit in zip(cars, fits, strict=True))
        return total + sum(gaps) / 3

    grads, still = nnx.to_pure_dict(grads), jax.tree.map(np.zeros_like, params)
    for name in params:
        way = still | {name: jax.tree.map(lambda p: rng.normal(size=p.shape), params[name])}
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, grads, way)))
        expected = (with_fixed_fits(way, 1e-6) - with_fixed_fits(way, -1e-6)) / 2e-6
        assert slope == pytest.approx(expected, rel=5e-3, abs=1e-6), name


def test_a_weak_evaluation_scores_rigid_flow_and_both_baselines():
    task, results, rows = FlowEstimation(shallow(True)), [], []
    for sample in samples_of(task, None):
        given, scored = sample.truth
        arrays = {
            "scored": np.nan_to_num(scored.flow) + np.array([0.2, 0, 0]),
            "given": np.nan_to_num(given.flow),
            "ego": given.ego,
            "source": given.source.labels.clip(0),
            "target": given.target.labels.clip(0),
        }
        results.append((sample, arrays))
        for start, flow in zip(scored.source.xyz, scored.flow, strict=True):
            closest = min(scored.target.xyz - start, key=np.linalg.norm)
            rows.append([np.linalg.norm(flow), np.linalg.norm(flow - closest)])
    scores = task.score(results)
    record = scores.record()
    assert_close([record["zero_epe3d"], record["nearest_epe3d"]], np.nanmean(rows, axis=0))
    assert record["unrigid_epe3d"] == pytest.approx(0.2)
    assert record["epe3d"] == pytest.approx(0.2 * 8 / scores.points)  # The car of 8 is no cluster.
    assert (record["rte"], record["rre"], record["foreground_iou"]) == (0, 0, 1)
    assert f"{record['nearest_epe3d']:.3f}" in str(scores).splitlines()[-1]


def test_metrics(rng):
    lengths, errors = np.c_[[0.1, 2, 0.1, 4, 1, 10, np.nan]], [0.04, 0.09, 0.09, 0.35, 0.2, 0.2, 9]
    scores, truth = FlowScores(), lengths * [0, 0.6, 0.8]
    with pytest.raises(js.SparseError, match="known flow"):
        scores.record()
    for rows in slice(2), slice(2, None):
        scores.add(truth[rows], model=(truth + np.c_[errors] * [1, 0, 0])[rows])
    expected = {"epe3d": 0.97 / 6, "acc3ds": 3 / 6, "acc3dr": 5 / 6, "outliers": 4 / 6}
    assert scores.record() == pytest.approx(expected)
    a, b = oracle.random_motion(rng), oracle.random_motion(rng)
    angle = np.degrees(Rotation.from_matrix(a[:3, :3].T @ b[:3, :3]).magnitude())
    assert motion_errors(a, b) == pytest.approx((np.linalg.norm((a - b)[:3, 3]), angle))


def test_augmentation_keeps_flow_and_ego_motion_true(rng):
    before = Scenes()[0]
    for _ in range(4):
        pair = flow_pairs.augmented(before, Augmentation(mirror=True, shift=0.25), rng)
        assert_close((pair.source.xyz + pair.flow)[5:], pair.target.xyz[5:])
        assert_close(pair.ego, oracle.kabsch(pair.source.xyz[:70], pair.target.xyz[:70]))
        assert np.corrcoef(pair.source.xyz[:, 1], before.source.xyz[:, 1])[0, 1] > 0.9999
    with pytest.raises(js.SparseError, match="jitter"):
        flow_pairs.augmented(before, Augmentation(jitter=0.1), rng)
    for name in ("elastic", "dropout", "colour"):
        with pytest.raises(js.SparseError, match=f"takes no {name}"):
            flow_pairs.augmented(before, Augmentation(**{name: 0.2}), rng)


def test_samples_are_cut_to_size_or_refused(rng):
    class Bare(Scenes):
        ground = -1.4

        def __getitem__(self, index):
            return Pair(*[PointCloud([[0, -1.4, 0], [0, 0, 35], [0, 0, -40]])] * 2)

    assert flow_pairs.in_view(Bare()[0], Bare.ground).target.xyz.tolist() == [[0, 0, -40]]
    full, weak = FlowEstimation(shallow(False)), FlowEstimation(shallow(True))
    few = full.sample(Scenes(), 0, dataclasses.replace(SETTINGS, max_points=20), rng)
    assert [len(cloud) for cloud in few.clouds] == [20, 20]
    narrow = full.sample(Scenes(), 0, dataclasses.replace(SETTINGS, crop=2), rng)
    assert np.ptp(narrow.clouds[0].xyz[:, ::2], axis=0).max() <= 2
    for task, draw, message in (full, rng, "full"), (weak, rng, "weak"), (weak, None, "evaluation"):
        with pytest.raises(js.SparseError, match=f"^{message} .*needs"):
            task.sample(Bare(), 0, SETTINGS, draw)
    with pytest.raises(js.SparseError, match=r"voxels of 0\.25"):
        full.sample(Scenes(), 0, dataclasses.replace(SETTINGS, voxel_size=1), rng)
