import errno
import os
import struct

import laspy
import numpy as np
import pytest

import jaxsparse as js
from jaxsparse.data import PointCloud, read, write

NAMES = ("red", "green", "blue", "intensity", "gps_time", "curvature")
XYZ = [[770500.25, 6277500.01, 20.5], [770549.99, 6277500.1, -3.0]]
FEATURES = [[255, 0, 7, 711, 306235147.123456, 0.1], [1, 2, 3, 65535, 0, np.nan]]
SURVEY = PointCloud(XYZ, FEATURES, [2, 64], feature_names=NAMES)
CLOUDS = [".ply", ".pcd", ".CSV", ".txt", ".xyz", ".las", ".laz"]


def named(cloud, names):
    return cloud.features[:, [cloud.feature_names.index(name) for name in names]]


@pytest.mark.parametrize("suffix", CLOUDS)
@pytest.mark.parametrize("rows", [2, 0])
def test_a_cloud_comes_back(tmp_path, suffix, rows):
    cloud, path = SURVEY.select(slice(rows)), tmp_path / f"out{suffix}"
    write(path, cloud)
    back = read(path)
    np.testing.assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=1e-8 * suffix.startswith(".la"))
    np.testing.assert_array_equal(named(back, NAMES), cloud.features)
    np.testing.assert_array_equal(back.labels, cloud.labels)
    assert list(tmp_path.iterdir()) == [path]


def test_other_programs_find_what_they_expect(tmp_path):
    for suffix in (".ply", ".pcd", ".csv", ".laz", ".label"):
        write(tmp_path / f"a{suffix}", SURVEY)
    kinds = ["double"] * 3 + ["uchar"] * 3 + ["float", "double", "double", "int"]
    declared = map("property {} {}\n".format, kinds, (*"xyz", *NAMES, "label"))
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex 2\n{''.join(declared)}"
    rows = (struct.pack("<3d3Bf2di", *XYZ[i], *FEATURES[i], SURVEY.labels[i]) for i in (0, 1))
    assert (tmp_path / "a.ply").read_bytes() == f"{header}end_header\n".encode() + b"".join(rows)
    header, body = (tmp_path / "a.pcd").read_bytes().split(b"DATA binary\n")
    assert b"FIELDS x y z rgb intensity gps_time curvature label\nSIZE 8 8 8 4 4 8 8 4\n" in header
    assert body[24:28] == bytes([7, 0, 255, 0])
    assert np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)["label"].tolist() == [2, 64]
    survey = laspy.read(tmp_path / "a.laz")
    assert (survey.header.are_points_compressed, survey.point_format.id) == (True, 7)
    assert (survey.classification.tolist(), survey.intensity.tolist()) == ([2, 64], [711, 65535])
    assert (*survey.header.scales, survey.header.maxs[0]) == (0.01, 0.01, 0.01, 770549.99)
    assert np.fromfile(tmp_path / "a.label", "<u4").tolist() == [2, 64]


def test_las_keeps_what_its_own_dimensions_cannot(tmp_path, rng):
    xyz, features = (
        80 * rng.normal(size=(50, 3)),
        np.c_[rng.random(50), np.full(50, 16), np.ones(50)],
    )
    names = "intensity", "return_number", "number_of_returns"
    write(tmp_path / "a.las", PointCloud(xyz, features, 3, feature_names=names))
    back = read(tmp_path / "a.las")
    np.testing.assert_allclose(back.xyz, xyz, rtol=0, atol=5.1e-7)
    stored = "intensity_value", "return_number_value", "number_of_returns"
    np.testing.assert_array_equal(named(back, stored), features)
    assert back.labels.tolist() == [3] * 50


@pytest.mark.parametrize("suffix", CLOUDS[:5])
def test_missing_points_and_unnamed_features_are_kept(tmp_path, suffix):
    cloud = PointCloud([[np.nan, np.inf, 0], [0.1, 1e-30, 1e30]], np.float32([0.1, -np.inf]))
    write(tmp_path / f"a{suffix}", cloud)
    back = read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(np.c_[back.xyz, back.features], np.c_[cloud.xyz, cloud.features])
    assert (back.feature_names, back.labels) == (("feature_0",), None)


@pytest.mark.parametrize(
    ("suffix", "cloud", "message"),
    [
        (".las", PointCloud(XYZ, labels=[2, 256]), "labels from 0 to 255, and the cloud has 256"),
        (".label", PointCloud(XYZ, labels=-1), "the cloud has -1"),
        (".label", PointCloud(XYZ), "no labels"),
        (".ply", PointCloud(XYZ, labels=np.uint32([0, 2**31])), "int32 cannot hold"),
        (".ply", PointCloud(XYZ, [1, 2**53 + 1]), "feature_0 has a value that float64 cannot"),
        (".laz", PointCloud([[np.nan, 0, 0]]), r"\.finite\(\)"),
        (".las", PointCloud([[0, 0, 0], [1e9, 0, 0]]), "units wide"),
        (".csv", PointCloud(XYZ, [1, 2], None, feature_names=["=SUM(A1)"]), "ASCII letters"),
        (".ply", PointCloud(XYZ, [1, 2], None, feature_names=["a\nend_header"]), "ASCII letters"),
        (".txt", PointCloud(XYZ, [1, 2], None, feature_names=["X"]), "read back as 'x'"),
        (".pcd", PointCloud(XYZ, [1, 2], None, feature_names=["rgb"]), "packed colour"),
        (".obj", SURVEY, "must end in"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(
    tmp_path, suffix, cloud, message
):
    (path := tmp_path / f"old{suffix}").write_text("mine")
    with pytest.raises(js.SparseError, match=f"old{suffix}: .*{message}"):
        write(path, cloud)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "old.ply").write_text("mine")
    with pytest.raises(js.SparseError, match="No such file or directory"):
        write(tmp_path / "absent/a.ply", SURVEY)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(js.SparseError, match="No space left"):
        write(path, SURVEY)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["pt_src_id", "flag_byte", "return_num", "bit_fields", "labels"])
def test_las_keeps_a_feature_whose_name_means_another_field(tmp_path, name):
    values = [3.5, 4.25, 70000]
    write(tmp_path / "a.las", PointCloud(np.eye(3), values, [2, 2, 6], feature_names=[name]))
    cloud = read(tmp_path / "a.las", fields=[f"{name}_value"])
    assert (cloud.features.ravel().tolist(), cloud.labels.tolist()) == (values, [2, 2, 6])


@pytest.mark.parametrize(("time", "standard"), [(3.1e8, 1), (-5e7, 1), (4e5, 0)])
def test_las_says_which_kind_its_gps_time_is(tmp_path, time, standard):
    write(tmp_path / "a.las", PointCloud(np.eye(3), [time] * 3, feature_names=["gps_time"]))
    assert (tmp_path / "a.las").read_bytes()[6] & 1 == standard
