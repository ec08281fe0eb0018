import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import assert_close, assert_trees_close, line, normal

RANDOM = {name: nnx.initializers.normal(1.0) for name in ("scale_init", "bias_init")}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("InstanceNorm", {}),
        ("GroupNorm", {"num_groups": 2}),
        ("GroupNorm", {"num_groups": 1, "use_scale": False, "use_bias": False}),
        ("LayerNorm", {}),
    ],
)
def test_equals_flax_on_a_full_box(rng, name, options):
    dense, weights = normal(rng, 2, 3, 5, 6) + 1, normal(rng, 2, 3, 5, 6)

    def results(module, apply):
        layer = getattr(module, name)(6, rngs=nnx.Rngs(0), **RANDOM, **options)
        loss = nnx.value_and_grad(
            lambda m, x: (weights * jnp.sin(apply(m, x))).sum(), argnums=(0, 1)
        )
        return nnx.jit(loss)(layer, dense)

    expected = results(nnx, lambda layer, x: layer(x))
    assert_trees_close(results(nn, lambda layer, x: layer(x)), expected)
    sparse = results(nn, lambda layer, x: layer(js.SparseTensor.from_dense(x)).dense((3, 5)))
    assert_trees_close(sparse, expected)


def test_far_from_zero_and_in_half_precision():
    layer = nn.InstanceNorm(1, rngs=nnx.Rngs(0))
    feats = np.array([1e6, 1e6 + 1, 1e6 + 1])
    assert_close(layer(line(range(3), feats)).feats[:, 0], (feats - feats.mean()) / feats.std())
    half = nn.InstanceNorm(1, dtype=jnp.float16, rngs=nnx.Rngs(0))(line([0, 1], [-300, 300]))
    assert (half.feats.dtype, half.feats.tolist()) == (jnp.float16, [[-1], [1]])


def test_what_a_tensor_cannot_take():
    x, rngs = line([0], [1]), nnx.Rngs(0)
    with pytest.raises(js.SparseError, match="takes 4 channels"):
        nn.GroupNorm(4, 2, rngs=rngs)(x)
    with pytest.raises(js.SparseError, match="reduction_axes=-1"):
        nn.LayerNorm(1, reduction_axes=(0, 1), rngs=rngs)(x)
    with pytest.raises(js.SparseError, match="own mask"):
        nn.InstanceNorm(1, rngs=rngs)(x, mask=x.mask)
