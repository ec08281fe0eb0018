import numpy as np
import pytest

from jaxsparse.kernels.segments import segments


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 0), 3), ((2, 5), 0), ((3, 200), 40), ((8, 20_000), 9000)]
)
def test_groups_positions_in_order(backend, rng, shape, size):
    index = rng.integers(-3, size + 3, shape, np.int32)
    segment = np.where((index >= 0) & (index < size), index, size).ravel()
    order, starts = segments(index, size)
    np.testing.assert_array_equal(order, np.argsort(segment, kind="stable"))
    np.testing.assert_array_equal(starts, np.searchsorted(np.sort(segment), np.arange(size + 1)))
