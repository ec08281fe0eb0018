import numpy as np
import pytest

from jaxsparse.data import PointCloud, collate
from jaxsparse.data.tiles import POINTS_PER_VOXEL, cut

BUDGET, MARGIN = 500, 3


def flat(rng, points=4000):
    return rng.random((points, 3)) * (90, 70, 2) + (770_500, -30, 0)


def with_strays(rng):
    far = [[0, 0, 0], [1e308, 0, 0], [-1e308, 1, 0], [770_510, 0, 1e12], [np.nan, 0, 0]]
    return rng.permutation(np.concatenate([flat(rng), far, [[0, np.inf, 0]]]))


def dense(rng):
    """As from a tripod, with most points at its foot."""
    return 0.5 + rng.normal(size=(20_000, 3)) * rng.random((20_000, 1)) ** 4 * (20, 20, 0.5)


CLOUDS = {
    "flat": flat,
    "strays": with_strays,
    "duplicates": lambda rng: np.concatenate([flat(rng), np.tile([770_520.0, 0, 1], (7000, 1))]),
    "mast": lambda rng: rng.random((5000, 3)) * (1, 1, 4000),
    "solid": lambda rng: rng.random((20_000, 3)) * (12, 12, 60),
    "dense": dense,
}


def cells(xyz):
    return {tuple(row) for row in np.floor(xyz).tolist()}


@pytest.mark.parametrize("name", CLOUDS)
def test_cores_partition_the_finite_points_and_tiles_fit(rng, name):
    xyz = CLOUDS[name](rng)
    tiles = cut(xyz, 1.0, BUDGET, MARGIN)
    cores = np.concatenate([rows[core] for rows, core in tiles])
    assert np.sort(cores).tolist() == np.flatnonzero(np.isfinite(xyz).all(axis=1)).tolist()
    assert 1 < len(tiles) < 150
    for rows, _ in tiles:
        assert (np.diff(rows) > 0).all()
        assert len(cells(xyz[rows])) <= BUDGET
        assert len(rows) <= POINTS_PER_VOXEL * BUDGET
        collate([PointCloud(xyz[rows] - xyz[rows[0]])], 1.0)  # It refuses too wide a cloud.


@pytest.mark.parametrize("name", ["flat", "duplicates", "mast", "dense"])
def test_a_tile_has_every_voxel_near_its_core(rng, name):
    xyz = CLOUDS[name](rng)
    occupied = np.unique(np.floor(xyz), axis=0)
    for rows, core in cut(xyz, 1.0, BUDGET, MARGIN):
        own = np.floor(xyz[rows[core]])
        near = (occupied >= own.min(axis=0) - MARGIN) & (occupied <= own.max(axis=0) + MARGIN)
        assert cells(occupied[near.all(axis=1)]) == cells(xyz[rows])


def test_a_cloud_that_fits_is_one_tile_and_an_empty_one_none(rng):
    xyz = np.repeat(flat(rng, BUDGET), POINTS_PER_VOXEL, axis=0)
    ((rows, core),) = cut(xyz, 1.0, BUDGET, MARGIN)
    assert (rows.tolist(), core.all()) == (list(range(len(xyz))), True)
    assert cut(xyz[:0], 1.0, BUDGET, MARGIN) == cut(xyz * np.nan, 1.0, BUDGET, MARGIN) == []
