import numpy as np
import pytest

from jaxsparse.kernels.norm import affine, moments, sums_p
from tests.helpers import TOLERANCE, assert_close, normal, with_nan_padding


@pytest.mark.parametrize("dtype", list(TOLERANCE))
@pytest.mark.parametrize(
    ("rows", "channels"), [(3, 1), (300, 19), (9000, 37), (2000, 256), (150, 520)]
)
def test_against_float64(implementation, rng, dtype, rows, channels):
    live = rng.random(rows) < 0.8
    live[128:280] = False
    x, grad = (with_nan_padding(normal(rng, rows, channels, dtype=dtype), live) for _ in range(2))
    center, coefficients, mask = normal(rng, channels), normal(rng, 2, channels), live[:, None]
    x64, grad64 = x[live].astype(float), grad[live].astype(float)

    count, stats = moments(x, mask)
    assert count.tolist() == [live.sum()]
    assert_close(stats, [x64.mean(axis=0), x64.var(axis=0)], 1e-6)
    expected = [(grad64 * (x64 - center)).sum(axis=0), grad64.sum(axis=0)]
    assert_close(sums_p(grad, x, center, mask), expected)
    out = np.asarray(affine(x, coefficients, center, mask))
    assert_close(out[live], (x64 - center) * coefficients[0] + coefficients[1], TOLERANCE[dtype])
    assert not out[~live].any()

    passed = (x64 - center) * coefficients[0] + coefficients[1] > 0
    expected = [(passed * grad64 * (x64 - center)).sum(axis=0), (passed * grad64).sum(axis=0)]
    assert_close(sums_p(grad, x, center, mask, coefficients), expected)


def test_a_gate_is_shut_at_zero_and_open_to_nan(implementation):
    x, mask = np.float32([[1, 2, 3, np.nan]]), np.ones((1, 1), bool)
    gate, center = np.float32([[1] * 4, [-2] * 4]), np.zeros(4, np.float32)
    np.testing.assert_array_equal(affine(x, gate, center, mask, relu=True), [[0, 0, 1, np.nan]])
    assert sums_p(np.ones_like(x), x, center, mask, gate)[1].tolist() == [0, 0, 1, 1]


def test_variance_far_from_zero_and_after_an_outlier(implementation, rng):
    x = normal(rng, 50_000, 3) + np.float32([1e4, -1e6, 0])
    x[::128, 2] = 3e4
    _, (mean, var) = moments(x, np.ones((len(x), 1), bool))
    np.testing.assert_allclose(mean, x.astype(float).mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(var, x.astype(float).var(axis=0), rtol=1e-5)


@pytest.mark.parametrize("rows", [0, 5])
def test_no_live_row_gives_zeros(backend, rows):
    x, mask = np.full((rows, 2), np.nan, np.float32), np.zeros((rows, 1), bool)
    count, stats = moments(x, mask)
    assert count.tolist() == [0]
    assert stats.tolist() == [[0, 0], [0, 0]]
    assert sums_p(x, x, np.ones(2, np.float32), mask).tolist() == [[0, 0], [0, 0]]


def test_rows_are_counted_without_channels(backend):
    assert moments(np.ones((5, 0), np.float32), np.ones((5, 1), bool))[0].tolist() == [5]


def test_a_live_nan_shows_in_its_own_channel(backend):
    _, stats = moments(np.float32([[1, 1], [np.nan, 3]]), np.ones((2, 1), bool))
    np.testing.assert_array_equal(stats, [[np.nan, 2], [np.nan, 1]])
