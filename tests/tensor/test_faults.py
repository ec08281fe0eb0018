import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from jaxsparse.tensor.fault import overflow_fault
from tests.helpers import line, mesh_of, ones, random_field, values

FEATS = np.ones((2, 1), np.float32)


def voxels(coords):
    return js.SparseTensor(FEATS, coords, batch_size=2)


def points(positions, batch=(0, 0)):
    return js.voxelize(js.TensorField(FEATS, positions, jnp.array(batch), batch_size=2))


FAULTS = {
    "index": (voxels, [[0, 0, 0, 0], [2, 0, 0, 0]], "batch index"),
    "negative index": (voxels, [[0, 0, 0, 0], [-2, 0, 0, 0]], "batch index"),
    "duplicate": (voxels, [[0, 1, 1, 1], [0, 1, 1, 1]], "duplicate"),
    "far": (voxels, [[0, 0, 0, 0], [0, 0, -(2**31), 0]], "out of range"),
    "nan": (points, [[0, 0, 0], [0, np.nan, 0]], "not finite"),
    "infinite": (points, [[0, 0, 0], [0, 0, -np.inf]], "not finite"),
    "far point": (points, [[0, 0, 0], [3e9, 0, 0]], "out of range"),
    "point index": (lambda b: points(np.zeros((2, 3)), b), [0, 2], "batch index"),
    "sum": (lambda c: voxels(c) + voxels(2 * c), [[0, 0, 0, 0], [0, 1, 0, 0]], "different"),
    "cat": (lambda c: js.cat([voxels(c), voxels(2 * c)]), [[0] * 4, [0, 1, 0, 0]], "different"),
    "overflow": (
        lambda c: js.conv(voxels(c), ones(2, 2, 2), 2, capacity=1),
        [[0, 0, 0, 0], [0, 4, 0, 0]],
        r"stride 2 need 2 rows.*with_capacities\(\{2: 2\}\)",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_raises_at_once_and_is_carried_through_jit(backend, name):
    make, argument, message = FAULTS[name]
    with pytest.raises(js.SparseError, match=message):
        make(np.array(argument))

    @jax.jit
    def downstream(argument):
        x = make(argument)
        fine = js.conv(x.replace(feats=jnp.ones((len(x.feats), 1))), ones(3, 3, 3))
        coarse = js.conv(line([0], [1]).replace(feats=[[1.0]]), ones(1, 1, 1))
        probe = js.TensorField(FEATS, np.zeros((2, 3)), [0, -1], 2)
        up = js.conv_transpose(js.conv(fine, ones(2, 2, 2), 2), ones(2, 2, 2), onto=fine)
        norm = js.nn.BatchNorm(1, rngs=nnx.Rngs(0))
        faulty = [x, fine, up, norm(up), js.nn.relu(up), js.devoxelize(up, probe, "linear")]
        return [*faulty, js.voxelize(probe, onto=x)], coarse

    faulty, clean = downstream(np.array(argument))
    js.check(clean)
    for y in faulty:
        assert np.isnan(y.feats).all()
        with pytest.raises(js.SparseError, match=message) as caught:
            js.check({"nested": [clean, y]})
        assert isinstance(caught.value, js.CapacityError) == (name == "overflow")


def test_a_cell_may_repeat_across_samples_and_in_padding():
    assert values(voxels([[0, 1, 1, 1], [1, 1, 1, 1]])) == [1, 1]
    assert values(voxels([[-1, 1, 1, 1], [-1, 1, 1, 1]])) == []


@pytest.mark.parametrize("far", [np.int64(2**32), np.uint32(2**32 - 1), np.int64(-(2**40))])
def test_wide_integers_do_not_wrap_into_range(far):
    with pytest.raises(js.SparseError, match="out of range"):
        js.SparseTensor([[1.0]], np.array([[0, far]], far.dtype))


def test_capacity_error_says_what_fixes_it(rng):
    p = random_field(rng).with_capacities({(2, 1, 4): 3})
    with pytest.raises(js.CapacityError) as caught:
        js.voxelize(p, (2, 1, 4))
    error = pickle.loads(pickle.dumps(caught.value))
    assert js.voxelize(p.with_capacities({error.stride: error.needed}), (2, 1, 4)).mask.all()


def test_faults_combine_and_reduce():
    small, large = (overflow_fault(jnp.int32(n), 1, (s,)) for n, s in ((5, 4), (2**31 - 1, 2)))
    stack = jax.tree.map(lambda *a: jnp.stack(a), js.Fault(), small, large, js.Fault())

    def reduced(fault):
        return js.squeeze_shard(fault).reduce("data")

    shared = jax.shard_map(reduced, mesh=mesh_of(4), in_specs=P("data"), out_specs=P())(stack)
    sharded = jax.device_put(stack, jax.NamedSharding(mesh_of(4), P("data")))
    for fault in (small | large, large | small, [small, large], stack, shared, sharded):
        with pytest.raises(js.CapacityError, match=f"stride 2 need {2**31 - 1} rows"):
            js.check(fault)
    assert not (js.Fault() | js.Fault()).occurred
    assert [bool(fault) for fault in (js.Fault(), small, stack)] == [False, True, True]


def test_bad_input_outranks_an_overflow():
    coords = np.array([[0, 0, 0, 0], [5, 4, 0, 0]])
    y = jax.jit(lambda c: js.conv(voxels(c), ones(2, 2, 2), 2, capacity=1))(coords)
    with pytest.raises(js.SparseError, match="batch index"):
        y.unbatch()


def test_check_inside_a_trace_says_what_to_do():
    with pytest.raises(js.SparseError, match="on the host"):
        jax.jit(js.check)(line([0], [1]))
