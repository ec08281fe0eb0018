"""Leica's PTX: scans as text, each a grid of points below its size and its pose."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats.columns import AXES, COLOURS, Block
from jaxsparse.formats.rows import Rows, count, read_rows

_HEADER = 10  # Lines: two counts, the scanner's place and axes, and a matrix.
_ROWS = 2**14  # Parsed at a time.
_FEATURES = {3: (), 4: ("intensity",), 7: ("intensity", *COLOURS)}


def read(path: Path) -> Iterator[Block]:
    width = 0
    for rows, pose in _scans(path):
        width = width or len(rows.lines[0].split())
        if width not in _FEATURES:
            raise rows.error(0, f"a point has 3, 4 or 7 values, and this has {width}")
        table = rows.table(width)
        xyz = table[:, :3] @ pose[:3, :3] + pose[3, :3]
        xyz[~table[:, :3].any(axis=1)] = np.nan  # No echo came back.
        yield list(zip((*AXES, *_FEATURES[width]), (*xyz.T, *table.T[3:]), strict=True))
    if not width:
        yield [(axis, np.empty(0)) for axis in AXES]


def _scans(path: Path) -> Iterator[tuple[Rows, np.ndarray]]:
    """Yields rows of points, and the matrix of their scan."""
    lines = (
        pair for rows in read_rows(path) for pair in zip(rows.lines, rows.line_numbers, strict=True)
    )

    def take(most: int) -> Rows:
        pairs = list(itertools.islice(lines, most))
        return Rows([line for line, _ in pairs], np.array([n for _, n in pairs], np.int64))

    claimed = None
    while header := take(_HEADER):
        if claimed is not None and len(header.lines[0].split()) > 1:
            raise header.error(0, f"the scan goes on after the {claimed:,} points that it counts")
        if len(header) < _HEADER:
            raise header.error(-1, f"the file is cut short: a scan's header has {_HEADER} lines")
        across, down = (count(header.lines[i].strip(), header.line_numbers[i]) for i in (0, 1))
        pose = header[6:].table(4)
        if pose[:3, 3].any() or not np.isfinite(pose).all() or not np.linalg.det(pose[:3, :3]):
            raise header.error(6, "this is no pose: three rows of a rotation, then a translation")
        found, claimed = 0, across * down
        while found < claimed:
            rows = take(min(claimed - found, _ROWS))
            ends = [row for row, line in enumerate(rows.lines) if line.strip().isdecimal()]
            if ends or not rows:
                raise SparseError(
                    f"line {header.line_numbers[0]}: the scan is cut short: this counts "
                    f"{claimed:,} points, and {found + min(ends, default=0):,} follow"
                )
            found += len(rows)
            yield rows, pose
