"""Geomview's OFF meshes, as ModelNet ships them, with the normals and colours of NOFF and COFF."""

import re
from pathlib import Path

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats import polygons
from jaxsparse.data.formats.columns import AXES, assemble
from jaxsparse.data.formats.rows import Rows, check_text, count, decode
from jaxsparse.errors import SparseError

# Many ModelNet files lack the line break between the keyword and the counts.
_KEYWORD = re.compile(r"\s*(?P<texture>ST)?(?P<colour>C)?(?P<normal>N)?OFF(?P<rest>.*)", re.I)


def read(path: Path) -> PointCloud:
    return _read(path)[0]


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    cloud, faces = _read(path)
    return cloud.xyz, polygons.fan(*polygons.parse(faces), len(cloud))


def _read(path: Path) -> tuple[PointCloud, Rows]:
    rows = Rows.of(re.sub("#.*", "", decode(path.read_bytes())))
    if not rows:
        raise SparseError("the file has only comments and blank lines")
    check_text(rows.lines[0], rows.numbers[0])
    if not (keyword := _KEYWORD.match(rows.lines[0])):
        raise rows.error(0, f"an OFF file starts with OFF, not {rows.lines[0][:40]!r}")
    at = 0 if keyword["rest"].strip() or len(rows) == 1 else 1
    words = (rows.lines[1] if at else keyword["rest"]).split()
    if len(words) not in (2, 3):
        raise rows.error(at, "expected the counts of vertices, faces and edges, between spaces")
    vertices, faces = (count(word, rows.numbers[at]) for word in words[:2])
    rows = rows[at + 1 :]
    rows.expect(vertices + faces, f"{vertices:,} vertices and {faces:,} faces")

    names = [*AXES, *(("nx", "ny", "nz") if keyword["normal"] else ())]
    texture = ("s", "t") if keyword["texture"] else ()
    if keyword["colour"]:
        names += ["red", "green", "blue"]
        if vertices and len(rows.lines[0].split()) > len(names) + len(texture):
            names.append("alpha")
    names += texture
    table = rows[:vertices].table(len(names))
    return assemble(zip(names, table.T, strict=True)), rows[vertices:]
