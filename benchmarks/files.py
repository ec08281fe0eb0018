"""Measures the memory that reading and labelling a large file takes, in each format."""

import argparse
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

import laspy
import lzf
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from benchmarks.memory import growth
from benchmarks.processes import apart
from benchmarks.report import markdown
from jaxsparse.data import PointCloud, labelled_name, read, write, write_labelled

_FIELDS = "intensity", "red", "green", "blue"
_NAMES = "x", "y", "z", *_FIELDS, "label"


def _points(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    points = np.empty(count, [(name, "<i4" if name == "label" else "<f4") for name in _NAMES])
    for name in _NAMES:
        points[name] = rng.integers(20 if name == "label" else 256, size=count)
    return points


def _las(path: Path, points: np.ndarray) -> None:
    data = laspy.LasData(laspy.LasHeader(point_format=8))
    data.x, data.y, data.z = points["x"], points["y"], points["z"]
    for name in _FIELDS:
        data[name] = points[name]
    data.classification = points["label"]
    data.write(path)


def _cloud(path: Path, points: np.ndarray) -> None:
    xyz, features = (structured_to_unstructured(points[[*names]]) for names in ("xyz", _FIELDS))
    write(path, PointCloud(xyz, features, points["label"], feature_names=_FIELDS))


def _compressed_pcd(path: Path, points: np.ndarray) -> None:
    header = (
        f"VERSION 0.7\nFIELDS {' '.join(_NAMES)}\nSIZE{' 4' * 8}\nTYPE{' F' * 7} I\n"
        f"POINTS {len(points)}\nDATA binary_compressed\n"
    )
    packed = lzf.compress(b"".join(points[name].tobytes() for name in _NAMES))
    path.write_bytes(header.encode() + struct.pack("<II", len(packed), points.nbytes) + packed)


_WRITERS: dict[str, Callable[[Path, np.ndarray], object]] = {
    "a.las": _las,
    "a.laz": _las,
    "a.ply": _cloud,
    "a.pcd": _cloud,
    "compressed.pcd": _compressed_pcd,
    "a.bin": lambda path, p: structured_to_unstructured(p[[*_NAMES[:4]]]).tofile(path),
    "a.npy": lambda path, p: np.save(path, structured_to_unstructured(p[[*_NAMES[:-1]]])),
    "a.csv": lambda path, p: np.savetxt(path, p, "%d", ",", header=",".join(_NAMES), comments=""),
}


def _read(path: Path, fields: tuple[str, ...] | None) -> list[float]:
    clouds = []
    peak = growth(lambda: clouds.append(read(path, fields=fields)))
    arrays = clouds[0].xyz, clouds[0].features, clouds[0].labels
    return [peak, sum(array.nbytes for array in arrays if array is not None) / 2**30]


def _label(path: Path, count: int) -> float:
    labels, target = np.arange(count) % 20, path.with_name(f"labelled_{labelled_name(path)}")
    return growth(lambda: write_labelled(path, target, labels))


def main(points: int) -> None:
    table = []
    for name, make in _WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            make(path := Path(folder, name), _points(points))
            found = *apart(_read, path, _FIELDS), apart(_label, path, points)
            table.append([name, *(f"{size:.2f}" for size in found)])
            if path.suffix == ".las":
                whole = apart(_read, path, None)
                table.append([f"{name}, all features", *(f"{size:.2f}" for size in whole), ""])
    print(markdown(["GiB", "read", "Of which the cloud", "write_labelled"], table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("--points", type=int, default=20_000_000)
    main(parser.parse_args().points)
