"""Layers that make their input again have the same gradients, and keep less for them."""

import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn
from jaxsparse.nn.residual import add_residual
from tests.devices import DEVICE
from tests.helpers import assert_trees_close, random_tensor

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="only a CPU makes an input again")

BETWEEN = {
    "batch norm": lambda norms, x: norms[0](x, relu=True),
    "layer norm": lambda norms, x: norms[1](x),
    "gelu": lambda _, x: nn.gelu(x),
    "batch norm alone": lambda norms, x: norms[0](x),
    "residual": lambda norms, x: add_residual(norms[0](x), norms[2](x), relu=True),
    "cat": lambda norms, x: js.cat([norms[0](x, relu=True), x]),
}


def gradient(name, x, forget):
    """Compiles the gradient of eight layers. Flattening a tensor drops its recipe."""
    rngs, channels = nnx.Rngs(0), x.feats.shape[1]
    width = 2 * channels if name == "cat" else channels
    layers = [
        ([kind(channels, rngs=rngs) for kind in (nn.BatchNorm, nn.LayerNorm, nn.BatchNorm)], conv)
        for conv in [nn.Conv(width, channels, 3, rngs=rngs) for _ in range(8)]
    ]
    graph, params, others = nnx.split(layers, nnx.Param, ...)
    params = jax.tree.map(lambda p: p + 0.1 * np.cos(np.arange(p.shape[-1])), params)

    def loss(params):
        y = x
        for norms, conv in nnx.merge(graph, params, others, copy=True):
            y = BETWEEN[name](norms, y)
            y = conv(y.with_capacities({}) if forget else y)
        return (y.feats**2).sum()

    return jax.jit(jax.grad(loss)).lower(params).compile(), params


@pytest.mark.optimised
@pytest.mark.parametrize("name", BETWEEN)
def test_the_same_gradient_in_less_memory(rng, name):
    x = random_tensor(rng, rows=4000, channels=32, side=16)
    (remaking, params), (keeping, _) = gradient(name, x, False), gradient(name, x, True)
    flat = [np.hstack([g.ravel() for g in jax.tree.leaves(f(params))]) for f in (remaking, keeping)]
    assert_trees_close(*flat)
    less, more = (f.memory_analysis().temp_size_in_bytes for f in (remaking, keeping))
    assert more - less >= 3 * x.feats.nbytes
