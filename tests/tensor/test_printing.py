import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxsparse as js
from tests.helpers import line, ones, random_field, random_tensor

GRID = "coords=int32[60,4], stride=(1, 1, 1), batch_size=2"


@pytest.fixture
def things(rng):
    x = random_tensor(rng)
    return x, random_field(rng), x.grid, x.fault


def test_on_the_host_and_in_a_trace(things):
    expected = [
        f"SparseTensor(feats=float32[60,3], {GRID})",
        "TensorField(feats=float32[80,3], positions=float32[80,3], batch_size=2)",
        f"Grid({GRID})",
    ]
    assert list(map(repr, things)) == [*expected, "Fault(none)"]
    traced = []
    jax.eval_shape(lambda things: traced.extend(map(repr, things)), things)
    assert traced == [*expected, "Fault(traced)"]


def test_a_shard_axis_shows_in_the_shapes(things):
    x, _, _, fault = js.expand_shard(things)
    assert repr(x).startswith("SparseTensor(feats=float32[1,60,3], coords=int32[1,60,4], ")
    assert repr(fault) == "Fault(none)"


def test_a_gradient_has_readable_types(rng):
    grad = jax.grad(lambda x: x.feats.sum(), allow_int=True)(random_tensor(rng))
    assert repr(grad.grid).startswith("Grid(coords=float0[60,4], ")


def test_a_fault_is_named():
    y = jax.jit(lambda x: js.conv(x, ones(2, 2, 2), 2, capacity=1))(line([0, 4], [1, 2]))
    assert repr(y).endswith(", fault=Fault(overflow: 2 rows needed at stride (2, 2, 2)))")
    twice = jax.jit(lambda coords: js.Grid.from_coords(coords, batch_size=1))(np.ones((2, 2), int))
    assert repr(twice.fault) == "Fault(duplicate, batch index)"


def deleted(leaf):
    (copy := jnp.array(leaf)).delete()
    return copy


@pytest.mark.parametrize(
    "change",
    [
        jnp.shape,
        jax.typeof,
        jnp.sum,
        deleted,
        lambda leaf: None,
        lambda leaf: P("data"),
        lambda leaf: leaf.dtype,
        lambda leaf: leaf.tolist(),
        lambda leaf: leaf * 0.5,
        lambda leaf: leaf - 1,
        lambda leaf: np.zeros(leaf.shape, jax.dtypes.float0),
    ],
)
def test_any_leaves_give_one_short_line(things, change):
    for thing in jax.tree.map(change, things):
        text = repr(thing)
        assert text.startswith(f"{type(thing).__name__}(")
        assert "\n" not in text
        assert len(text) < 250
