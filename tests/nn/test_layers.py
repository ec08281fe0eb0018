import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import assert_close, mesh_of, normal, random_field, random_tensor

BIAS = {"bias_init": nnx.initializers.normal(1.0)}


@pytest.mark.parametrize(("window", "groups"), [((3, 5), 1), ((3, 3), 2), ((1, 1), 4)])
def test_conv_equals_flax_on_a_full_box(rng, window, groups):
    dense, cells = normal(rng, 2, 4, 5, 4), np.argwhere(np.ones((2, 4, 5)))
    ours, flax = (
        kind(4, 8, window, feature_group_count=groups, rngs=nnx.Rngs(0), **BIAS)
        for kind in (nn.Conv, nnx.Conv)
    )
    x = js.SparseTensor(dense.reshape(-1, 4), cells)
    assert_close(ours(x).feats.reshape(2, 4, 5, 8), flax(dense))
    got = nnx.grad(lambda m: jnp.sin(m(x).feats).sum())(ours)
    jax.tree.map(assert_close, got, nnx.grad(lambda m: jnp.sin(m(dense)).sum())(flax))


def test_layers_pass_their_arguments_on(rng):
    x, rngs = random_tensor(rng), nnx.Rngs(0)
    down = nn.Conv(3, 4, 3, 2, kernel_dilation=2, padding=0, use_bias=False, rngs=rngs)
    up = nn.ConvTranspose(4, 3, 2, strides=2, rngs=rngs, **BIAS)
    y = down(x, capacity=55)
    assert down.bias is None
    assert_close(y.feats, js.conv(x, down.kernel[...], 2, 2, 0, capacity=55).feats)
    expected = js.conv_transpose(y, up.kernel[...], onto=x).feats + up.bias[...]
    assert_close(up(y, onto=x).feats, x.mask[:, None] * expected)


@pytest.mark.parametrize("transform", [lambda f: f, nnx.jit])
def test_no_rows(backend, transform):
    layer = nn.Conv(1, 3, 3, rngs=nnx.Rngs(0))
    x = js.SparseTensor(np.zeros((0, 1)), np.zeros((0, 4), int), 1)
    assert transform(lambda layer, x: layer(x))(layer, x).feats.shape == (0, 3)
    grads = transform(nnx.grad(lambda layer, x: layer(x).feats.sum()))(layer, x)
    assert not grads["kernel"][...].any()


def test_nothing_but_padding(backend, rng):
    rngs, x = nnx.Rngs(0), random_tensor(rng, padding=1)
    model = nnx.Sequential(
        nn.Conv(3, 2, 3, 2, rngs=rngs, **BIAS), nn.BatchNorm(2, rngs=rngs, **BIAS)
    )
    grads, y = nnx.grad(lambda m: ((y := m(x)).feats.sum(), y), has_aux=True)(model)
    js.check(y)
    assert not any(a.any() for a in (y.mask, y.feats, *jax.tree.leaves(grads)))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("compute", [False, True])
def test_half_features_with_float32_parameters(backend, rng, dtype, compute):
    x = random_tensor(rng, 300)
    layer = nn.Conv(3, 5, 3, dtype=dtype if compute else None, rngs=nnx.Rngs(0))
    expected = js.conv(x, layer.kernel[...]).feats
    for mode in (layer.train, layer.eval):
        mode()
        y = layer(x.replace(feats=x.feats.astype(dtype)))
        assert y.feats.dtype == (dtype if compute else jnp.float32)
        assert_close(y.feats, expected, 2 * float(jnp.finfo(dtype).eps))
    grads = nnx.grad(lambda layer: layer(x).feats.astype(jnp.float32).sum())(layer)
    assert grads["kernel"][...].dtype == jnp.float32


@pytest.mark.parametrize("make", [random_tensor, random_field])
@pytest.mark.parametrize("options", [{}, {"preferred_element_type": jnp.float32}])
def test_linear_equals_flax_on_live_rows(rng, make, options):
    x = make(rng)
    ours, flax = (
        kind(3, 5, rngs=nnx.Rngs(0), **BIAS, **options) for kind in (nn.Linear, nnx.Linear)
    )
    assert_close(ours(x).feats, x.mask[:, None] * flax(x.feats))
    assert_close(ours(x.feats), flax(x.feats))
    got = nnx.grad(lambda m: jnp.sin(m(x).feats).sum())(ours)
    expected = nnx.grad(lambda m: jnp.sin(m(x.feats[x.mask])).sum())(flax)
    jax.tree.map(assert_close, got, expected)


def test_relu(rng):
    x = random_field(rng)
    np.testing.assert_array_equal(nn.relu(x).feats, np.maximum(x.feats, 0))
    np.testing.assert_array_equal(nn.relu(x.feats), np.maximum(x.feats, 0))


def test_dropout_follows_the_mode(rng):
    x, layer = random_tensor(rng, 500, 8), nn.Dropout(0.25, rngs=nnx.Rngs(0))
    first, second = (np.asarray(layer(x).feats)[x.mask] for _ in range(2))
    assert 0.2 < (first == 0).mean() < 0.3
    assert_close(first, (first != 0) * x.feats[x.mask] / 0.75)
    assert (first != second).any()
    np.testing.assert_array_equal(nnx.view(layer, deterministic=True)(x).feats, x.feats)
    layer.eval()
    np.testing.assert_array_equal(layer(x).feats, x.feats)


@pytest.mark.parametrize("check_vma", [True, False])
def test_dropout_differs_between_devices(check_vma):
    @nnx.shard_map(
        mesh=mesh_of(4), in_specs=(P(), P("data")), out_specs=P("data"), check_vma=check_vma
    )
    def drop(layer, x):
        return layer(x)

    dropped = drop(nn.Dropout(0.5, rngs=nnx.Rngs(0)), jnp.ones((4, 64)))
    assert len(np.unique(dropped, axis=0)) == 4


def test_bad_arguments(rng):
    rngs = nnx.Rngs(0)
    for call, message in [
        (lambda: nn.Conv(3, 2, 3, rngs=rngs)(random_field(rng)), "voxelize"),
        (lambda: nn.Conv(3, 2, (3,) * 5, rngs=rngs), "1 to 4 axes"),
        (lambda: nn.Conv(3, 2, 3, padding="VALID", rngs=rngs), "padding"),
        (lambda: nn.Conv(3, 2, 3, feature_group_count=2, rngs=rngs), "2 groups"),
        (lambda: nn.Linear(4, 2, rngs=rngs)(random_field(rng)), "takes 4 channels"),
        (lambda: nn.BatchNorm(1, rngs=rngs)(random_field(rng)), "takes 1 channels"),
        (lambda: nn.BatchNorm(3, rngs=rngs)(random_field(rng), mask=True), "own mask"),
    ]:
        with pytest.raises(js.SparseError, match=message):
            call()
