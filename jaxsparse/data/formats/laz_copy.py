"""Compresses a LAZ file's points again, and mends the positions that its other parts state."""

import itertools
import os
import shutil
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from jaxsparse.data.formats.blocks import copy_bytes, read_exactly
from jaxsparse.data.formats.limits import check_bytes
from jaxsparse.errors import SparseError
from jaxsparse.optional import needed

_LASZIP, _COPC = (b"laszip encoded", 22204), (b"copc", 1)
_POINTERS = {227: 3, 235: 4}  # To the waveforms and the extended records, since these versions.
_ENTRY = np.dtype([("key", "<i4", 4), ("start", "<u8"), ("bytes", "<i4"), ("points", "<i4")])
_BAD_INDEX = "its COPC index is damaged; save it as plain LAZ"

_Chunks = list[tuple[int, int]]  # The points and bytes of each.


def copy(source: BinaryIO, target: BinaryIO, header: Any, blocks: Iterator[np.ndarray]) -> None:
    """Writes `source` with the records `blocks` for its points. A COPC file keeps its chunks."""
    lazrs, start = needed("lazrs"), header.offset_to_point_data
    blocks = itertools.chain([next(blocks)], blocks)  # The first checks the source's chunk table.
    copy_bytes(source, target, start)
    records = _records(source)
    at, old = records[_LASZIP]
    copc = _COPC in records
    point_format = header.point_format
    vlr = lazrs.LazVlr.new_for_compression(point_format.id, point_format.num_extra_bytes, copc)
    if len(vlr.record_data()) > len(old):
        raise SparseError("the LASzip record does not describe the header's point format")
    _patch(target, at, vlr.record_data())

    before = _chunks(source, start, old) if copc else []
    target.seek(start)
    try:
        _compress(target, vlr, blocks, [points for points, _ in before if points])
    except lazrs.LazrsError as error:  # It hides the cause's type.
        raise OSError(
            f"the compressed points could not be written; is the disk full? ({error})"
        ) from None
    tail, shift = _copy_tail(source, target, header)
    if copc:
        moved = _moves(start + 8, before, _chunks(target, start, vlr.record_data()))
        _mend_index(source, target, records[_COPC], moved, tail, shift)


def _records(file: BinaryIO) -> dict[tuple[bytes, int], tuple[int, bytes]]:
    """Returns the position and content of each variable-length record."""
    file.seek(94)
    at, count = struct.unpack("<H4xI", file.read(10))
    file.seek(at)
    records: dict[tuple[bytes, int], tuple[int, bytes]] = {}
    for _ in range(count):
        user, number, size = struct.unpack("<2x16sHH32x", read_exactly(file, 54))
        records.setdefault((user.partition(b"\0")[0], number), (file.tell(), file.read(size)))
    return records


def _chunks(file: BinaryIO, start: int, record: bytes) -> _Chunks:
    lazrs = needed("lazrs")
    file.seek(start)
    return lazrs.read_chunk_table(file, lazrs.LazVlr(record))


def _compress(target: BinaryIO, vlr: Any, blocks: Iterator[np.ndarray], sizes: list[int]) -> None:
    """Makes chunks of these numbers of points, or of the usual number if there are none."""
    lazrs = needed("lazrs")
    compressor = (lazrs.LasZipCompressor if sizes else lazrs.ParLasZipCompressor)(target, vlr)
    ends, done = np.cumsum(sizes[:-1], dtype=np.int64), 0
    for block in blocks:
        cuts = ends[(done <= ends) & (ends < done + len(block))] - done
        for index, part in enumerate(np.split(block, cuts)):
            if index:
                compressor.finish_current_chunk()
            compressor.compress_many(part.view(np.uint8))
        done += len(block)
    compressor.done()


def _copy_tail(source: BinaryIO, target: BinaryIO, header: Any) -> tuple[int, int]:
    """Copies the records that follow the points. Returns where they began, and how far they go."""
    size, pointers = os.fstat(source.fileno()).st_size, {}
    for at, version in _POINTERS.items():
        source.seek(at)
        position = int.from_bytes(source.read(8), "little")
        if header.version.minor >= version and header.offset_to_point_data < position <= size:
            pointers[at] = position
    tail = source.seek(min(pointers.values(), default=size))
    shift = target.seek(0, os.SEEK_END) - tail
    shutil.copyfileobj(source, target)
    for at, position in pointers.items():
        _patch(target, at, struct.pack("<Q", position + shift))
    return tail, shift


def _moves(start: int, before: _Chunks, after: _Chunks) -> dict[int, tuple[int, int]]:
    """Maps the old position of each chunk that has points to its new position and size."""

    def placed(chunks: _Chunks) -> list[tuple[int, int]]:
        starts = itertools.accumulate((size for _, size in chunks), initial=start)
        return [(at, size) for at, (points, size) in zip(starts, chunks, strict=False) if points]

    return {old: new for (old, _), new in zip(placed(before), placed(after), strict=False)}


def _mend_index(
    source: BinaryIO,
    target: BinaryIO,
    info: tuple[int, bytes],
    moved: dict[int, tuple[int, int]],
    tail: int,
    shift: int,
) -> None:
    """Points COPC's octree, whose pages list chunks and further pages, at their new places."""

    def shifted(position: int) -> int:
        return position + shift if position >= tail else position

    if len(info[1]) < 56:
        raise SparseError(_BAD_INDEX)
    pages, seen = [struct.unpack_from("<QQ", info[1], 40)], set()
    _patch(target, info[0] + 40, struct.pack("<Q", shifted(pages[0][0])))
    while pages:
        at, size = pages.pop()
        check_bytes("the COPC index's pages", at + size, os.fstat(source.fileno()).st_size)
        if at in seen or size < 0 or size % _ENTRY.itemsize:
            raise SparseError(_BAD_INDEX)
        seen.add(at)
        source.seek(at)
        entries = np.frombuffer(source.read(size), _ENTRY).copy()
        for entry in entries:
            start = int(entry["start"])
            if entry["points"] < 0:
                pages.append((start, int(entry["bytes"])))
                entry["start"] = shifted(start)
            elif entry["points"] == 0:
                entry["start"] = entry["bytes"] = 0
            elif start in moved:
                entry["start"], entry["bytes"] = moved[start]
            else:
                raise SparseError(_BAD_INDEX)
        _patch(target, shifted(at), entries.tobytes())


def _patch(file: BinaryIO, position: int, data: bytes) -> None:
    file.seek(position)
    file.write(data)
