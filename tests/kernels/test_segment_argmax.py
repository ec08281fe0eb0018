import jax.numpy as jnp
import numpy as np
import pytest

from jaxsparse.kernels.segment_argmax import segment_argmax


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("terms", [1, 3])
def test_first_maximum_with_ties_infinities_and_nan(implementation, rng, dtype, terms):
    choices = [-np.inf, -3, -1, 0, 2, np.inf, np.nan]
    rows = rng.choice(choices, (120, 21), p=[0.4, 0.2, 0.1, 0.1, 0.1, 0.05, 0.05])
    index = rng.integers(-2, 62, (terms, 120), np.int32)
    index[index == 5] = -1
    expected = np.full((60, 21), -1)
    for n in range(60):
        if (members := np.nonzero(index == n)[1]).size:
            expected[n] = members[rows[members].argmax(axis=0)]
    np.testing.assert_array_equal(segment_argmax(jnp.asarray(rows, dtype), index, 60), expected)


def test_long_segments(implementation, rng):
    rows = rng.integers(0, 200, (2000, 8)).astype(np.float32)
    index = np.repeat(np.int32([0, 1, 3, -1]), [256, 1100, 344, 300])
    expected = [np.where(index[:, None] == n, rows, -1).argmax(axis=0) for n in range(4)]
    expected[2][:] = -1
    np.testing.assert_array_equal(segment_argmax(rows, index[None], 4), expected)
