import pytest

import jaxsparse as js
from jaxsparse.data import ScanNet
from tests.data.files import write_scene
from tests.helpers import assert_close


def scenes(root, split):
    return [file.parent.name[5:] for file in ScanNet(root, split).files]


def test_classes_inputs_and_splits(tmp_path):
    for name in ("scene0000_00", "scene0001_00", "scene0001_01"):
        write_scene(tmp_path, name)
    write_scene(tmp_path, "scene0707_00", folder="scans_test")
    rooms = ScanNet(tmp_path, "train")
    assert [rooms.class_names[label] for label in rooms[0].labels[:3]] == [
        "wall",
        "floor",
        "otherfurniture",
    ]
    assert (len(rooms.class_names), rooms[0].labels[3:].tolist()) == (20, [-1, -1])
    assert_close(rooms.inputs(rooms[0])[0], [-0.5, -0.3, 0.5])
    assert (scenes(tmp_path, "train"), scenes(tmp_path, "val")) == (
        ["0000_00"],
        ["0001_00", "0001_01"],
    )

    (tmp_path / "scannetv2_val.txt").write_bytes(
        b"\xef\xbb\xbfscene0000_00\r\n\r\nscene0500_00\r\n"
    )
    assert (scenes(tmp_path, "train"), scenes(tmp_path, "val")) == (
        ["0001_00", "0001_01"],
        ["0000_00"],
    )


def test_missing_and_mismatched_labels_are_named(tmp_path):
    write_scene(tmp_path, "scene0000_00")
    write_scene(tmp_path, "scene0001_00", ids=(1, 2))
    with pytest.raises(js.SparseError, match="no ScanNet train scenes"):
        ScanNet(tmp_path / "scans/scene0000_00", "train")
    first, second = sorted(tmp_path.rglob("*.labels.ply"))
    second.replace(first)
    with pytest.raises(js.SparseError, match=r"scene0001_00_vh_clean_2\.labels\.ply is missing"):
        ScanNet(tmp_path, "val")
    with pytest.raises(js.SparseError, match="a label for each of 5 points"):
        ScanNet(tmp_path, "train")[0]
