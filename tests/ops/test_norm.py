import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from tests.helpers import assert_close, mesh_of, normal


def synced_moments(mesh, axis, x, mask):
    spec = P(mesh.axis_names)
    function = jax.shard_map(
        lambda x, mask: js.moments(x, mask, axis), mesh=mesh, in_specs=spec, out_specs=P()
    )
    return jax.jit(function)(x, mask)


@pytest.mark.parametrize("sizes", [(512, 3, 0, 100, 1, 400, 0, 77), (0, 511, 7), (1,) * 7])
def test_uneven_shards_far_from_zero(backend, rng, sizes):
    mask = np.arange(512) < np.array(sizes)[:, None]
    x = np.where(mask[..., None], normal(rng, len(sizes), 512, 5) + 10_000, np.float32(np.nan))
    count, mean, var = synced_moments(mesh_of(len(sizes)), "data", x, mask)
    assert count == sum(sizes)
    assert_close(mean, x[mask].astype(float).mean(axis=0), 2e-7)
    # Each device's mean is rounded to float32, whose spacing here is 0.001.
    assert_close(var, x[mask].astype(float).var(axis=0), 1e-3)


def test_several_axes_and_vmap(rng):
    x, mask = normal(rng, 8, 3), np.arange(8) != 2
    mesh = Mesh(mesh_of(4).devices.reshape(2, 2), ("a", "b"))
    mapped = jax.vmap(lambda x, m: js.moments(x, m, "a"), axis_name="a", out_axes=None)
    for _, mean, var in (
        synced_moments(mesh, ("a", "b"), x, mask),
        mapped(x[:, None], mask[:, None]),
    ):
        assert_close(mean, x[mask].mean(axis=0))
        assert_close(var, x[mask].var(axis=0))


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (4, 1, 1), (5, 1), (4, 5, 3)])
def test_mask_shapes(backend, rng, shape):
    x, mask = normal(rng, 4, 5, 3), np.arange(np.prod(shape)).reshape(shape) % 4 != 1
    full = np.broadcast_to(mask[..., None] if shape == (4, 5) else mask, x.shape)
    count, mean, var = js.moments(np.where(full, x, np.nan), mask)
    assert (count == full.sum(axis=(0, 1))).all()
    assert_close(mean, x.mean(axis=(0, 1), where=full))
    assert_close(var, x.var(axis=(0, 1), where=full))


def test_bad_arguments():
    with pytest.raises(js.SparseError, match="mask must have shape"):
        js.moments(np.ones((4, 3)), np.ones(5, bool))
    with pytest.raises(js.SparseError, match=r"'batch'.*\('data',\)"):
        synced_moments(mesh_of(2), "batch", np.ones((2, 1)), np.ones(2, bool))
