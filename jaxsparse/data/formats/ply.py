"""PLY clouds and meshes.

plyfile reads binary files. It reserves whatever a header claims, and takes ASCII a value at a
time, so the header is checked here first and ASCII rows are parsed in bulk.
"""

import dataclasses
import io
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats import polygons
from jaxsparse.data.formats.columns import assemble
from jaxsparse.data.formats.fields import Fields, records
from jaxsparse.data.formats.limits import check_bytes
from jaxsparse.data.formats.optional import needed
from jaxsparse.data.formats.rows import Rows, count, decode, header_lines
from jaxsparse.errors import SparseError

_SIZES = {
    **dict.fromkeys(("char", "uchar", "int8", "uint8"), 1),
    **dict.fromkeys(("short", "ushort", "int16", "uint16"), 2),
    **dict.fromkeys(("int", "uint", "int32", "uint32", "float", "float32"), 4),
    **dict.fromkeys(("double", "float64"), 8),
}
_FORMATS = ("ascii", "binary_little_endian", "binary_big_endian")
_CORNERS = ("vertex_indices", "vertex_index")
_TO_ASCII = bytes(byte if byte < 128 else ord("a") + byte % 26 for byte in range(256))


_Data = Rows | dict[str, np.ndarray]  # An element's ASCII rows, or its properties' values.


@dataclasses.dataclass
class _Element:
    count: int
    properties: list[str] = dataclasses.field(default_factory=list)
    lists: set[str] = dataclasses.field(default_factory=set)
    least_bytes: int = 0  # Of one binary row whose lists are empty.


class _Source(io.BufferedReader):
    """The file as plyfile needs it: an ASCII header, and no read larger than the file."""

    def __init__(self, path: Path, header_bytes: int) -> None:
        super().__init__(io.FileIO(path))
        self._left, self._size = header_bytes, path.stat().st_size

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size and min(size, self._size))
        if self._left > 0:
            data = data[: self._left].translate(_TO_ASCII) + data[self._left :]
            self._left -= len(data)
        return data


def read(path: Path) -> PointCloud:
    elements, data = _load(path)
    return _vertices(elements["vertex"], data["vertex"])


def read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    elements, data = _load(path)
    xyz = _vertices(elements["vertex"], data["vertex"]).xyz
    if "face" not in elements or not elements["face"].count:
        return xyz, np.empty((0, 3), np.int64)
    return xyz, polygons.fan(*_faces(elements["face"], data["face"]), len(xyz))


def write(file: BinaryIO, fields: Fields) -> None:
    plyfile = needed("plyfile")
    plyfile.PlyData([plyfile.PlyElement.describe(records(fields), "vertex")], byte_order="<").write(
        file
    )


def _load(path: Path) -> tuple[dict[str, _Element], dict[str, _Data]]:
    with path.open("rb") as file:
        is_text, elements, line = _header(file)
        claim = " and ".join(f"{e.count:,} {name} rows" for name, e in elements.items())
        if not is_text:
            least = sum(element.count * element.least_bytes for element in elements.values())
            check_bytes(claim, least, path.stat().st_size - file.tell())
            return elements, _binary(path, file.tell(), elements)
        rows = Rows.of(decode(file.read()), line + 1)
    rows.expect(sum(element.count for element in elements.values()), claim)
    data: dict[str, _Data] = {}
    start = 0
    for name, element in elements.items():
        data[name] = rows[start : start + element.count]
        start += element.count
    return elements, data


def _header(file: BinaryIO) -> tuple[bool, dict[str, _Element], int]:
    """Returns whether the rows are text, the elements, and the header's last line."""
    lines = header_lines(file)
    line, words = next(lines, (1, []))
    if [word.lower() for word in words] != ["ply"]:
        raise SparseError(f"line {line}: a PLY file starts with ply, not {' '.join(words)[:40]!r}")
    elements: dict[str, _Element] = {}
    layout, element = None, None
    for line, words in lines:
        match [word.lower() for word in words], element:
            case ["comment" | "obj_info", *_], _:
                pass
            case ["format", name, _], _ if name in _FORMATS:
                layout = name
            case ["element", name, rows], _ if name not in elements:
                element = elements[name] = _Element(count(rows, line))
            case ["property", kind, _], _Element() as owner if kind in _SIZES:
                owner.properties.append(words[-1])
                owner.least_bytes += _SIZES[kind]
            case ["property", "list", kind, item, _], _Element() as owner if (
                kind in _SIZES and item in _SIZES
            ):
                owner.properties.append(words[-1])
                owner.lists.add(words[-1])
                owner.least_bytes += _SIZES[kind]
            case ["end_header"], _:
                break
            case _:
                raise SparseError(
                    f"line {line}: {' '.join(words)[:60]!r} does not belong in a PLY header here"
                )
    else:
        raise SparseError("the file is cut short: its header has no end_header line")
    _check_complete(layout, elements)
    return layout == "ascii", elements, line


def _check_complete(layout: str | None, elements: dict[str, _Element]) -> None:
    if layout is None or "vertex" not in elements:
        raise SparseError("the header needs a format line and a vertex element")
    for name, element in elements.items():
        if not element.properties and (element.count or name == "vertex"):
            raise SparseError(f"the element {name} has no properties")


def _binary(path: Path, header_bytes: int, elements: dict[str, _Element]) -> dict[str, _Data]:
    plyfile = needed("plyfile")
    try:
        try:  # Faces that are all triangles can be read as one array.
            triangles = {"face": dict.fromkeys(_CORNERS, 3)}
            with _Source(path, header_bytes) as file:
                ply = plyfile.PlyData.read(file, known_list_len=triangles)
        except plyfile.PlyElementParseError:
            with _Source(path, header_bytes) as file:
                ply = plyfile.PlyData.read(file)
        return {
            name: {
                ours: np.asarray(theirs[field.name])
                for ours, field in zip(element.properties, theirs.properties, strict=True)
            }
            for (name, element), theirs in zip(elements.items(), ply, strict=True)
        }
    except (plyfile.PlyParseError, ValueError, OverflowError) as error:
        raise SparseError(f"the file is cut short or damaged ({error})") from None


def _vertices(element: _Element, data: _Data) -> PointCloud:
    names = [name for name in element.properties if name not in element.lists]
    if not isinstance(data, Rows):
        return assemble((name, data[name]) for name in names)
    if names != element.properties[: len(names)]:
        raise SparseError("in an ASCII file, a vertex's lists must follow its other properties")
    return assemble(zip(names, data.table(len(names), exact=not element.lists).T, strict=True))


def _faces(element: _Element, data: _Data) -> tuple[np.ndarray, np.ndarray]:
    lists = [name for name in element.properties if name in element.lists]
    name = next((name for name in lists if name.lower() in _CORNERS), None)
    if name is None:
        raise SparseError(f"the faces have no list named {' or '.join(_CORNERS)}")
    if isinstance(data, Rows):
        if name != lists[0]:
            raise SparseError(f"in an ASCII file, {name} must be a face's first list")
        return polygons.parse(data, element.properties.index(name))
    faces = data[name]
    if faces.ndim == 2:
        return np.full(len(faces), faces.shape[1]), faces.reshape(-1)
    return np.fromiter(map(len, faces), np.int64, len(faces)), np.concatenate(list(faces))
