import jax
import numpy as np
from scipy.spatial.distance import cdist

from jaxsparse.models.flow import matching
from jaxsparse.models.flow import rigid_bodies as bodies
from jaxsparse.models.flow.kabsch import kabsch
from tests import flow_oracle as oracle
from tests.helpers import assert_close, normal


def cloud(rng, *shares, rows):
    mask = rng.random((len(shares), rows)) < np.c_[list(shares)]
    feats, xyz = (np.where(mask[..., None], normal(rng, *mask.shape, n), np.nan) for n in (4, 3))
    return matching.Cloud(feats, 4 * xyz, mask)


def live(source, target, sample):
    return [np.float64(c[i][sample][c.mask[sample]]) for i in (0, 1) for c in (source, target)]


def test_the_flow_head_over_several_blocks(rng):
    source, target = cloud(rng, 0.8, 0.8, 0, rows=301), cloud(rng, 0.7, 0, 0.5, rows=90)
    flow = np.asarray(jax.jit(matching.soft_flow)(source, target, 0.037))
    for sample in 0, 1:
        expected = oracle.soft_flow(*live(source, target, sample), 0.037)
        assert_close(flow[sample][source.mask[sample]], expected, 1e-4)
    assert not flow[~source.mask].any()


def test_sinkhorn_with_absent_entries_and_huge_affinities(rng):
    affinity = normal(rng, 2, 7, 9) * np.float32([2, 100])[:, None, None]
    mask = np.outer(np.arange(7) < 5, np.arange(9) < 8)
    matches = np.asarray(jax.jit(matching.sinkhorn)(np.where(mask, affinity, np.nan), mask))
    for got, logs in zip(matches, affinity, strict=True):
        assert_close(got, np.pad(oracle.sinkhorn(logs[:5, :8]), [(0, 2), (0, 1)]), 1e-4)


def test_kabsch_and_its_gradient_on_good_and_degenerate_points(rng):
    x, weights, probe = normal(rng, 7, 8, 3), np.float32(rng.random((7, 8))), normal(rng, 4, 4)
    x[2], weights[2] = np.indices((2, 2, 2)).reshape(3, 8).T, 1  # Equal singular values.
    x[3, :, 2] = 0  # A plane.
    x[4] = np.outer(np.arange(8), [1, 2, 3])  # A line.
    weights[5, 1:], weights[6], x[6] = 0, 0, np.nan  # One point, and none.
    y = np.float32(oracle.apply(oracle.random_motion(rng), x))
    y[0] += normal(rng, 8, 3) / 3
    y[1] *= np.float32([2, 1, -0.2])  # The best orthogonal fit is a reflection.

    def probed(*arguments):
        motions = kabsch(*arguments)
        return (motions * probe).sum(), motions

    grads, motions = jax.device_get(jax.jit(jax.grad(probed, (0, 1, 2), True))(x, y, weights))
    assert all(np.abs(grad).max() < 1e3 for grad in grads)
    for i in range(4):
        point = [np.float64(array[i]) for array in (x, y, weights)]
        assert_close(motions[i], oracle.kabsch(*point), 1e-4)
        way = [rng.normal(size=array.shape) for array in point]
        ahead, behind = (
            oracle.kabsch(*(p + step * w for p, w in zip(point, way, strict=True)))
            for step in (1e-6, -1e-6)
        )
        slope = sum((grad[i] * w).sum() for grad, w in zip(grads, way, strict=True))
        assert_close(slope, ((ahead - behind) * probe).sum() / 2e-6, 2e-3)
    for i in 4, 5:
        used = weights[i] > 0
        assert_close(oracle.apply(motions[i], x[i][used]), y[i][used], 1e-4)
    np.testing.assert_array_equal(motions[6], np.eye(4))


def test_the_drawn_voxels_are_scattered_and_depend_on_cells_alone(rng):
    cells, order = np.indices((8, 8, 8)).reshape(3, -1).T - 4, rng.permutation(512)
    both = np.stack([cells, cells[order], cells])
    mask = np.stack([cells[:, 0] < 2, cells[order, 0] < 2, np.arange(512) < 3])
    draw = jax.jit(matching.drawn_rows, static_argnums=2)
    rows, others = (np.asarray(draw(both, mask, 96, salt)) for salt in (0, 0x3C6EF372))
    np.testing.assert_array_equal(rows[0], order[rows[1]])
    assert mask[0][rows[0]].all()
    assert np.abs(cells[rows[0]].mean(axis=0) - cells[mask[0]].mean(axis=0)).max() < 0.7
    assert len(set(rows[0]) & set(others[0])) < 40  # By chance, 24.
    assert sorted(rows[2]) == [-1] * 93 + [0, 1, 2]


def test_clusters_are_dbscans(rng):
    xyz, among = rng.uniform(0, [14, 14, 1], (500, 3)), rng.random(500) < 0.9
    near = (cdist(xyz, xyz) <= 0.75) & np.outer(among, among)
    core = near.sum(axis=1) >= 5
    linked = np.linalg.matrix_power(np.float64(near & np.outer(core, core)), 64) > 0
    found = bodies.clusters(xyz, among, min_size=1)
    np.testing.assert_array_equal(found[core, None] == found[core], linked[core][:, core])
    np.testing.assert_array_equal(found >= 0, near[:, core].any(axis=1))
    large = (found >= 0) & (np.bincount(found + 1)[found + 1] >= 12)
    kept = bodies.clusters(xyz, among, min_size=12)
    np.testing.assert_array_equal(kept >= 0, large)
    assert 1 < len(set(kept)) - 1 == kept.max() + 1 < found.max()
    assert (bodies.clusters(xyz, among & False) == -1).all()


def test_bodies_take_rigid_motions_and_icp_refines_them(rng):
    parts = [rng.uniform(-4, 4, (200, 3)), rng.uniform(0, 1, (60, 3)), np.full((1, 3), 9.0)]
    motions = [oracle.random_motion(rng) for _ in parts]
    xyz, ends = np.vstack(parts), np.vstack(list(map(oracle.apply, motions, parts)))
    foreground, flow = np.arange(261) >= 200, ends - xyz + rng.normal(0.02, 0.02, (261, 3))
    ego = oracle.random_motion(rng, 0.005) @ motions[0]

    rough = bodies.rigid_bodies(xyz, flow, foreground, ego)
    assert rough.body.tolist() == [0] * 200 + [1] * 60 + [-1]
    assert_close(rough.motions, [ego, oracle.kabsch(parts[1], (xyz + flow)[200:260])])
    fine = bodies.rigid_bodies(xyz, flow, foreground, ego, target=(ends, foreground))
    assert_close(fine.flow(xyz, flow), np.vstack([(ends - xyz)[:260], flow[260:]]))
    alone = bodies.rigid_bodies(xyz, flow, foreground, ego, target=(ends[:0], foreground[:0]))
    assert_close(alone.motions, rough.motions)
