import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.data import ModelNet, SimulatedFurniture
from tests.data.files import CUBE, write_archive, write_ply
from tests.helpers import assert_close


@pytest.mark.parametrize("layout", ["{name}/{split}", "more/{split}/{name}"])
def test_class_folders_of_meshes_and_clouds(tmp_path, rng, layout):
    def folder(name, split):
        return tmp_path / layout.format(name=name, split=split)

    write_ply(folder("ball", "train") / "0.ply", 900 + 50 * rng.normal(size=(9, 3)))
    write_ply(folder("box", "train") / "flat/0.ply", np.eye(3))
    folder("box", "test").mkdir(parents=True)
    (folder("box", "test") / "0.off").write_text(CUBE)
    train_set, test_set = (
        ModelNet(tmp_path, "train", points=8),
        ModelNet(tmp_path, "test", points=9000),
    )

    assert train_set.class_names == test_set.class_names == ("ball", "box")
    assert [(len(c), int(c.labels)) for c in (*train_set, *test_set)] == [(8, 0), (3, 1), (9000, 1)]
    ball, box = train_set[0].xyz, test_set[0].xyz
    assert_close([*ball.mean(axis=0), np.linalg.norm(ball, axis=1).max()], [0, 0, 0, 1])
    box = (box - box.min(axis=0)) / np.ptp(box, axis=0)
    on_faces = (np.minimum(box, 1 - box) < 1e-6).mean(axis=0)
    np.testing.assert_allclose(on_faces, [1 / 9, 4 / 9, 4 / 9], atol=0.015)  # Their areas.


def test_hdf5(tmp_path):
    for name, labels in {"train0": [0, 1], "train1": [2], "test0": [1]}.items():
        write_archive(tmp_path / f"ply_data_{name}.h5", labels)
    shapes = ModelNet(tmp_path, "train", points=10)
    assert [int(cloud.labels) for cloud in shapes] == [0, 1, 2]
    assert_close(shapes[2].xyz, SimulatedFurniture("train", points=64)[2].xyz[:10])
    assert ModelNet(tmp_path, "test").class_names == ("0", "1", "2")

    (tmp_path / "shape_names.txt").write_bytes(b"table\r\nnight stand\r\n")
    assert ModelNet(tmp_path, "test").class_names == ("table", "night stand")
    with pytest.raises(js.SparseError, match=r"train1\.h5 has labels outside the 2 .*shape_names"):
        ModelNet(tmp_path, "train")
    (tmp_path / "ply_data_test0.h5").write_bytes(b"\x89HDF")
    with pytest.raises(js.SparseError, match=r"cannot read 'label' from .*test0\.h5"):
        ModelNet(tmp_path, "test")


def test_an_empty_folder_names_the_layouts(tmp_path):
    with pytest.raises(js.SparseError, match="CLASS/train/"):
        ModelNet(tmp_path, "train")


def test_simulated_pieces_repeat_and_differ_between_splits():
    pieces = list(SimulatedFurniture("train", shapes=6))
    assert [int(piece.labels) for piece in pieces] == list(range(6))
    np.testing.assert_array_equal(pieces[4].xyz, SimulatedFurniture("train")[4].xyz)
    assert not np.isin(pieces[4].xyz, SimulatedFurniture("test")[4].xyz).any()
