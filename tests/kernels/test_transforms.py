"""Each differentiable primitive under JAX's transformations, against plain `jax.numpy`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from jaxsparse.kernels import conv, conv_norm, depthwise, gather_scatter, norm
from jaxsparse.kernels.barrier import barrier
from jaxsparse.kernels.join import join
from jaxsparse.kernels.kernel_map import invert_map
from jaxsparse.kernels.remake import Recipe, with_remade_input
from jaxsparse.ops.norm import normalize
from tests.helpers import assert_trees_close, mesh_of, normal
from tests.kernels.test_conv import random_map

INDEX = random_map(np.random.default_rng(1), 3, 7, 6)
ONE_HOT = (INDEX[..., None] == np.arange(7)).astype(np.float32)  # [offset, target, source]
MASK = (np.arange(7) % 3 != 1)[:, None]
# The cells 0, 1, 2, 4, 5, 7 and 8 of a line, under a centred window of three.
LINE = np.int32([[-1, 0, 1, -1, 3, -1, 5], np.arange(7), [1, 2, -1, 4, -1, 6, -1]])
LINE_HOT = (LINE[..., None] == np.arange(7)).astype(np.float32)
CENTER = np.float32([0.5, -1])


def maps():
    return INDEX, invert_map(INDEX, 7), jnp.bool_(False)


def plain_moments(x, y):
    live = (x * y)[MASK[:, 0]]
    return jnp.stack([live.mean(axis=0), live.var(axis=0)])


def plain_line(x, w):
    return jnp.einsum("kmn,ni,kio->mo", LINE_HOT, x, w)


def fused_affine(x, w):
    return conv_norm.conv_affine(
        x, w, LINE, LINE, np.False_, w[0], CENTER, MASK, x, relu=True, mirrored=True
    )


def fused_moments(x, w):
    out, known = conv_norm.conv_moments(x, w, LINE, LINE, np.False_, MASK, mirrored=True)
    return jnp.concatenate([out, norm.moments(out, MASK, known)[1]])


def fused_norm(x, w):
    product = x, w, LINE, LINE, np.False_
    out, moments, known = conv_norm.conv_coefficients(
        *product, MASK, *w[0], epsilon=1, mirrored=True
    )
    stats = norm.moments(out, MASK, moments)[1]
    return normalize(out, MASK, stats, *w[0], 1, True, known)[0]


def remade_line(x, w):
    operands = jnp.tanh(x), w, LINE, LINE, np.False_
    known = jax.lax.stop_gradient(conv.conv(*operands, mirrored=True))
    return with_remade_input(known, operands, Recipe(jnp.tanh, x), conv.conv_params(None, 1, True))


def plain_norm(x, w):
    mean, var = plain_moments(plain_line(x, w), 1)
    return MASK * jax.nn.relu((plain_line(x, w) - mean) / jnp.sqrt(var + 1) * w[0, 0] + w[0, 1])


# The primitive, the same without it, and the shapes of its two arguments.
CASES = {
    "conv": (
        lambda x, w: conv.conv(x, w, *maps()),
        lambda x, w: jnp.einsum("kmn,ni,kio->mo", ONE_HOT, x, w),
        ((7, 2), (3, 2, 4)),
    ),
    "mirrored conv": (
        lambda x, w: conv.conv(x, w, LINE, LINE, np.False_, mirrored=True),
        plain_line,
        ((7, 2), (3, 2, 4)),
    ),
    "remade input": (remade_line, lambda x, w: plain_line(jnp.tanh(x), w), ((7, 2), (3, 2, 4))),
    "join": (
        lambda a, b: join([barrier(a), b, b], MASK[:, 0], np.False_),
        lambda a, b: MASK * jnp.hstack([a, b, b]),
        ((7, 2), (7, 1)),
    ),
    "mirrored depthwise": (
        lambda x, w: depthwise.depthwise(x, w, LINE, LINE, np.False_, mirrored=True),
        lambda x, w: jnp.einsum("kmn,nc,kc->mc", LINE_HOT, x, w),
        ((7, 2), (3, 2)),
    ),
    "conv_kernel_grad": (
        lambda x, g: conv.kernel_grad_p(x, g, *maps(), groups=2, precision=None, mirrored=False),
        lambda x, g: jnp.einsum(
            "kmn,ngi,mgo->kigo", ONE_HOT, x.reshape(7, 2, 2), g.reshape(6, 2, 3)
        ).reshape(3, 2, 6),
        ((7, 4), (6, 6)),
    ),
    "depthwise": (
        lambda x, w: depthwise.depthwise(x, w, *maps()),
        lambda x, w: jnp.einsum("kmn,nc,kc->mc", ONE_HOT, x, w),
        ((7, 2), (3, 2)),
    ),
    "gather": (
        lambda x, w: gather_scatter.gather(x, w, INDEX),
        lambda x, w: jnp.einsum("kmn,nc,km->mc", ONE_HOT, x, w),
        ((7, 2), (3, 6)),
    ),
    "scatter": (
        lambda x, w: gather_scatter.scatter(x, w, INDEX, 7),
        lambda x, w: jnp.einsum("kmn,mc,km->nc", ONE_HOT, x, w),
        ((6, 2), (3, 6)),
    ),
    "moments": (lambda x, y: norm.moments(x * y, MASK)[1], plain_moments, ((7, 2), (7, 2))),
    "sums": (
        lambda g, x: norm.sums_p(g, x, CENTER, MASK),
        lambda g, x: jnp.stack([(MASK * g * (x - CENTER)).sum(0), (MASK * g).sum(0)]),
        ((7, 2), (7, 2)),
    ),
    "affine": (
        lambda x, c: norm.affine(x, c, CENTER, MASK),
        lambda x, c: MASK * ((x - CENTER) * c[0] + c[1]),
        ((7, 2), (2, 2)),
    ),
    "affine after conv": (
        fused_affine,
        lambda x, w: MASK * jax.nn.relu((plain_line(x, w) - CENTER) * w[0, 0] + w[0, 1] + x),
        ((7, 2), (3, 2, 2)),
    ),
    "moments after conv": (
        fused_moments,
        lambda x, w: jnp.concatenate([plain_line(x, w), plain_moments(plain_line(x, w), 1)]),
        ((7, 2), (3, 2, 2)),
    ),
    "norm after conv": (fused_norm, plain_norm, ((7, 2), (3, 2, 2))),
    "affine with relu": (
        lambda x, c: norm.affine(x, c, CENTER, MASK, relu=True),
        lambda x, c: MASK * jax.nn.relu((x - CENTER) * c[0] + c[1]),
        ((7, 2), (2, 2)),
    ),
}


def transformed(f, a, b):
    def loss(a, b):
        return jnp.sin(f(a, b)).sum()

    grad, both = jax.grad(loss, (0, 1)), jnp.stack([a, a * a])

    def sharded_loss(a, b):
        return jax.lax.psum(loss(a[0], b), "data")

    specs, mesh = (P("data"), P()), mesh_of(min(2, jax.device_count()))
    mapped = jax.shard_map(sharded_loss, mesh=mesh, in_specs=specs, out_specs=P())
    inside = jax.shard_map(
        jax.grad(sharded_loss, (0, 1)), mesh=mesh, in_specs=specs, out_specs=specs
    )
    return {
        "value": f(a, b),
        "grad": grad(a, b),
        "jvp": jax.jvp(f, (a, b), (jnp.cos(a), jnp.cos(b))),
        "forward over reverse": jax.hessian(loss, (0, 1))(a, b),
        "reverse over reverse": jax.grad(lambda *x: sum((g**2).sum() for g in grad(*x)), (0, 1))(
            a, b
        ),
        "vmap": jax.vmap(grad, (1, None))(both.swapaxes(0, 1), b),
        "remat": jax.grad(jax.checkpoint(loss), (0, 1))(a, b),
        "grad of shard_map": jax.grad(mapped, (0, 1))(both, b),
        "shard_map of grad": inside(both, b),
    }


@pytest.mark.parametrize("name", CASES)
def test_matches_plain_jax(backend, rng, name):
    ours, plain, shapes = CASES[name]
    arguments = [normal(rng, *shape) for shape in shapes]
    run = jax.jit(transformed, static_argnums=0)
    got, expected = run(ours, *arguments), run(plain, *arguments)
    for transformation in expected:
        assert_trees_close(got[transformation], expected[transformation], 2e-5)


@pytest.mark.parametrize("name", CASES)
def test_without_jit_and_in_float64(rng, name):
    ours, plain, shapes = CASES[name]
    arguments = [normal(rng, *shape) for shape in shapes]
    with jax.disable_jit():
        assert_trees_close(ours(*arguments), plain(*arguments))
    if not name.startswith(("sums", "affine")):  # Their center would have to be float64 too.
        with jax.enable_x64(True):
            wide = [jnp.asarray(a, jnp.float64) for a in arguments]
            assert_trees_close(ours(*wide), plain(*wide), 1e-13)
