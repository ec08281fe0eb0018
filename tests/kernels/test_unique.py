import numpy as np
import pytest

from jaxsparse.kernels.unique import unique


@pytest.mark.parametrize(
    ("rows", "capacity", "side"),
    [(0, 0, 3), (0, 4, 3), (300, 300, 3), (300, 20, 3), (300, 0, 3), (30_000, 30_000, 12)],
)
def test_matches_numpy(backend, rng, rows, capacity, side):
    coords = rng.integers(-side, side, (rows, 4), np.int32)
    coords[:, 0] = rng.integers(-1, 2, rows)
    live = coords[:, 0] >= 0
    distinct, places = np.unique(coords[live], axis=0, return_inverse=True)

    voxels, inverse, count = map(np.asarray, unique(coords, capacity))

    assert count == len(distinct)
    np.testing.assert_array_equal(voxels[:count], distinct[:capacity])
    assert (voxels[count:] == [-1, 0, 0, 0]).all()
    np.testing.assert_array_equal(inverse[live], np.where(places < capacity, places, -1))
    assert (inverse[~live] == -1).all()
