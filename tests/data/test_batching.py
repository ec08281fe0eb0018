import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.data import CapacityPlan, PointCloud, collate
from jaxsparse.data.batching import locate
from jaxsparse.data.plan import STRIDES

ONE = PointCloud([[0, 0, 0]])


def cloud(rng, points, center=0.0):
    xyz = rng.normal(center, 3, (points, 3))
    return PointCloud(xyz, rng.normal(size=(points, 2)), rng.integers(0, 5, points))


def test_every_point_is_kept_in_order_and_in_its_voxel(rng):
    clouds = [cloud(rng, 50), cloud(rng, 0), cloud(rng, 900, (7.7e5, -6.2e6, 0))]
    clouds[0].xyz[0] = 0.05 * (100 - 1e-9), -1e-60, 0  # float32 would round these up.
    batch = collate(clouds, 0.05)
    for given, origin, (feats, positions) in zip(
        clouds, batch.origin, batch.points.unbatch(), strict=True
    ):
        np.testing.assert_array_equal(feats, given.features.astype(np.float32))
        cells = np.floor(positions).astype(int) + 1024 * origin.astype(int)
        np.testing.assert_array_equal(cells, np.floor(given.xyz / 0.05))
        np.testing.assert_allclose(positions + 1024.0 * origin, given.xyz / 0.05, rtol=0, atol=2e-4)
    assert batch.origin[:2].tolist() == [[0, 0, 0]] * 2
    assert batch.origin[2, 2] == 0
    assert batch.labels[:950].tolist() == [n for c in clouds for n in c.labels]
    assert (batch.labels[950:] == -1).all()
    voxels = js.voxelize(batch.points)
    assert [0, 99, -1, 0] in voxels.coords.tolist()


def test_capacities_hold_the_voxels_with_little_to_spare(rng):
    clouds, size = [cloud(rng, 4000), cloud(rng, 3000, 5e4)], (0.1, 0.1, 0.2)
    tight, usual = (collate(clouds, size, plan=p).points for p in (CapacityPlan(headroom=0), None))
    for stride in STRIDES:
        count = int(js.voxelize(usual, stride).mask.sum())
        assert count <= tight.capacities[(stride,) * 3] <= 1.07 * count + 64
        assert count <= usual.capacities[(stride,) * 3] < count + 2 * 8192 / max(stride, 16)


@pytest.mark.parametrize("spread", [0.1, 30, 3e4, 1e6])
def test_voxels_are_counted_exactly(rng, spread):
    xyz = np.repeat(rng.normal(0, spread, (50, 3)), 40, axis=0) + rng.normal(0, 20, (2000, 3))
    expected = [len(np.unique(np.floor(xyz / stride), axis=0)) for stride in STRIDES]
    assert locate(PointCloud(xyz), 1.0).voxels.tolist() == expected


def test_real_scans_fall_into_few_shapes_with_no_plan(semantickitti):
    scans = js.data.SemanticKITTI(semantickitti, "train")
    batches = [collate([scans[i]]) for i in range(len(scans))]
    assert len({(b.points.feats.shape, jax.tree.structure(b)) for b in batches}) <= 6


def test_shards_take_consecutive_clouds(rng):
    clouds = [cloud(rng, n) for n in (5, 6, 7, 8, 9)]
    batch = collate(clouds, shards=4)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(batch)} == {4}
    assert (batch.points.batch_size, batch.origin.shape) == (2, (4, 2, 3))
    assert [len(feats) for feats, _ in batch.points.unbatch()] == [5, 6, 7, 8, 9, 0, 0, 0]
    assert batch.points.sample_mask.sum(axis=1).tolist() == [2, 2, 1, 0]
    assert collate(clouds, shards=2, batch_size=8).points.mask.sum(axis=1).tolist() == [26, 9]


def test_labels_for_clouds_and_missing_features():
    batch = collate([PointCloud(np.zeros((3, 3)), labels=n) for n in (4, 2)], batch_size=3)
    assert batch.labels.tolist() == [4, 2, -1]
    assert batch.points.feats[:7].tolist() == [[1]] * 6 + [[0]]
    assert collate([ONE]).labels is None


def test_a_plan_only_grows_and_seldom_changes(rng):
    plan, shapes = CapacityPlan(), []
    for _ in range(100):
        points = collate([cloud(rng, rng.integers(4000, 5000))], 0.2, plan=plan).points
        shapes.append((len(points.feats), *points.capacities.values()))
    assert (np.diff(shapes, axis=0) >= 0).all()
    assert len(set(shapes)) <= 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: collate([]), "at least one"),
        (lambda: collate(ONE), "list"),
        (lambda: collate([ONE.xyz]), "PointCloud"),
        (lambda: collate([PointCloud([[np.inf, 0, 0]])]), r"finite\(\)"),
        (lambda: collate([PointCloud([[0, 0, 0], [1e7, 0, 0]])]), "spans"),
        (lambda: collate([ONE] * 3, batch_size=2), "do not fit"),
        (lambda: collate([ONE], shards=2, batch_size=3), "multiple"),
        (lambda: collate([ONE, PointCloud(ONE.xyz, [1.0])]), "same feature channels"),
        (lambda: collate([PointCloud(ONE.xyz, labels=n) for n in (1, [1])]), "for each point"),
        (lambda: collate([PointCloud(ONE.xyz, labels=[2**32 - 1])]), "int32"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(js.SparseError, match=message):
        call()


@pytest.mark.parametrize(("unit", "message"), [(1e-3, "single voxel"), (1e3, "has a neighbour")])
def test_a_cloud_in_another_unit_gets_a_warning(rng, unit, message, recwarn):
    xyz = rng.random((500, 3))
    collate([PointCloud(xyz)])
    assert not recwarn
    with pytest.warns(UserWarning, match=message):
        collate([PointCloud(unit * xyz)])


def test_a_repr_shows_types_and_shapes_and_no_values():
    scan = PointCloud(np.eye(3), np.float32([7, 8, 9]), np.int32([1, 2, 3]), feature_names=["a"])
    assert repr(scan) == (
        "PointCloud(xyz=float64[3,3], features=float32[3,1], labels=int32[3], feature_names=('a',))"
    )
    assert repr(PointCloud(np.eye(3), labels=4)) == "PointCloud(xyz=float64[3,3], labels=4)"
    batch = collate([scan])
    assert repr(batch) == f"Batch(points={batch.points}, labels=int32[64], origin=int32[1,3])"
    assert repr(js.data.Pair(ONE, ONE, ego=np.eye(4))).endswith("flow=None, ego=float64[4,4])")
    streets, pairs = js.data.SimulatedStreets("val"), js.data.SimulatedPairs("val")
    assert repr(streets) == "<SimulatedStreets: 128 scans, 6 classes>"
    assert repr(pairs) == "<SimulatedPairs: 256 pairs>"
