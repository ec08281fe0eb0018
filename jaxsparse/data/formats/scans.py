"""The headerless `.bin` scans of KITTI and nuScenes: rows of little-endian float32."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxsparse.data.formats.blocks import read_records
from jaxsparse.data.formats.columns import AXES, Block
from jaxsparse.errors import SparseError


def read(path: Path) -> Iterator[Block]:
    nuscenes = path.name.lower().endswith(".pcd.bin")
    names = ("intensity", "ring") if nuscenes else ("intensity",)
    width, size = 3 + len(names), path.stat().st_size
    if size % (4 * width):
        raise SparseError(
            f"the file is cut short, or is no {'nuScenes' if nuscenes else 'KITTI'} scan: its "
            f"{size:,} bytes are no multiple of {4 * width}. A name that ends in .pcd.bin means "
            "5 floats a point, and any other .bin means 4"
        )
    with path.open("rb") as file:
        for scan in read_records(file, np.dtype(("<f4", (width,))), size // (4 * width)):
            yield list(zip((*AXES, *names), scan.T, strict=True))


def label_file(scan: Path) -> Path | None:
    """Returns the scan's labels in SemanticKITTI's layout, or else those beside it."""
    scan = Path(os.path.abspath(scan))  # Links stay: labels lie beside the name that was given.
    candidates = (
        folder / (scan.stem + suffix)
        for folder in (scan.parent.parent / "labels", scan.parent)
        for suffix in (".label", ".LABEL")
    )
    return next((file for file in candidates if file.is_file()), None)
