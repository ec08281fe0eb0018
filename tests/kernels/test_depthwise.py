import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsparse.kernels.depthwise import depthwise
from jaxsparse.kernels.kernel_map import invert_map
from tests import oracle
from tests.helpers import TOLERANCE, assert_trees_close, normal, with_nan_padding
from tests.kernels.test_conv import random_map


@jax.jit
def result_and_gradients(x, kernel, neighbours, grad, poisoned=False):
    maps = neighbours, invert_map(neighbours, len(x)), jnp.bool_(poisoned)
    out, back = jax.vjp(lambda x, kernel: depthwise(x, kernel[:, 0], *maps), x, kernel)
    return out, *back(grad)


def check(rng, channels, sources=90, targets=71, offsets=6, dtype="float32"):
    neighbours = random_map(rng, offsets, sources, targets)
    x, grad = (
        with_nan_padding(normal(rng, rows, channels, dtype=dtype), np.arange(rows) % 5 != 4)
        for rows in (sources, targets)
    )
    kernel = normal(rng, offsets, 1, channels, dtype=dtype)
    got = result_and_gradients(x, kernel, neighbours, grad)
    assert {a.dtype.name for a in got} == {dtype}
    assert_trees_close(got, oracle.grouped_conv(x, kernel, neighbours, grad), TOLERANCE[dtype])
    assert not np.asarray(got[0])[4::5].any()
    assert not np.asarray(got[1])[4::5].any()


# Less than a vector, ragged, and whole vectors in more than one of a GPU's slices.
@pytest.mark.parametrize("channels", [1, 77, 260])
def test_channel_counts(implementation, rng, channels):
    check(rng, channels)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 5), ("bfloat16", 24), ("float16", 19)])
def test_many_tiles_and_partial_sums_in_float32(implementation, rng, dtype, channels):
    check(rng, channels, sources=3000, targets=8201, offsets=3, dtype=dtype)


@pytest.mark.parametrize("shape", [(3, 0, 4), (3, 4, 0), (0, 4, 4)])
def test_empty_axes(backend, rng, shape):
    check(rng, *shape)


def test_an_infinite_weight_reaches_only_the_rows_that_have_its_offset(backend, rng):
    neighbours, kernel = random_map(rng, 6, 90, 71), normal(rng, 6, 1, 1)
    kernel[3] = np.inf
    out, _, _ = result_and_gradients(normal(rng, 90, 1), kernel, neighbours, normal(rng, 71, 1))
    np.testing.assert_array_equal(np.isfinite(out)[:, 0], neighbours[3] < 0)


def test_a_map_entry_past_the_end_is_absent_and_poison_fills_every_result(backend):
    neighbours = np.array([[1, 2, 2**31 - 1, -7]], np.int32)
    arguments = np.float32([[1], [10]]), np.float32([[[2]]]), neighbours, np.ones((4, 1), "float32")
    out, by_x, by_kernel = result_and_gradients(*arguments, False)
    assert out.ravel().tolist() == [20, 0, 0, 0]
    assert by_x.ravel().tolist() == [0, 2]
    assert by_kernel.item() == 10
    assert all(np.isnan(a).all() for a in result_and_gradients(*arguments, True))
