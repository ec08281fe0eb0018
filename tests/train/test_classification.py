import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn, train
from jaxsparse.data import CapacityPlan, PointCloud, SimulatedFurniture, collate
from tests.helpers import assert_close, assert_trees_close, memory_in_use, mesh_of, normal

TASK = train.Classification(SimulatedFurniture.class_names, smoothing=0.2)


class Splatting(nnx.Module):
    """Notes the rows of its voxels each time that it is traced."""

    def __init__(self, traced=lambda rows: None):
        self.conv, self.traced = nn.Conv(3, 6, 3, rngs=nnx.Rngs(0)), traced

    def __call__(self, points):
        voxels = self.conv(js.splat(points))
        self.traced(len(voxels.feats))
        return js.global_pool(voxels)


def shapes(count, scale=1.0):
    pieces = SimulatedFurniture("train", shapes=count)
    return [PointCloud(scale * c.xyz, pieces.inputs(c), c.labels) for c in pieces]


def test_smoothing_gives_the_wrong_classes_equal_shares(rng):
    logits, labels = normal(rng, 3, 40), np.array([7, -1, 0])
    targets = np.where(np.arange(40) == labels[:, None], 0.8, 0.2 / 39)
    logs = logits - np.log(np.exp(np.float64(logits)).sum(axis=1, keepdims=True))
    expected = -(targets * logs).sum(axis=1)[[0, 2]].mean()
    assert_close(train.cross_entropy(logits, labels, smoothing=0.2), expected)


def test_new_sites_are_planned_and_planned_again_after_an_overflow():
    def run(devices, traced):
        model, plan = Splatting(traced), CapacityPlan()
        collate(shapes(3), 0.1, devices, plan=plan)
        trainer = train.Trainer(model, optax.sgd(0.1), mesh_of(devices), TASK)
        losses = [trainer.step(collate(shapes(3, s), 0.1, devices, plan=plan)) for s in (0.3, 1)]
        trainer.update_model()
        return losses, nnx.state(model)

    rows = []
    assert_trees_close(run(2, lambda rows: None), run(1, rows.append), 1e-4)
    needed = js.splat(collate(shapes(3), 0.1).points).mask.sum()
    assert min(rows) < needed <= rows[-1] < 2 * needed


def test_voxels_that_depend_on_other_devices_are_counted_as_the_step_makes_them():
    class Brightest(Splatting):
        def __call__(self, points):
            x = js.voxelize(points)
            x = js.prune(x, x.feats[:, 0] > jax.lax.pmean(js.global_pool(x)[0, 0], "data"))
            return js.global_pool(self.conv(x, expand=True))

    clouds = [dataclasses.replace(c, features=c.features + 9 * i) for i, c in enumerate(shapes(2))]
    trainer = train.Trainer(Brightest(), None, mesh_of(2), TASK)
    assert trainer.predict(collate(clouds, 0.1, 2)).any(axis=(1, 2)).tolist() == [False, True]


def test_every_cloud_is_scored_once_and_bad_input_is_named():
    pieces = SimulatedFurniture("test", shapes=7, points=50)
    scores = train.evaluate(Splatting(), pieces, 0.2, mesh=mesh_of(2), task=TASK)
    assert scores.confusion.sum(axis=1).tolist() == [2, 1, 1, 1, 1, 1]
    with pytest.raises(js.SparseError, match="piece 0: it needs a label for each point"):
        train.evaluate(Splatting(), pieces, 0.2, mesh=mesh_of(1))
    with pytest.raises(js.SparseError, match="one row for each sample"):
        train.evaluate(nn.Linear(3, 6, rngs=nnx.Rngs(0)), pieces, 0.2, mesh=mesh_of(1), task=TASK)
    batch = collate(shapes(1), shards=1)
    with pytest.raises(js.SparseError, match="label for each cloud"):
        TASK.check((dataclasses.replace(batch, labels=batch.points.batch),))


@pytest.mark.slow
def test_a_thousand_fcnn_steps_on_clouds_of_random_size(rng):
    traces = []

    class Traced(js.models.FCNN):
        def __call__(self, points):
            traces.append(len(points.feats))
            return super().__call__(points)

    model = Traced(3, 6, channels=(8, 12, 16, 24, 32), embedding=64, rngs=nnx.Rngs(0))
    trainer = train.Trainer(model, optax.adam(3e-3), mesh_of(1), TASK)
    pieces, plan, losses, memory = shapes(60), CapacityPlan(), [], []
    for step in range(1000):
        clouds = [pieces[i].select(slice(rng.integers(1, 513))) for i in rng.choice(60, 4)]
        losses.append(trainer.step(collate(clouds, 0.1, shards=1, plan=plan)))
        if step % 100 == 99:
            memory.append((len(traces), *memory_in_use()))

    assert np.isfinite(losses).all()
    assert np.mean(losses[-100:]) < 0.7 * np.mean(losses[:10])
    assert len(traces) - 1 <= 5  # One trace looks for new sites, and compiles nothing.
    growth = np.array([change for traced, *change in np.diff(memory, axis=0) if not traced])
    assert len(growth) >= 5  # Stretches of a hundred steps with no compilation.
    assert growth[:, 0].max() <= 0
    assert np.median(growth[:, 1]) < 4 * 2**20  # Keeping each batch would add more than that.
