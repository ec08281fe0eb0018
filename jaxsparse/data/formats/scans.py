"""The headerless `.bin` scans of KITTI and nuScenes: rows of little-endian float32."""

import os
from pathlib import Path

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.errors import SparseError


def read(path: Path) -> PointCloud:
    nuscenes = path.name.lower().endswith(".pcd.bin")
    names = ("intensity", "ring") if nuscenes else ("intensity",)
    width, size = 3 + len(names), path.stat().st_size
    if size % (4 * width):
        raise SparseError(
            f"the file is cut short, or is no {'nuScenes' if nuscenes else 'KITTI'} scan: its "
            f"{size:,} bytes are no multiple of {4 * width}. A name that ends in .pcd.bin means "
            "5 floats a point, and any other .bin means 4"
        )
    scan = np.fromfile(path, "<f4").reshape(-1, width)
    return PointCloud(scan[:, :3], scan[:, 3:].copy(), None, names)


def label_file(scan: Path) -> Path | None:
    """Returns the scan's labels in SemanticKITTI's layout, or else those beside it."""
    scan = Path(os.path.abspath(scan))  # Links stay: labels lie beside the name that was given.
    candidates = (
        folder / (scan.stem + suffix)
        for folder in (scan.parent.parent / "labels", scan.parent)
        for suffix in (".label", ".LABEL")
    )
    return next((file for file in candidates if file.is_file()), None)
