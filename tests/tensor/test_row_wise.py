import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import assert_close

FEATS = np.float32([[1, 2], [3, 8], [0, 0]])


@pytest.fixture
def x():
    return js.SparseTensor(FEATS, [[0, 0], [0, 1], [-1, 0]])


@pytest.mark.parametrize("kind", [nnx.BatchNorm, nn.BatchNorm])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda norm: norm,
        lambda norm: norm.__call__,
        lambda norm: nnx.Sequential(nnx.Dropout(0.5, rngs=nnx.Rngs(0)), norm),
        lambda norm: functools.partial(norm, use_running_average=False),
        lambda norm: lambda f, layers=[norm]: jax.nn.relu(layers[0](f)),
    ],
)
def test_a_batch_norm_is_refused_however_it_is_wrapped(x, kind, wrap):
    norm = kind(2, rngs=nnx.Rngs(0))
    with pytest.raises(js.SparseError, match=r"nn\.BatchNorm"):
        x.map(wrap(norm))
    assert (norm.mean[...].tolist(), norm.var[...].tolist()) == ([0, 0], [1, 1])
    with pytest.raises(js.SparseError, match=r"nn\.BatchNorm"):
        nnx.jit(lambda norm, x: x.map(wrap(norm)))(norm, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda f: f - f.mean(axis=0),
        jax.jit(lambda f: f / jnp.linalg.norm(f)),
        lambda f: f @ (f.T @ f),
        lambda f: jnp.cumsum(f, axis=0),
        functools.partial(jax.nn.softmax, axis=0),
        linen.BatchNorm(use_running_average=False),
    ],
)
def test_other_statistics_over_the_rows_are_refused(x, function):
    with pytest.raises(js.SparseError, match=r"count the padding.*nn\.BatchNorm"):
        x.map(function)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda f: m(f), lambda m: m.__call__])
def test_a_module_that_takes_statistics_is_refused_and_another_runs_once(x, wrap):
    rngs = nnx.Rngs(0)
    with pytest.raises(js.SparseError, match="takes a sum over the rows"):
        x.map(wrap(nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), lambda f: f - f.mean(axis=0))))
    x.map(wrap(dropout := nnx.Dropout(0.5, rngs=rngs)))
    assert dropout.rngs.count[...] == 1


def test_an_instance_norm_is_refused(x):
    with pytest.raises(js.SparseError, match=r"Call nn\.InstanceNorm"):
        x.map(nnx.InstanceNorm(2, rngs=nnx.Rngs(0)))


def test_what_counts_no_padding_is_applied_once(x):
    norm, calls, live = nnx.BatchNorm(2, epsilon=0, rngs=nnx.Rngs(0)), [], FEATS[:2]
    model = nnx.Sequential(jnp.square, norm)  # Only its first layer is called.
    for function, expected in [
        (lambda f: model.layers[0](f), live**2),
        (lambda f: f - f.mean(axis=1, keepdims=True), live - [[1.5], [5.5]]),
        (lambda f: nnx.jit(lambda model, f: model.layers[0](f))(model, f), live**2),
        (lambda f: jax.grad(lambda g: (g**2).sum())(f), 2 * live),
        (lambda f: f / abs(f).max(), live / 8),
        (lambda f: f * FEATS, live**2),
        (lambda f: (calls.append(f), f)[1], live),
        (nnx.view(norm, use_running_average=True), live),
        (lambda f: norm(f, mask=x.mask[:, None]), np.float32([[-1, -1], [1, 1]])),
    ]:
        assert_close(x.map(function).feats[:2], expected, 1e-6)
    assert len(calls) == 1


def test_a_tensor_can_be_checked_under_an_eager_gradient(x):
    def total(weight):
        js.check(y := x.map(lambda f: f * weight))
        return y.feats.sum()

    assert jax.grad(total)(1.0) == FEATS.sum()
