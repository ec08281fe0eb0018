import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.extend.core import jaxpr_as_fun

import jaxsparse as js
from jaxsparse import nn
from jaxsparse.interop import onnx_export
from jaxsparse.interop.onnx_rewrite import rewritten
from tests.helpers import assert_close, normal, primitives, random_coords
from tests.interop.test_export import ROWS, Function, arrays_of, collated, predict, train


@pytest.fixture
def session_of():
    runtime = pytest.importorskip("onnxruntime")
    return lambda contents: runtime.InferenceSession(contents, providers=["CPUExecutionProvider"])


def test_rewriting_keeps_the_values_and_merges_equal_calls(rng):
    kernel = normal(rng, 2, 2, 2, 2)

    def function(feats, coords):
        x = js.SparseTensor(feats, coords, 2)
        return js.max_pool(js.conv(js.conv(x, kernel), kernel), 2).feats

    arguments = normal(rng, 20, 2), random_coords(rng, 20, ndim=2, side=4)
    jaxpr = rewritten(function, arguments)
    assert primitives(jaxpr.jaxpr, "jaxsparse") == 0
    assert primitives(jaxpr.jaxpr, "sort") == 1
    assert_close(jax.jit(jaxpr_as_fun(jaxpr))(*arguments)[0], jax.jit(function)(*arguments))


def test_a_batched_gather_is_refused():
    with pytest.raises(js.SparseError, match="batched gather"):
        rewritten(jax.vmap(lambda row, i: row[i]), [np.ones((3, 4)), np.arange(3)])


def test_a_missing_converter_and_other_types_are_named(rng, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    model, points = Function(lambda x: x), collated(rng, [5], 1.0)
    with pytest.raises(js.SparseError, match=r"needs the module jax2onnx.*\[onnx\]"):
        js.interop.export_onnx(model, points)
    with pytest.raises(js.SparseError, match="float32 features, not bfloat16"):
        js.interop.export_onnx(model, points.replace(feats=points.feats.astype(jnp.bfloat16)))


@pytest.mark.wheel
def test_onnxruntime_gives_a_trained_models_logits(rng, session_of):
    model, example = train(rng)
    session = session_of(js.interop.export_onnx(model, example, rows=ROWS))
    for sizes in ([80, 35], [1], [64, 64]):
        points = collated(rng, sizes, 3.0, ROWS, batch_size=2)
        arrays = arrays_of(points)
        for name in ("feats", "positions"):
            arrays[name][sum(sizes) :] = np.nan
        logits, fault = session.run(["logits", "fault"], arrays)
        assert not fault
        assert_close(logits, predict(model, points).feats)

    for bad in ({"positions": arrays["positions"] + np.inf}, {"batch": arrays["batch"] * 2}):
        logits, fault = session.run(["logits", "fault"], arrays | bad)
        assert fault
        assert np.isnan(logits).all()


@pytest.mark.wheel
def test_onnxruntime_gives_a_voxel_models_results(rng, session_of):
    model = nnx.Sequential(
        nn.Conv(3, 2, 3, rngs=nnx.Rngs(0)), Function(lambda x: js.max_pool(x, 2))
    )
    example, x = (
        js.SparseTensor(normal(rng, 40, 3), random_coords(rng, 40, side=4), 2) for _ in range(2)
    )
    session = session_of(js.interop.export_onnx(model, example))
    arrays = {"feats": np.array(x.feats), "coords": np.array(x.coords)}
    logits, voxels, fault = session.run(["logits", "voxels", "fault"], arrays)
    assert not fault
    np.testing.assert_array_equal(voxels, x.coords)
    assert_close(logits, predict(model, x).feats)
    assert session.run(["fault"], arrays | {"coords": np.zeros_like(x.coords)})[0]


@pytest.mark.wheel
def test_nothing_unchecked_or_wrong_is_returned(rng, session_of, monkeypatch):
    model, points = nn.Linear(2, 3, rngs=nnx.Rngs(0)), collated(rng, [9], 1.0)
    with pytest.raises(js.SparseError, match="nothing but zeros"):
        js.interop.export_onnx(model, points * 0)

    def mistaken(function, types):
        return rewritten(lambda feats, *places: function(1.01 * feats, *places), types)

    monkeypatch.setattr(onnx_export, "rewritten", mistaken)
    with pytest.raises(js.SparseError, match="gives other 'logits'"):
        js.interop.export_onnx(model, points)
