import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.kernels.groups import grouped_conv
from tests import oracle
from tests.helpers import TOLERANCE, assert_trees_close, normal, primitives, random_tensor

CUBE = (3,) * 3, (1,) * 3, (1,) * 3, (1,) * 3


@pytest.mark.parametrize(
    ("convolve", "cin", "cout", "groups", "dtype", "kernel_name"),
    [
        (js.conv_transpose, 7, 7, 7, "float32", "depthwise"),
        (js.conv, 5, 15, 5, "bfloat16", "depthwise"),  # A channel multiplier.
        (js.conv, 6, 3, 3, "float32", "conv"),  # All the groups are merged,
        (js.conv_transpose, 48, 60, 12, "float32", "conv"),  # four at a time,
        (js.conv, 34, 32, 2, "float32", "conv"),  # and none.
    ],
)
def test_against_the_oracle(rng, convolve, cin, cout, groups, dtype, kernel_name):
    x = random_tensor(rng, 60, cin, side=4)
    feats, kernel = x.feats.astype(dtype), normal(rng, 3, 3, 3, cin // groups, cout, dtype=dtype)
    grad = normal(rng, 60, cout, dtype=dtype)

    def run(x, feats, kernel, grad):
        def apply(feats, kernel):
            return convolve(x.replace(feats=feats), kernel, 1, feature_group_count=groups).feats

        out, back = jax.vjp(apply, feats, kernel)
        by_x, by_kernel = back(grad)
        return out, by_x, by_kernel.reshape(27, -1, cout)

    traced = jax.jit(run).trace(x, feats, kernel, grad)
    assert primitives(traced.jaxpr, f"jaxsparse_{kernel_name}") == 3
    assert not primitives(traced.jaxpr, "scan")
    got = traced.lower().compile()(x, feats, kernel, grad)
    neighbours = oracle.kernel_map(x.coords, x.coords, *CUBE)
    neighbours = neighbours if convolve is js.conv else neighbours[::-1]
    expected = oracle.grouped_conv(feats, kernel.reshape(27, -1, cout), neighbours, grad)
    assert {a.dtype.name for a in got} == {dtype}
    assert_trees_close(got, expected, TOLERANCE[dtype])


@pytest.mark.parametrize(("width", "reach"), [(1, 1), (4, 16), (12, 24), (16, 16)])
def test_a_nan_stays_within_the_groups_that_are_merged(width, reach):
    x, itself = np.ones((1, 48), np.float32), np.zeros((1, 1), np.int32)
    x[0, 0] = np.nan
    kernel = np.ones((1, width, 48), np.float32)
    out = jax.jit(grouped_conv)(x, kernel, itself, itself, np.False_)
    np.testing.assert_array_equal(out[0], [np.nan] * reach + [width] * (48 - reach))
