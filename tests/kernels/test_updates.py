import jax
import numpy as np
import pytest

from jaxsparse.kernels.updates import all_finite, either, global_norm
from tests.devices import DEVICE
from tests.helpers import assert_close, normal

pytestmark = pytest.mark.skipif(DEVICE == "emulator", reason="has no CUDA handler")

SHAPES = [(), (0, 2), (19,), (3, 3, 3, 4, 8)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_norm_is_that_of_all_values(rng, backend, dtype):
    arrays = [normal(rng, *shape, dtype=dtype) for shape in SHAPES]
    values = np.concatenate([array.ravel().astype(np.float64) for array in arrays])
    assert_close(global_norm(arrays), np.linalg.norm(values), 1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_one_value_anywhere_decides_whether_all_are_finite(backend, value):
    for side, index in np.ndindex(2, 19):
        lists = [[np.full(shape, 3e38, np.float32) for shape in SHAPES] for _ in range(2)]
        lists[side][2][index] = value
        assert bool(all_finite(*lists)) == np.isfinite(value)


@pytest.mark.optimised
@pytest.mark.parametrize("taken", [False, True])
def test_either_takes_a_whole_side_even_if_the_old_arrays_are_among_the_new(rng, backend, taken):
    a, b, c = normal(rng, 3, 5000)
    shift = jax.jit(lambda old, taken: either(taken, [old[1], old[0], c], old), donate_argnums=0)
    got = shift([jax.numpy.array(x) for x in (a, b, b)], taken)
    np.testing.assert_array_equal(got, [b, a, c] if taken else [a, b, b])
