import collections

import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.data import PointCloud, quantize


def along_x(*xs):
    return np.outer(xs, [1, 0, 0])


def test_labels_are_voted():
    assert quantize(along_x(0.1, 0.3, 1.1, 1.3), 1, [4, 4, 5, 6]).labels.tolist() == [4, 5]
    assert quantize(along_x(0, 0, 0, 1), 1, [-1, -1, 7, -1]).labels.tolist() == [7, -1]
    assert quantize(along_x(0), 1).labels is None


@pytest.mark.parametrize("far", [0, 2e8])
def test_against_a_dictionary(rng, far):
    xyz = rng.normal(size=(900, 3)) + rng.choice([-far, far], (900, 1))
    labels, size = rng.integers(-1, 3, 900), (0.5, 1, 2)
    members = collections.defaultdict(list)
    for i, cell in enumerate(np.floor(xyz / size).astype(int).tolist()):
        members[tuple(cell)].append(i)
    voxels = quantize(xyz, size, labels)
    assert voxels.coords.tolist() == sorted(map(list, members))
    for n, cell in enumerate(sorted(members)):
        rows = members[cell]
        known = sorted(label for label in labels[rows] if label >= 0)
        assert voxels.index[n] == rows[0]
        assert (voxels.inverse[rows] == n).all()
        assert voxels.labels[n] == max(known, key=known.count, default=-1)


def test_no_points():
    assert [len(a) for a in quantize(np.zeros((0, 3)), 1, [])] == [0] * 4


def test_finite_keeps_rows_together():
    cloud = PointCloud([[1, 2, 3], [np.nan, 0, 0], [4, 5, np.inf]], [7, 8, 9], [1, 2, 3]).finite()
    assert (cloud.xyz.tolist(), cloud.features.tolist()) == ([[1, 2, 3]], [[7]])
    assert cloud.labels.tolist() == [1]
    assert PointCloud(along_x(np.nan), labels=4).finite().labels == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize([[0, np.nan, 0]], 1), r"finite\(\)"),
        (lambda: quantize(along_x(1), 0), "voxel_size"),
        (lambda: quantize(along_x(1), (1, 1)), "voxel_size"),
        (lambda: quantize(along_x(1e9), 0.05), "2\\^30"),
        (lambda: quantize(along_x(1), 1, [1, 2]), "labels must be"),
        (lambda: PointCloud(np.zeros((2, 4))), "xyz"),
        (lambda: PointCloud(along_x(1), np.zeros((2, 1))), "features"),
        (lambda: PointCloud(along_x(1), labels=[0.5]), "integers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(js.SparseError, match=message):
        call()
