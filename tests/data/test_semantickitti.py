import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.data import SemanticKITTI, collate


def write_scan(root, sequence, ids):
    """Returns the paths of the scan and of its labels."""
    paths = [
        root / "sequences" / sequence / n for n in ("velodyne/000000.bin", "labels/000000.label")
    ]
    arrays = np.arange(4 * len(ids), dtype="<f4"), np.array(ids, "<u4")
    for path, array in zip(paths, arrays, strict=True):
        path.parent.mkdir(parents=True)
        array.tofile(path)
    return paths


def test_splits_columns_and_classes(tmp_path):
    write_scan(tmp_path, "00", [10 + (7 << 16), 252, 0, 99, 60, 81])
    write_scan(tmp_path, "08", [40])
    write_scan(tmp_path, "11", [0, 0])[1].unlink()
    train = SemanticKITTI(tmp_path, "train")
    assert (len(train), len(train.class_names)) == (1, 19)
    assert train[0].labels.tolist() == [0, 0, -1, -1, 8, 18]
    assert train.inputs(train[0])[1].tolist() == [4, 5, 6, 7]
    assert SemanticKITTI(tmp_path / "sequences", "val")[0].labels.tolist() == [8]
    assert SemanticKITTI(str(tmp_path), "test")[0].labels is None


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda scan, labels: scan.write_bytes(bytes(20)), r"000000\.bin is cut short"),
        (lambda scan, labels: labels.write_bytes(bytes(4)), "holds 1 labels, but .* has 2 points"),
        (lambda scan, labels: labels.unlink(), r"000000\.label is missing"),
        (lambda scan, labels: scan.unlink(), "no SemanticKITTI train scans"),
        (lambda scan, labels: np.uint32([10, 7]).tofile(labels), r"\.label has ids .* \[7\]"),
    ],
)
def test_broken_files_are_named(tmp_path, damage, message):
    damage(*write_scan(tmp_path, "00", [10, 10]))
    with pytest.raises(js.SparseError, match=message):
        SemanticKITTI(tmp_path, "train")[0]


def test_voxel_counts_of_a_real_scan(semantickitti):
    scan = SemanticKITTI(semantickitti, "val")[0]
    points = collate([scan], 0.05).points
    counts = [js.voxelize(points, stride).mask.sum() for stride in (1, 2, 4, 8, 16)]
    assert len(scan) == 123_389
    assert counts == [94_444, 68_642, 42_024, 21_311, 9_483]
