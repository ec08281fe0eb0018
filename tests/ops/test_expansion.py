import itertools

import jax
import numpy as np
import pytest
from flax import nnx

import jaxsparse as js
from jaxsparse import nn
from tests.helpers import line, ones, random_tensor, values, xs_of


@pytest.mark.parametrize("seed", range(8))
def test_the_sites_of_random_windows(seed):
    rng, ndim, transposed = np.random.default_rng(seed), 1 + seed % 3, seed % 2
    shape, strides, dilation, padding = (
        rng.integers(*limits, ndim) for limits in ((1, 6), (1, 5), (1, 4), (-1, 4))
    )
    x = random_tensor(rng, 12, 1, ndim, stride=strides.tolist())
    bounds, expected = 4 if seed > 5 else None, set()
    for (batch, *cell), d in itertools.product(x.coords[x.mask].tolist(), np.ndindex(*shape)):
        offset = dilation * d - padding
        site = strides * cell + offset if transposed else (cell - offset) / strides
        if (site % 1 == 0).all() and (bounds is None or ((site >= 0) & (site < bounds)).all()):
            expected.add((batch, *site))

    operation = js.conv_transpose if transposed else js.conv
    window = strides.tolist(), dilation.tolist(), padding.tolist()
    y = jax.jit(lambda x: operation(x, ones(*shape), *window, expand=True, bounds=bounds))(x)
    assert expected
    assert list(map(tuple, y.coords[: len(expected)].tolist())) == sorted(expected)
    assert y.mask.sum() == len(expected)


def test_a_generative_transposition():
    layer = nn.ConvTranspose(1, 1, (3, 1, 1), 2, use_bias=False, rngs=nnx.Rngs(0))
    layer.kernel[...] = np.float32([1, 2, 3]).reshape(3, 1, 1, 1, 1)
    y = layer(line([0, 1], [11, 100], stride=2), expand=True)
    assert (xs_of(y), values(y)) == ([-1, 0, 1, 2, 3], [11, 22, 133, 200, 300])
    assert xs_of(layer(line([0, 1], [11, 100], stride=2), expand=True, bounds=3)) == [0, 1, 2]


def test_new_sites_ignore_the_plan_and_overflow_loudly():
    x = line([0], [1]).with_capacities({1: 1, 2: 1})
    y = js.conv(x, ones(3, 3, 3), expand=True)
    assert (y.mask.sum(), y.capacities) == (27, {})
    with pytest.raises(js.CapacityError, match="need 27 rows"):
        js.conv(x, ones(3, 3, 3), expand=True, capacity=26)


def test_a_site_out_of_range_is_a_fault_and_does_not_wrap_round():
    x = line([2**30], [1], stride=4)
    with pytest.raises(js.SparseError, match="out of range"):
        js.conv_transpose(x, ones(1, 1, 1), 4, padding=0, expand=True)
    assert not js.conv_transpose(x, ones(1, 1, 1), 4, expand=True, bounds=9).mask.any()


def test_arguments_that_contradict_each_other():
    x = line([0], [1])
    with pytest.raises(js.SparseError, match="pass one"):
        js.conv(x, ones(1, 1, 1), onto=x, expand=True)
    with pytest.raises(js.SparseError, match="expand=True"):
        js.conv(x, ones(1, 1, 1), bounds=4)
