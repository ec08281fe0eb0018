import jax
import numpy as np
import pytest

from jaxsparse.kernels.neighbours import farthest, nearest
from tests.devices import DEVICE

pytestmark = pytest.mark.skipif(DEVICE == "emulator", reason="has no CUDA handler")


def clumps(rng, rows, ndim):
    """Whole cells, so with exact ties and copies, whose density varies, astride a high part."""
    cells = np.round(rng.normal(size=(rows, ndim)) * rng.choice([0, 2, 300], (rows, 1))) + 4096
    batch = rng.choice([-1, 0, 1, 3], rows, p=[0.1, 0.7, 0.19, 0.01]).astype(np.int32)
    low = np.fmod(cells, 4096)
    places = np.stack([cells - low, low], axis=1).astype(np.float32)
    return cells, np.where(batch[:, None, None] >= 0, places, np.nan), batch


@pytest.mark.parametrize(("ndim", "k", "radius"), [(3, 16, np.inf), (1, 40, 5.0), (4, 1, 3.0)])
def test_nearest_equals_a_stable_sort_of_all_distances(rng, backend, ndim, k, radius):
    (cells, places, batch), (asked, wanted, asking) = clumps(rng, 700, ndim), clumps(rng, 200, ndim)
    asking[0] = 2 * (asking[0] >= 0) - (asking[0] < 0)  # An empty sample.
    squares = ((asked[:, None] - cells) ** 2).sum(axis=2)
    squares[(asking[:, None] != batch) | (batch < 0) | (squares > radius**2)] = np.inf
    expected = np.argsort(squares, kind="stable")[:, :k]
    expected[np.isinf(np.take_along_axis(squares, expected, axis=1))] = -1
    got = jax.jit(nearest, static_argnums=(5, 6))(places, batch, wanted, asking, radius, 4, k)
    np.testing.assert_array_equal(got[0], expected)
    found = np.take_along_axis(squares, expected, axis=1)
    np.testing.assert_allclose(got[1], np.where(expected >= 0, found, 0), rtol=2e-7)


@pytest.mark.parametrize("ndim", [2, 4])
def test_farthest_equals_the_plain_loop(rng, backend, ndim):
    cells, places, batch = clumps(rng, 500, ndim)
    expected = np.full((4, 120), -1)
    for sample, chosen in enumerate(expected):
        gaps = np.where(batch == sample, np.inf, -1)
        for i in range(min(len(chosen), (batch == sample).sum())):
            chosen[i] = gaps.argmax()
            gaps = np.minimum(gaps, ((cells - cells[chosen[i]]) ** 2).sum(axis=1))
            gaps[chosen[i]] = -1
    got = jax.jit(farthest, static_argnums=(2, 3))(places, batch, 4, 120)
    np.testing.assert_array_equal(got, expected)


def test_rows_that_are_not_finite_or_in_no_sample_are_left_out(backend):
    places = np.float32([np.nan, 1, np.inf, 2, 3]).reshape(5, 1, 1) * np.float32([[1], [1]])
    batch = np.int32([0, 0, 0, 7, 0])
    assert nearest(places, batch, places, batch, np.inf, 1, 3)[0].tolist() == [
        [-1] * 3,
        [1, 4, -1],
        [-1] * 3,
        [-1] * 3,
        [4, 1, -1],
    ]
    assert farthest(places, batch, 1, 3).tolist() == [[1, 4, -1]]
