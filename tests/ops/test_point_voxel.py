import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsparse as js
from tests import oracle
from tests.helpers import assert_close, line, ones, random_field, random_tensor, values, xs_of


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "first"])
@pytest.mark.parametrize(("ndim", "stride"), [(1, 1), (3, (2, 3, 4))])
def test_voxelize(backend, rng, reduce, ndim, stride):
    p = random_field(rng, ndim=ndim)
    cells = oracle.cells_of(p, np.array(stride))
    own = js.voxelize(p, stride, reduce=reduce)
    assert own.coords[own.mask].tolist() == sorted(map(list, set(cells) - {None}))

    other = random_tensor(rng, 12, ndim=ndim, stride=stride, side=8 if ndim == 1 else 2)
    for v in (own, js.voxelize(p, onto=other, reduce=reduce)):
        rows = oracle.rows_by_voxel(v.coords)
        index = np.array([rows.get(cell, -1) for cell in cells])
        assert_close(v.feats, oracle.scatter(p.feats, index, len(v.feats), reduce))
        read = np.where(index[:, None] >= 0, v.feats[index], 0)
        np.testing.assert_array_equal(js.devoxelize(v, p).feats, read)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("ndim", "stride"), [(1, 3), (2, (1, 2)), (3, 2), (4, 4)])
def test_linear_devoxelize(backend, rng, normalize, ndim, stride):
    p = random_field(rng, ndim=ndim)
    v = random_tensor(rng, (6, 25, 60, 150)[ndim - 1], ndim=ndim, stride=stride, side=4)
    assert_close(
        js.devoxelize(v, p, "linear", normalize).feats, oracle.interpolate(v, p, normalize)
    )


@pytest.mark.parametrize("normalize", [False, True])
def test_gradients_reach_positions(backend, rng, normalize):
    p, v = random_field(rng, 30), random_tensor(rng, 90, stride=2, side=4)
    positions = np.round(np.asarray(p.positions)) + rng.uniform(0.2, 0.8, (30, 3)).astype("f4")

    def total(positions):
        return js.devoxelize(v, p.replace(positions=positions), "linear", normalize).feats.sum()

    grad, step = jax.grad(total)(positions), np.float32(2**-10) * np.eye(3, dtype=np.float32)
    for axis in range(3):
        ahead, behind = (p.replace(positions=positions + s * step[axis]) for s in (1, -1))
        rise = oracle.interpolate(v, ahead, normalize) - oracle.interpolate(v, behind, normalize)
        assert_close(grad[:, axis], rise.sum(axis=1) * 2**9, 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_negative_positions_and_the_gradient_of_a_mean(backend, dtype):
    positions = np.array([[-0.5, 0, 0], [0.25, 0, 0], [0.75, 0, 0]], dtype)
    feats = np.array([[8], [1], [3]], dtype)

    def voxelize(feats):
        return js.voxelize(js.TensorField(feats, positions, [0, 0, 0]))

    assert (xs_of(voxelize(feats)), values(voxelize(feats))) == ([-1, 0], [8, 2])
    assert jax.grad(lambda f: voxelize(f).feats.sum())(feats).ravel().tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("count", [1, 255, 256, 257, 100_000])
def test_the_gradient_of_nearest_counts_each_voxels_points(rng, count):
    p = js.TensorField(np.ones((count, 1)), rng.normal(0, 9, (count, 3)), np.zeros(count, int))

    @jax.jit
    def gradients(p):
        v = js.voxelize(p)
        for _ in range(3):
            v = js.conv(v, ones(2, 2, 2), 2)
            gradient = jax.grad(lambda f, v=v: js.devoxelize(v.replace(feats=f), p).feats.sum())
            results.append(gradient(v.feats))
        return results

    results = []
    for stride, grad in zip((2, 4, 8), gradients(p), strict=True):
        counts = np.unique(np.floor(np.asarray(p.positions)) // stride, axis=0, return_counts=True)[
            1
        ]
        np.testing.assert_array_equal(grad[:, 0], np.pad(counts, (0, count - len(counts))))


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "first"])
def test_no_points_and_no_voxels(backend, reduce):
    none = js.TensorField(np.zeros((0, 1)), np.zeros((0, 3)), np.zeros(0, int), 1)
    one = js.TensorField([[1.0]], [[0.5] * 3], [0])
    assert values(js.voxelize(none, onto=line([0], [5]), reduce=reduce)) == [0]
    empty = js.voxelize(none, reduce=reduce)
    for mode in ("nearest", "linear"):
        assert values(js.devoxelize(empty, one, mode, normalize=True)) == [0]
        assert js.devoxelize(line([0], [5]), none, mode).feats.shape == (0, 1)


def test_a_float16_mean_does_not_overflow(backend):
    p = js.TensorField(jnp.full((4000, 1), 6e4, jnp.float16), np.zeros((4000, 1)), [0] * 4000)
    assert values(js.voxelize(p)) == [6e4]


def test_bad_arguments(rng):
    p, v = random_field(rng), random_tensor(rng, stride=2)
    for call, message in [
        (lambda: js.voxelize(p, reduce="median"), "'mean', 'sum', 'max', 'first'"),
        (lambda: js.voxelize(p, stride=1, onto=v), "onto has stride"),
        (lambda: js.voxelize(v), "needs a TensorField"),
        (lambda: js.devoxelize(p, v), "first argument needs a SparseTensor"),
        (lambda: js.devoxelize(v, p, "cubic"), "mode"),
        (lambda: js.devoxelize(v, random_field(rng, ndim=2)), "2-D"),
    ]:
        with pytest.raises(js.SparseError, match=message):
            call()


def test_a_tiny_total_weight_has_a_finite_gradient():
    def read(positions):
        p = js.TensorField([[0.0]], positions, [0])
        return js.devoxelize(line([2], [5], y=2, z=2), p, "linear", normalize=True).feats.sum()

    value, grad = jax.value_and_grad(read)(np.full((1, 3), 1.0000001, np.float32))
    assert_close(value, 5)
    assert np.isfinite(grad).all()
