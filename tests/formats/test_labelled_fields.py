import struct

import laspy
import numpy as np
import pytest

from jaxsparse.data import labelled_name, read, write_labelled
from jaxsparse.errors import SparseError
from tests.conftest import real_scans
from tests.formats import samples
from tests.formats.peers import read_ply

IDS = np.array([300, -1, 0, 7, 7, 1])
SURE = np.float32([0.25, np.nan, 1, 0, 0.1, 1e-6])
COPIED = [name for name in samples.FILES if labelled_name(name) == name]


def column(cloud, name):
    return cloud.features[:, cloud.feature_names.index(name)].astype(np.float32)


@pytest.fixture
def copy(tmp_path):
    def copy(source, labels=IDS, **options):
        target = tmp_path / f"new_{labelled_name(source)}"
        write_labelled(source, target, labels, **options)
        return target

    return copy


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("name", COPIED)
def test_fields_are_added_and_then_replaced(write, copy, name):
    first = copy(write(name, samples.content(name)), field="Predicted", confidence=SURE)
    second = copy(first, IDS[::-1], field="predicted", confidence=SURE[::-1])
    for target, step in ((first, 1), (second, -1)):
        samples.assert_is_the_sample(cloud := read(target))
        assert cloud.feature_names[-2:] == ("predicted", "confidence")
        np.testing.assert_array_equal(column(cloud, "predicted"), IDS[::step])
        np.testing.assert_array_equal(column(cloud, "confidence"), SURE[::step])


@pytest.mark.parametrize("name", COPIED)
def test_a_confidence_joins_the_files_own_label_field(write, copy, name):
    source = write(name, samples.content(name))
    samples.assert_is_the_sample(cloud := read(copy(source, samples.LABELS, confidence=SURE)))
    np.testing.assert_array_equal(column(cloud, "confidence"), SURE)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("lists", [False, True])
def test_a_whole_confidence_in_a_ply_element_of_any_name(write, copy, text, lists):
    header = f"ply\nformat {'ascii' if text else 'binary_little_endian'} 1.0\nelement testing 6\n"
    declared = ["float x", "float y", "float z", "uchar confidence"]
    header += samples.lines(("property", d) for d in declared + ["list uchar int near"] * lists)
    rows = [[n, 2, 3, 200] + [2, 4, 5] * lists for n in range(6)]
    packed = b"".join(struct.pack("<3fB" + "B2i" * lists, *row) for row in rows)
    body = samples.lines(rows).encode() if text else packed
    source = write("a.ply", f"{header}end_header\n".encode() + body)
    header, elements = read_ply(copy(source, confidence=SURE))
    after = elements["testing"]
    assert "property float confidence\n" in header
    np.testing.assert_array_equal(np.float32(after["confidence"]), SURE)
    assert (after["label"], after["x"]) == (IDS.tolist(), list(range(6)))
    assert not lists or after["near"][-1] == [4, 5]


@pytest.mark.parametrize(
    ("name", "before", "options", "after"),
    [
        (
            "a.csv",
            "x;y;z;note\n1;2;3;a.b\n0,5;2;3;c\n",
            {"confidence": [0.5, 1]},
            "x;y;z;note;label;confidence\n1;2;3;a.b;4;0,5\n0,5;2;3;c;5;1,0\n",
        ),
        (
            "a.csv",
            'x,y,z\n"0,5",2,3\n1,2,3\n',
            {"confidence": [0.5, np.nan]},
            'x,y,z,label,confidence\n"0,5",2,3,4,"0,5"\n1,2,3,5,"nan"\n',
        ),
        (
            "a.asc",
            "1 2 3 9\n4 5 6 8\n",
            {"field": "guess", "confidence": [0.5, 1]},
            "# x y z feature_0 guess confidence\n1 2 3 9 4 0.5\n4 5 6 8 5 1.0\n",
        ),
        (
            "a.txt",
            "0 9 1 2 3\n1 8 4 5 6\n",
            {"columns": ["_", "label", "x", "y", "z"]},
            "# text_0 label x y z\n0 4 1 2 3\n1 5 4 5 6\n",
        ),
        (
            "a.txt",
            "1 2 3 9\n4 5 6 8\n",
            {"columns": ["x", "y", "z", "Intensity", "label"]},
            "# x y z intensity label\n1 2 3 9 4\n4 5 6 8 5\n",
        ),
    ],
)
def test_text_keeps_its_style(write, copy, name, before, options, after):
    source = write(name, before)
    target = copy(source, [4, 5], **options)
    assert target.read_text() == after
    assert read(target).xyz.tolist() == read(source, columns=options.get("columns")).xyz.tolist()


def test_the_confidence_of_a_sidecar_lies_beside_it(write, copy):
    table, names = np.ones((6, 6), "<f4"), ["x", "y", "z", "red", "green", "blue"]
    scan = write("a.bin", table.tobytes())
    target = copy(scan, field="guess", confidence=SURE, columns=names)
    assert read(scan, labels=target, columns=names).labels.tolist() == IDS.clip(0).tolist()
    np.testing.assert_array_equal(np.fromfile(f"{target}.confidence", "<f4"), SURE)
    array = write("a.npy", samples.npy(table))
    target = copy(array, confidence=SURE)
    assert read(array, labels=target).labels.tolist() == IDS.tolist()
    np.testing.assert_array_equal(np.loadtxt(f"{target}.confidence", np.float32), SURE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": "a b"}, "ASCII letters"),
        ({"field": "X"}, "cannot go to a field named X"),
        ({"field": "Confidence"}, "cannot go to a field named Confidence"),
        ({"field": "height"}, "height is a coordinate"),
        ({"confidence": [0.5, 0.5]}, r"must be \[1\] numbers"),
        ({"confidence": [50]}, "from 0 to 1, or NaN; got 50"),
        ({"columns": ["x", "y"]}, "must name x, y and z"),
    ],
)
def test_a_wrong_option_leaves_nothing(write, copy, tmp_path, options, message):
    source = write("a.csv", "x,y,height\n1,2,3\n")
    with pytest.raises(SparseError, match=f"a.csv: .*{message}"):
        copy(source, [1], **options)
    assert list(tmp_path.iterdir()) == [source]


def test_a_prepared_scene_gets_a_sidecar_and_keeps_its_own_labels(write, copy):
    source = write("room/coord.npy", samples.npy(samples.XYZ))
    write("room/segment.npy", samples.npy(np.array(samples.LABELS)))
    target = copy(source, field="guess", confidence=SURE)
    assert read(source, labels=target).labels.tolist() == IDS.tolist()
    assert read(source).labels.tolist() == samples.LABELS


@pytest.mark.parametrize("name", ["e57_tiny_rgb.e57", "pdal_with_color.ptx", "voxr_tree.asc"])
def test_real_terrestrial_scans_take_labels(copy, name):
    pytest.importorskip("pye57")
    source = real_scans("troublesome") / name
    before = read(source)
    labels = np.arange(len(before)) % 5
    target = copy(source, labels, confidence=labels / 4)
    after = read(target) if name.endswith(".asc") else read(source, labels=target)
    np.testing.assert_array_equal(after.xyz, before.xyz)
    np.testing.assert_array_equal(after.labels, labels)


def test_the_confidence_of_a_failed_job_does_not_stay_beside_other_labels(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    (stale := tmp_path / "b.labels.confidence").write_text("1\n1\n1\n")
    write_labelled(tmp_path / "a.npy", tmp_path / "b.labels", [1, 2, 3])
    assert not stale.exists()


def test_a_signed_label_field_of_las_keeps_negative_labels(tmp_path):
    survey = laspy.create(point_format=6)
    survey.add_extra_dim(laspy.ExtraBytesParams("label", "i4"))
    survey.x = survey.y = survey.z = survey.label = np.arange(3)
    survey.write(tmp_path / "a.las")
    write_labelled(tmp_path / "a.las", tmp_path / "b.las", [-1, -100, 3])
    assert laspy.read(tmp_path / "b.las").label.tolist() == [0, -100, 3]
