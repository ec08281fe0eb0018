"""Geomview's OFF meshes, as ModelNet ships them, with the normals and colours of NOFF and COFF."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats import polygons
from jaxsparse.formats.columns import AXES, Block
from jaxsparse.formats.rows import Rows, count, counted, read_rows

# Many ModelNet files lack the line break between the keyword and the counts.
_KEYWORD = re.compile(r"\s*(?P<texture>ST)?(?P<colour>C)?(?P<normal>N)?OFF(?P<rest>.*)", re.I)


def read(path: Path) -> Iterator[Block]:
    names, table, _ = _read(path)
    yield list(zip(names, table.T, strict=True))


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    _, table, faces = _read(path)
    return np.ascontiguousarray(table[:, :3]), polygons.fan(*polygons.parse(faces), len(table))


def _read(path: Path) -> tuple[list[str], np.ndarray, Rows]:
    """Returns the names of the vertices' columns, their values, and the rows of faces."""
    rows = Rows.joined(read_rows(path))
    rows = Rows([line.partition("#")[0] for line in rows.lines], rows.line_numbers)
    rows = rows.where([bool(line.strip()) for line in rows.lines])
    if not rows:
        raise SparseError("the file has only comments and blank lines")
    if not (keyword := _KEYWORD.match(rows.lines[0])):
        raise rows.error(0, f"an OFF file starts with OFF, not {rows.lines[0][:40]!r}")
    at = 0 if keyword["rest"].strip() or len(rows) == 1 else 1
    words = (rows.lines[1] if at else keyword["rest"]).split()
    if len(words) not in (2, 3):
        raise rows.error(at, "expected the counts of vertices, faces and edges, between spaces")
    vertices, faces = (count(word, rows.line_numbers[at]) for word in words[:2])
    claim = f"{vertices:,} vertices and {faces:,} faces"
    (rows,) = counted([rows[at + 1 :]], vertices + faces, claim)

    names = [*AXES, *(("nx", "ny", "nz") if keyword["normal"] else ())]
    texture = ("s", "t") if keyword["texture"] else ()
    if keyword["colour"]:
        names += ["red", "green", "blue"]
        if vertices and len(rows.lines[0].split()) > len(names) + len(texture):
            names.append("alpha")
    names += texture
    return names, rows[:vertices].table(len(names)), rows[vertices:]
