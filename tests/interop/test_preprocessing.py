import jax
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.data import PointCloud
from jaxsparse.interop import spvnas_input


def scan_of(rng, points, centre=0.0):
    """Whole millimetres, so that many points lie half way between two cells."""
    xyz = np.round(centre + rng.normal(0, 0.15, (points, 3)), 3).astype(np.float32)
    return PointCloud(xyz, rng.random(points), rng.integers(-1, 19, points))


def along_x(*xs):
    return PointCloud(np.outer(xs, [1, 0, 0]), np.zeros(len(xs)))


def assert_prepared(prepared, sample, scan):
    xyz = scan.xyz.astype(np.float32)
    cells = np.rint(xyz / np.float32(0.05))
    cells -= cells.min(axis=0)
    seen = {}
    first = [seen.setdefault(tuple(cell), i) for i, cell in enumerate(cells.tolist())]
    assert len(seen) < len(scan)

    points, rows = prepared.points, prepared.inverse[sample]
    np.testing.assert_array_equal(np.unique(rows), np.flatnonzero(points.batch == sample))
    assert (points.batch == sample).sum() == len(seen)
    np.testing.assert_array_equal(points.positions[rows], cells)
    np.testing.assert_array_equal(points.feats[rows, :3], xyz[first])
    np.testing.assert_array_equal(points.feats[rows, 3:], np.float32(scan.features[first]))
    np.testing.assert_array_equal(prepared.labels[rows], scan.labels[first])


def test_several_scans_and_an_empty_one_against_a_dictionary(rng):
    scans = [scan_of(rng, 900), scan_of(rng, 0), scan_of(rng, 500, [70, -60, 2])]
    prepared = spvnas_input(iter(scans))
    assert_prepared(prepared, 0, scans[0])
    assert_prepared(prepared, 2, scans[2])
    assert (prepared.points.batch_size, prepared.inverse[1].size) == (3, 0)
    assert set(prepared.labels[prepared.points.batch < 0]) == {-1}


def test_a_real_scan(semantickitti):
    file = min(semantickitti.glob("sequences/08/velodyne/*.bin"))
    rows = np.fromfile(file, "<f4").reshape(-1, 4)
    scan = PointCloud(rows[:, :3], rows[:, 3], np.arange(len(rows)))
    assert_prepared(spvnas_input(scan), 0, scan)


def test_halves_round_to_the_even_cell_before_the_shift():
    points, labels, (rows,) = spvnas_input(
        along_x(2.5, 1.5, 0.5, -0.5, -1.5, -2.5, -3), voxel_size=1
    )
    assert points.positions[rows, 0].tolist() == [5, 5, 3, 3, 1, 1, 0]
    assert points.feats[rows, 0].tolist() == [2.5, 2.5, 0.5, 0.5, -1.5, -1.5, -3]
    assert labels is None


def test_the_division_is_in_float32():
    scan = along_x(0, *np.float32([0.025, 0.175]))
    assert np.round(scan.xyz[:, 0] / 0.05).tolist() == [0, 1, 3]
    points, _, (rows,) = spvnas_input(scan)
    assert points.positions[rows, 0].tolist() == [0, 0, 4]


def test_a_plan_keeps_the_shapes_and_holds_the_voxels(rng):
    plan = js.data.CapacityPlan()
    large, small = (spvnas_input(scan_of(rng, n), plan=plan).points for n in (900, 300))
    assert (small.feats.shape, small.capacities) == (large.feats.shape, large.capacities)
    voxels = jax.jit(js.voxelize)(large)
    js.check(voxels)
    np.testing.assert_array_equal(voxels.feats[voxels.mask], large.feats[large.batch >= 0])


@pytest.mark.parametrize(
    ("scans", "message"),
    [
        ([], "at least one scan"),
        (np.zeros((5, 4)), "PointCloud.*not ndarray"),
        ("scan.bin", "PointCloud.*not str"),
        (None, "PointCloud.*not NoneType"),
        (PointCloud(np.zeros((2, 3))), "remission"),
        (PointCloud(np.zeros((2, 3)), [0, 0], labels=3), "label for each point"),
        ([along_x(0), PointCloud(np.zeros((1, 3)), [[1, 2]])], "same feature channels"),
        (along_x(0, np.nan), r"finite\(\)"),
        (along_x(5e5), "metres from the sensor"),
        (along_x(1e300), "metres from the sensor"),
    ],
)
def test_bad_input(scans, message):
    with pytest.raises(js.SparseError, match=message):
        spvnas_input(scans)


@pytest.mark.parametrize("voxel_size", [0, (1, 1)])
def test_a_bad_voxel_size(voxel_size):
    with pytest.raises(js.SparseError, match="voxel_size"):
        spvnas_input(along_x(1), voxel_size=voxel_size)
