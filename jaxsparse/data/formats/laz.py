"""The compressed points of a LAZ file.

lazrs reserves memory for whatever sizes a file states, and ends the process if it cannot. So
those sizes are compared with the file first.
"""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from jaxsparse.data.formats.limits import check_bytes
from jaxsparse.errors import SparseError
from jaxsparse.optional import needed

_BLOCK_BYTES = 2**26  # Decoded at a time, so that memory follows the points that are really there.
_UNCHUNKED, _LAYERED = 1, 3  # Kinds of compressor.
# LASzip's item types. Extra bytes (types 0 and 14) have any size, and one layer for each byte.
_ITEM_BYTES = {6: 20, 7: 8, 8: 6, 9: 29, 10: 30, 11: 6, 12: 8, 13: 29}
_ITEM_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}
_DAMAGED = "the compressed points are damaged, or fewer than the header claims"


def decompress(reader: Any, file: BinaryIO, size: int) -> Iterator[np.ndarray]:
    """Yields the records of the points of a laspy reader that has `file` open."""
    needed("lazrs")
    backends, header = needed("laspy").LazBackend, reader.header
    block = _BLOCK_BYTES // header.point_format.size
    try:
        # The parallel decoder reserves whole chunks.
        parallel = _largest_chunk(header, file, size) <= block
        reader.laz_backend = backends.LazrsParallel if parallel else backends.Lazrs
        file.seek(header.offset_to_point_data)
        for points in reader.chunk_iterator(block):
            yield points.array
    except BaseException as error:
        # A Rust panic is no Exception, and its class cannot be imported.
        if type(error).__name__ in ("PanicException", "LazrsError"):
            raise SparseError(f"{_DAMAGED} ({error})") from None
        raise


def _largest_chunk(header: Any, file: BinaryIO, size: int) -> float:
    """Checks the chunks against the header and the file, and returns the most points in one."""
    records = header.vlrs.get("LasZipVlr")
    if not records:
        raise SparseError("the points are marked as compressed, but there is no LASzip record")
    record = records[0].record_data
    compressor, count = struct.unpack_from("<H30xH", record)
    items = [struct.unpack_from("<HH", record, 34 + 6 * index) for index in range(count)]
    point_bytes = header.point_format.size
    if sum(length for _, length in items) != point_bytes or any(
        length != _ITEM_BYTES.get(kind, length) or (kind >= 10) != (compressor == _LAYERED)
        for kind, length in items
    ):
        raise SparseError("the LASzip record does not describe the header's point format")
    if compressor == _UNCHUNKED:
        return np.inf

    chunks = _chunks(file, size, header.offset_to_point_data, record, point_bytes)
    held = sum(points for points, _ in chunks)
    if compressor == _LAYERED:
        layers = sum(_ITEM_LAYERS.get(kind, length) for kind, length in items)
        held, start = 0, header.offset_to_point_data + 8
        for _, length in chunks:
            held += _layered_points(file, start + point_bytes, length - point_bytes, layers)
            start += length
    if header.point_count > held:
        raise SparseError(
            f"the header claims {header.point_count:,} points, and the chunks hold {held:,} at most"
        )
    return max(points for points, _ in chunks)


def _chunks(
    file: BinaryIO, size: int, start: int, record: bytes, point_bytes: int
) -> list[tuple[int, int]]:
    """Returns the points and bytes of each chunk, from the table that follows them."""
    check_bytes("the compressed points", start + 8, size)
    (table,) = _unpack(file, start, "<q")
    if table == -1:  # A writer that cannot seek puts the table's position last.
        (table,) = _unpack(file, size - 8, "<q")
    check_bytes("the compressed points", table + 8, size)
    room = table - start - 8
    # Each chunk starts with one whole point; a writer may close with an empty one.
    if room < 0 or _unpack(file, table + 4, "<I")[0] > room // point_bytes + 1:
        raise SparseError("the table of compressed chunks is missing or damaged")
    lazrs = needed("lazrs")
    file.seek(start)
    chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(record))
    check_bytes("the compressed chunks", sum(length for _, length in chunks), room)
    return chunks


def _layered_points(file: BinaryIO, start: int, room: int, layers: int) -> int:
    """Returns a LAS 1.4 chunk's count of points, which comes before the sizes of its layers."""
    if room < 0:
        return 0
    points, *sizes = _unpack(file, start, f"<{1 + layers}I")
    if 4 * (1 + layers) + sum(sizes) > room:
        raise SparseError(_DAMAGED)
    return points


def _unpack(file: BinaryIO, position: int, layout: str) -> tuple[int, ...]:
    file.seek(position)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
