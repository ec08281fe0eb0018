"""LAS and LAZ surveys, read by laspy once their header's counts are known to fit the file."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats import laz
from jaxsparse.data.formats.columns import AXES, assemble
from jaxsparse.data.formats.limits import check_bytes, check_points
from jaxsparse.data.formats.optional import needed
from jaxsparse.errors import SparseError

_HEADER_BYTES, _VLR_BYTES = 227, 54  # The least that each takes.


def read(path: Path) -> PointCloud:
    laspy, size = needed("laspy"), path.stat().st_size
    with path.open("rb") as file:
        _check_header(file, size)
        try:
            points = _points(laspy, file, size)
            _, _, _, *others = points.point_format.dimension_names  # Unscaled X, Y and Z.
            columns = [(name, np.asarray(points[name])) for name in (*AXES, *others)]
        except (SparseError, MemoryError):
            raise
        except Exception as error:  # laspy reports damage with many built-in types.
            raise SparseError(f"the file is cut short or damaged ({error!r})") from None
    return assemble(columns)


def _check_header(file: BinaryIO, size: int) -> None:
    start = file.read(_HEADER_BYTES)
    if not start.startswith(b"LASF"):
        raise SparseError("a LAS or LAZ file starts with LASF, and this does not")
    check_bytes("the header's fields", _HEADER_BYTES, size)
    first_point, records = struct.unpack_from("<II", start, 96)
    check_bytes("the header and its records", first_point, size)
    least = _HEADER_BYTES + records * _VLR_BYTES
    check_bytes(f"the header and {records:,} records", least, first_point)
    file.seek(0)


def _points(laspy: Any, file: BinaryIO, size: int) -> Any:
    reader = laspy.open(file, closefd=False, read_evlrs=False)
    header = reader.header
    check_points(header.point_count)
    if header.are_points_compressed and header.point_count:
        records = laz.decompress(reader, file, size)
        return laspy.ScaleAwarePointRecord(
            records, header.point_format, header.scales, header.offsets
        )
    if header.number_of_evlrs and header.start_of_first_evlr >= header.offset_to_point_data:
        size = min(size, header.start_of_first_evlr)
    claimed = header.point_count * header.point_format.size
    check_bytes(f"{header.point_count:,} points", claimed, size - header.offset_to_point_data)
    return reader.read_points(-1)
