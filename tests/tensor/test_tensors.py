import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from tests.helpers import line, mesh_of, random_field, random_tensor, values

COORDS = [[2, 5, 1], [-1, 0, 0], [0, -3, 4], [2, 0, 0]]
FEATS = np.float32([[1], [np.nan], [2], [4]])


def test_attributes_and_unbatch():
    x = js.SparseTensor(FEATS, COORDS, batch_size=4, stride=(2, 4))
    assert (x.batch_size, x.stride, x.coords.tolist()) == (4, (2, 4), COORDS)
    assert x.feats.ravel().tolist() == [1, 0, 2, 4]
    assert x.mask.tolist() == [True, False, True, True]
    assert x.sample_mask.tolist() == [True, False, True, False]
    assert [(f.ravel().tolist(), c.tolist()) for f, c in x.unbatch()] == [
        ([2], [[-3, 4]]),
        ([], []),
        ([1, 4], [[5, 1], [0, 0]]),
        ([], []),
    ]
    assert js.SparseTensor(FEATS, COORDS).batch_size == 3


def test_a_grid_is_reused_with_its_capacities():
    x = (
        js.SparseTensor(FEATS, COORDS, 3, stride=2)
        .with_capacities({4: 9})
        .with_capacities({(8, 2): 5})
    )
    y = js.SparseTensor(np.ones((4, 7)), x.grid)
    assert (y.stride, y.capacities) == ((2, 2), {(4, 4): 9, (8, 2): 5})
    with pytest.raises(js.SparseError, match="batch_size 3 and stride"):
        js.SparseTensor(FEATS, x.grid, stride=1)


def test_tensors_are_immutable():
    with pytest.raises(AttributeError, match="replace"):
        line([0], [1]).feats = None


def test_arithmetic_keeps_padding_zero():
    x = js.SparseTensor(FEATS, COORDS)
    assert (x + 1).feats.ravel().tolist() == [2, 0, 3, 5]
    assert values(x * x - x) == [0, 2, 12]
    assert values(np.float32(2) * x + -x) == [1, 2, 4]
    assert values(1 - x) == [0, -1, -3]
    assert js.cat([x, x + x]).feats.tolist() == [[1, 2], [0, 0], [2, 4], [4, 8]]
    assert (x.map(lambda f: f.astype(jnp.bfloat16)) * 2.0).feats.dtype == jnp.bfloat16


def test_division_keeps_padding_from_results_and_gradients():
    x = js.SparseTensor(FEATS, COORDS)
    assert (x / 2).feats.ravel().tolist() == [0.5, 0, 1, 2]
    assert (2 / x).feats.ravel().tolist() == [2, 0, 1, 0.5]
    grad = jax.grad(lambda feats: (x / x.replace(feats=feats)).feats.sum())(FEATS)
    assert grad.ravel().tolist() == [-1, 0, -0.5, -0.25]


@pytest.mark.parametrize("batch", [[0, -1, 0], [-1, -1, -1]])
def test_map_hides_padding_from_the_gradient(batch):
    def loss(feats, scale):
        x = js.SparseTensor(feats, np.column_stack([batch, [0, 1, 2]]), 1)
        return x.map(lambda f: scale * jnp.log(f - 0.5) + 1 / f).feats.sum()

    by_feats, by_scale = jax.grad(loss, (0, 1))(np.float32([[1], [np.nan], [2.5]]), 1.0)
    live = np.array(batch) >= 0
    np.testing.assert_allclose(by_feats.ravel(), live * [1, 0, 0.34], rtol=1e-6)
    np.testing.assert_allclose(by_scale, 0, atol=1e-6)


def test_equal_voxels_combine_whatever_their_padding_holds():
    other = [row if row[0] >= 0 else [-1, 9, 9] for row in COORDS]
    assert values(js.SparseTensor(FEATS, COORDS) + js.SparseTensor(FEATS, other)) == [2, 4, 8]


def test_fields_combine_and_move(rng):
    p = random_field(rng).with_capacities({1: 99})
    twin = js.TensorField(p.feats, np.array(p.positions), np.array(p.batch), 2)
    np.testing.assert_array_equal(js.cat([p, p * twin]).feats[:, 3:], p.feats**2)
    moved = p.replace(positions=p.positions + 1)
    assert moved.capacities == {}
    with pytest.raises(js.SparseError, match="different voxels or points"):
        p + moved
    assert sum(len(feats) for feats, _ in p.unbatch()) == p.mask.sum()


def test_tensors_pass_through_scan_vmap_and_shard_map(rng):
    x = random_tensor(rng)
    doubled = jax.lax.scan(lambda x, _: (x + x, None), x, length=3)[0]
    np.testing.assert_array_equal(doubled.feats, 8 * x.feats)

    stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), x, doubled)
    np.testing.assert_array_equal(jax.vmap(lambda x: x * 2)(stack).feats, 2 * stack.feats)
    mapped = jax.shard_map(
        lambda x: js.expand_shard(js.squeeze_shard(x) * 2),
        mesh=mesh_of(2),
        in_specs=P("data"),
        out_specs=P("data"),
    )(stack)
    np.testing.assert_array_equal(mapped.unbatch()[3][0], 16 * x.unbatch()[1][0])
    with pytest.raises(js.SparseError, match="squeeze_shard"):
        stack * 2
    with pytest.raises(js.SparseError, match="leading axis of 1"):
        js.squeeze_shard(stack)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.SparseTensor([[1.0]], [[0, 0.5, 0, 0]]), "integers.*voxelize"),
        (lambda: js.SparseTensor(np.zeros((0, 1)), np.zeros((5, 4), int) - 1), r"\[5, C\]"),
        (lambda: js.SparseTensor([1.0], [[0, 0]]), r"\[1, C\]"),
        (lambda: js.SparseTensor([[1.0]], [[0]]), r"\[N, 1\+D\]"),
        (lambda: js.SparseTensor([[1.0]], [[0] * 6]), r"\[N, 1\+D\]"),
        (lambda: js.SparseTensor([[1.0]], [[0, 0]], 0), "batch_size must be at least 1"),
        (lambda: js.SparseTensor([[1.0]], [[0, 0]], stride=(1, 2)), "stride"),
        (lambda: js.SparseTensor([[1.0]], [[0, 0]], stride=0.5), "stride"),
        (lambda: jax.jit(js.SparseTensor)(FEATS, np.array(COORDS)), "pass batch_size"),
        (lambda: js.TensorField([[1.0]], [[0.5]], [0.0]), "batch must be integers"),
        (lambda: js.TensorField([[1.0]], [[0.5]], [0, 0]), "one index for each position"),
        (lambda: js.TensorField([[1.0]], [0.5], [0]), "positions must be"),
        (lambda: line([0], [1]) + line([0], [1], stride=2), "strides"),
        (lambda: line([0], [1]) * line([0, 1], [1, 2]), "1 rows and the other 2"),
        (lambda: line([0], [1]) + js.TensorField([[1.0]], [[0.0] * 3], [0]), "SparseTensor"),
        (lambda: line([0, 1], [1, 2]) + np.ones((3, 1)), "broadcast"),
        (lambda: line([0], [1]).map(jnp.sum), "feats must be"),
        (lambda: line([0, 1], [1, 2]) * np.ones(2), "one entry a row"),
        (lambda: js.cat([]), "list"),
    ],
)
def test_bad_shapes_and_types(make, message):
    with pytest.raises(js.SparseError, match=message):
        make()
