"""What each primitive becomes on a GPU. These tests need neither one nor the CUDA module."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.kernels import attention, cuda, norm, pick, remake, selftest
from jaxsparse.kernels.conv import conv, conv_params
from tests import emulator

LEFT_TO_XLA = {
    "segments": "sort",
    "attention": "dot_general",
    "attention_grad": "dot_general",
    "attention_tangent": "dot_general",
    "row_norm": "rsqrt",
    "row_projection": "reduce",
    "nearest": "while",
    "farthest": "while",
    "affine": "multiply",
    "barrier": "constant",
    "never": "compare",
    "join": "concatenate",
    "global_norm": "sqrt",
    "all_finite": "is_finite",
    "either": "select",
    "pick": "gather",
    "return_picks": "gather",
}
LISTS = {"cuda_tile_order", "cuda_pair_lists"}  # What the convolutions derive from a map.


@pytest.fixture(autouse=True)
def _with_the_module(monkeypatch):
    monkeypatch.setattr(cuda, "available", lambda: True)


@pytest.fixture(scope="module")
def cases():
    x, mask = jnp.ones((3, 2)), jnp.ones((3, 1), bool)
    rows = jnp.zeros((3, 2), jnp.int32)
    line = x, jnp.ones((2, 2, 2)), rows.T, rows.T, False
    return selftest.cases() | {
        "affine": lambda: norm.affine(x, x[:2], x[0], mask),
        "attention_tangent": lambda: attention.tangent_p(x.T, x.T, rows[:1], rows[:1], heads=1),
        "remaking_conv": lambda: remake.remaking_p(*line, tree=None, **conv_params(None, 1, True)),
        "pick": lambda: pick.pick_p(x, rows, rows.T),
        "return_picks": lambda: pick.return_p(x, rows, rows.T),
    }


def lowered(function, platform="cuda"):
    return jax.jit(lambda: function()).trace().lower(lowering_platforms=(platform,)).as_text()


def test_a_barrier_leaves_no_operation(cases):
    assert set(re.findall(r"stablehlo\.(\w+)", lowered(cases["barrier"]))) == {"constant"}


def calls(text):
    return set(re.findall(r"custom_call @jaxsparse_(\w+)", text))


@pytest.mark.parametrize("name", emulator.kernels())
def test_each_primitive(cases, name):
    with js.backend("native"):
        text = lowered(cases[name])
        assert not calls(lowered(cases[name], "tpu"))
    if name in LEFT_TO_XLA:
        assert calls(text) <= ({"cuda_gather", "cuda_scatter"} if "attention" in name else set())
        assert f"stablehlo.{LEFT_TO_XLA[name]}" in text
    else:
        assert calls(text) - LISTS == {f"cuda_{name.removeprefix('remaking_')}"}
    with js.backend("portable"):
        assert not calls(lowered(cases[name]))


def conv_and_gradients(dtype, precision=None):
    x, kernel, itself = jnp.ones((3, 2), dtype), jnp.ones((1, 2, 2), dtype), np.int32([[0, 1, 2]])
    out, back = jax.vjp(lambda *a: conv(*a, itself, itself, np.False_, precision), x, kernel)
    return out, back(out)


@pytest.mark.parametrize(
    ("dtype", "precision", "default", "expected"),
    [
        ("bfloat16", None, None, "true"),
        ("bfloat16", "highest", None, "true"),
        ("float16", None, "highest", "true"),
        ("float32", None, None, "true"),
        ("float32", "tensorfloat32", None, "true"),
        ("float32", jax.lax.Precision.HIGH, "highest", "true"),
        ("float32", jax.lax.Precision.DEFAULT, "highest", "true"),
        ("float32", None, "highest", "false"),
        ("float32", "float32", None, "false"),
        ("float32", ("default", "highest"), None, "false"),
        ("float32", jax.lax.DotAlgorithmPreset.F32_F32_F32, None, "false"),
    ],
)
@pytest.mark.parametrize("backend", ["native", "tensor_cores"])
def test_tensor_cores_follow_the_precision(backend, dtype, precision, default, expected):
    with js.backend(backend), jax.default_matmul_precision(default):
        text = lowered(lambda: conv_and_gradients(dtype, precision))
    assert set(re.findall(r"tensor_cores = (\w+)", text)) == {expected}


def test_float64_and_exports_are_portable():
    with js.backend("native"):
        step = jax.jit(lambda: conv_and_gradients("float32"))
        assert not calls(jax.export.export(step, platforms=["cuda"])().mlir_module())
        with jax.enable_x64(True):
            assert not calls(lowered(lambda: conv_and_gradients("float64")))
