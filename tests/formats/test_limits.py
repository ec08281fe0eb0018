"""What passes a stated limit is refused before it costs memory."""

import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from jaxsparse.formats import limits, read, to_cloud, write_labelled
from tests.formats import samples

LONG = 20_000_000
PLY = b"ply\nformat ascii 1.0\n"
TOO_LONG = "is too long; the limit is 1,048,576 characters"


def archive(header, size):
    with (
        zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file,
        file.open("xyz.npy", "w") as entry,
    ):
        entry.write(header)
        entry.write(bytes(size))
    return stream.getvalue()


def packed_points():
    header = {"descr": "u1", "fortran_order": False, "shape": (12_000_000, 3)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return archive(stream.getvalue(), 36_000_000)


def packed_pcd():
    header = b"FIELDS x y z\nSIZE 1 1 1\nTYPE U U U\nPOINTS 12000000\nDATA binary_compressed\n"
    return header + struct.pack("<II", 500_000, 36_000_000) + bytes(500_000)


CASES = {
    "line.xyz": (lambda: b"1 " * (LONG // 2), f"line 1 {TOO_LONG}"),
    "wide.xyz": (lambda: b"1 " * 140_000, "line 1: it has too many values; the limit is 65,536"),
    "later.csv": (lambda: b"x,y,z\n1,2,3\n" + b"1" * LONG, f"line 3 {TOO_LONG}"),
    "line.off": (lambda: b"OFF\n#" + b"a" * LONG, f"line 2 {TOO_LONG}"),
    "line.ptx": (lambda: b"1" * LONG, f"line 1 {TOO_LONG}"),
    "line.ply": (lambda: PLY + b"comment " + b"a " * (LONG // 2), f"line 3 {TOO_LONG}"),
    "line.pcd": (lambda: b"#" * LONG, f"line 1 {TOO_LONG}"),
    "zeros.csv": (lambda: b"x,y,z\n1,2,3\n" + bytes(LONG), "line 3 runs into zero bytes"),
    "title.txt": (lambda: (b"a" * 99_999 + b"\n") * 200, "1,048,576 characters, the limit"),
    "bytes.pcd": (lambda: (b"#" * 99_999 + b"\n") * 200, "and 16,777,216 bytes"),
    "points.npz": (packed_points, "36,000,000 values; .* the limit is 32 for each byte"),
    "header.npz": (lambda: archive(b"\x93NUMPY\2\0" + struct.pack("<I", LONG), LONG), "no NumPy"),
    "points.pcd": (packed_pcd, "36,000,000 values; .* the limit is 32 for each byte"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_file_past_a_limit_is_refused_in_little_memory(refused, name):
    make, cause = CASES[name]
    content = make()
    tracemalloc.start()
    try:
        refused(name, content, cause)
        assert tracemalloc.get_traced_memory()[1] < 12 * 2**20
    finally:
        tracemalloc.stop()


def test_a_header_has_a_limit_on_its_lines(refused):
    refused("a.ply", PLY + b"\n" * 100_000, "line 100001: .* the limit is 100,000 lines")


def test_a_line_may_reach_the_limit(write, refused):
    def content(length):
        return "1 2 3\n" + "#" * length + "\n4 5 6\n"

    assert len(read(write("a.xyz", content(limits.MAX_LINE)))) == 2
    refused("a.xyz", content(limits.MAX_LINE + 1), f"line 2 {TOO_LONG}")


def test_a_lack_of_memory_names_the_file(monkeypatch, refused):
    monkeypatch.setattr(to_cloud, "_grow", lambda *_: np.empty(2**60, np.uint8))
    refused("a.csv", samples.text(), "not enough memory")


def test_the_labels_of_a_scan_are_written_in_blocks(tmp_path):
    labels = np.arange(4_000_000) % 20 - 1
    np.zeros((len(labels), 4), np.float32).tofile(tmp_path / "a.bin")
    tracemalloc.start()
    try:
        write_labelled(tmp_path / "a.bin", tmp_path / "a.label", labels)
        assert tracemalloc.get_traced_memory()[1] < labels.nbytes / 2
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.fromfile(tmp_path / "a.label", "<u4"), labels.clip(0))
