import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import assert_close, mesh_of, normal, random_coords, run_python

ROWS = 128

ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["jaxsparse", "_jaxsparse_cpu", "flax"]))  # Importing them raises.
import jax, numpy as np
model = jax.export.deserialize(open("model", "rb").read())
out = model.call(*np.load("in.npz").values())
print(json.dumps({name: value.tolist() for name, value in out.items()}))
"""


class Segmenter(nnx.Module):
    def __init__(self, rngs):
        self.conv = nn.Conv(2, 4, 3, rngs=rngs)
        self.batch_norm = nn.SyncBatchNorm(4, momentum=0.5, rngs=rngs)
        self.down = nn.Conv(4, 4, 2, strides=2, rngs=rngs)
        self.instance_norm = nn.InstanceNorm(4, rngs=rngs)
        self.up = nn.ConvTranspose(4, 4, 2, strides=2, rngs=rngs)
        self.dropout = nn.Dropout(0.3, rngs=rngs)
        self.classifier = nn.Linear(4, 3, rngs=rngs)

    def __call__(self, points):
        fine = self.batch_norm(self.conv(js.voxelize(points)), relu=True)
        fine += self.up(self.instance_norm(self.down(fine)), onto=fine)
        return self.classifier(js.devoxelize(self.dropout(fine), points, "linear"))


class Function(nnx.Module):
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


def collated(rng, sizes, spread, rows=0, **options):
    clouds = [js.data.PointCloud(spread * normal(rng, n, 3), normal(rng, n, 2)) for n in sizes]
    plan = js.data.CapacityPlan(points=rows, headroom=0)
    return js.data.collate(clouds, 1.0, plan=plan, **options).points


def arrays_of(points):
    return {name: np.array(getattr(points, name)) for name in ("feats", "positions", "batch")}


def predict(model, x):
    view = nnx.clone(model)
    view.eval()
    return nnx.jit(lambda model, x: model(x))(view, x)


def train(rng):
    """Returns a model in train mode, and a cloud that has 64 rows."""
    model, points = Segmenter(nnx.Rngs(0)), collated(rng, [30, 30], 1.0)
    optimizer = nnx.Optimizer(model, optax.sgd(0.3), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, points):
        grads = nnx.grad(lambda model: jnp.square(model(points).feats - 1).mean())(model)
        optimizer.update(model, grads)

    for _ in range(3):
        step(model, optimizer, points)
    for norm in (model.batch_norm.mean, model.batch_norm.bias, model.instance_norm.bias):
        assert np.abs(norm[...]).max() > 0.01
    return model, points


def values_of(model):
    def plain(x):
        return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    return [np.array(plain(x)).tolist() for x in jax.tree.leaves(nnx.state(model))]


def test_a_trained_model_gives_the_same_logits_without_jaxsparse(rng, tmp_path):
    model, example = train(rng)
    before = nnx.graphdef(model), values_of(model)
    exported = js.interop.export(model, example, rows=ROWS, platforms=["cpu", "cuda", "tpu"])
    assert (nnx.graphdef(model), values_of(model)) == before
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert "custom_call" not in exported.mlir_module()

    points = collated(rng, [80, 35], 3.0, ROWS)
    assert points.capacities[1, 1, 1] > example.capacities[1, 1, 1]
    (tmp_path / "model").write_bytes(exported.serialize())
    np.savez(tmp_path / "in.npz", **arrays_of(points))
    run = run_python("-c", ALONE, cwd=tmp_path, JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    out = json.loads(run.stdout)
    assert out.keys() == {"logits", "fault"}
    assert out["fault"] is False
    assert_close(out["logits"], predict(model, points).feats)


def test_voxels_come_with_their_coords_and_keep_the_examples_stride(rng):
    model = nn.Conv(3, 2, 2, strides=2, rngs=nnx.Rngs(0))
    example, x = (
        js.SparseTensor(normal(rng, 40, 3), random_coords(rng, 40, side=4), 2, stride=2)
        for _ in range(2)
    )
    exported = js.interop.export(model, example.with_capacities({4: 20}), keep_capacities=True)
    out, expected = exported.call(x.feats, x.coords), predict(model, x.with_capacities({4: 20}))
    assert not out["fault"]
    np.testing.assert_array_equal(out["voxels"], expected.coords)
    assert_close(out["logits"], expected.feats)

    for coords in (np.zeros_like(x.coords), random_coords(rng, 40, side=50, padding=0)):
        out = exported.call(x.feats, coords)  # A duplicate, then an overflow.
        assert out["fault"]
        assert np.isnan(out["logits"]).all()


def test_a_fault_shows_in_a_model_that_returns_an_array(rng):
    model = Function(lambda points: js.global_pool(js.voxelize(points, capacity=20), "max"))
    points = collated(rng, [20, 10], 0.3)
    call, good = jax.jit(js.interop.export(model, points).call), arrays_of(points)
    out = call(*good.values())
    assert not out["fault"]
    assert_close(out["logits"], predict(model, points))
    for bad in (
        {"positions": good["positions"] * 100},  # An overflow inside the model.
        {"positions": good["positions"] + np.inf},
        {"batch": good["batch"] * 2},
    ):
        out = call(*(good | bad).values())
        assert out["fault"]
        assert np.isnan(out["logits"]).all()


def test_weights_and_an_example_for_several_devices_export_for_one(rng):
    model, everywhere = nn.Linear(2, 3, rngs=nnx.Rngs(0)), PartitionSpec()
    points = collated(rng, [9], 1.0)
    expected = model(points).feats
    nnx.update(model, jax.device_put(nnx.state(model), NamedSharding(mesh_of(2), everywhere)))
    exported = js.interop.export(model, collated(rng, [5, 6], 1.0, shards=2))
    assert exported.nr_devices == 1
    assert_close(exported.call(*arrays_of(points).values())["logits"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": js.voxelize}, "must be a Flax NNX module, not a function"),
        ({"model": Function(lambda x: (x, x))}, "one tensor or array, not a tuple"),
        ({"model": nn.Linear(5, 1, rngs=nnx.Rngs(0))}, "5 channels"),
        ({"example": np.ones((4, 3))}, "TensorField or a SparseTensor, not a ndarray"),
        ({"rows": 0}, "rows must be at least 1"),
        ({"rows": "n"}, "rows must be an int"),
        ({"platforms": "gpu"}, "one of 'cpu', 'cuda', 'rocm', 'tpu', not 'gpu'"),
        ({"platforms": []}, "platforms"),
    ],
)
def test_bad_arguments_are_named(rng, arguments, message):
    good = {"model": Function(lambda x: x), "example": collated(rng, [5], 1.0)}
    with pytest.raises(js.SparseError, match=message):
        js.interop.export(**good | arguments)
