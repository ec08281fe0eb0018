"""Copies a LAS or LAZ file with new classes.

laspy would write the header and its records anew, so they are copied as bytes.
"""

import dataclasses
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxsparse.data.formats import las, laz_copy
from jaxsparse.data.formats.blocks import copy_bytes
from jaxsparse.data.formats.columns import label_place
from jaxsparse.data.formats.splicing import check_count, whole_range
from jaxsparse.errors import SparseError

_LAYERED_WAVEFORMS = (9, 10)  # Point formats.
_WAVEFORM_BYTES = 29


@dataclasses.dataclass(frozen=True)
class _Place:
    """The field of a record that `read` takes the labels from."""

    field: str
    ids: range
    holder: str
    way_out: str


def capacity(source: Path) -> tuple[range, str, str]:
    """Returns the classes that a copy holds, what holds them, and how to get more."""
    with source.open("rb") as file:
        place = _place(las.open_reader(file).header.point_format)
    return place.ids, place.holder, place.way_out


def copy(source: Path, target: BinaryIO, labels: np.ndarray) -> None:
    with source.open("rb") as file, source.open("rb") as raw:
        reader = las.open_reader(file)
        header = reader.header
        check_count(labels, header.point_count)
        blocks = _labelled(las.records(reader, file), _place(header.point_format).field, labels)
        if not header.point_count:
            shutil.copyfileobj(raw, target)
        elif header.are_points_compressed:
            laz_copy.copy(raw, target, header, blocks)
            if header.point_format.id in _LAYERED_WAVEFORMS:
                _check_waveforms(source, target)
        else:
            copy_bytes(raw, target, header.offset_to_point_data)
            target.writelines(block.tobytes() for block in blocks)
            raw.seek(target.tell())
            shutil.copyfileobj(raw, target)


def _check_waveforms(source: Path, target: BinaryIO) -> None:
    """lazrs 0.8 garbles the waveform fields of points from several scanner channels."""

    def checksum(file: BinaryIO) -> int:
        file.seek(0)
        reader, result = las.open_reader(file), 0
        first = reader.header.point_format.dtype().fields["wavepacket_index"][1]
        for block in las.records(reader, file):
            rows = block.view(np.uint8).reshape(len(block), -1)
            result = zlib.crc32(rows[:, first : first + _WAVEFORM_BYTES].tobytes(), result)
        return result

    target.flush()
    with source.open("rb") as file:
        if checksum(file) != checksum(target):
            raise SparseError(
                "lazrs cannot compress its waveform fields without changing them; convert the "
                "file to LAS with laszip"
            )


def _place(point_format: Any) -> _Place:
    fields = [field for field in point_format.dimensions if field.num_elements == 1]
    field = fields[label_place(field.name for field in fields) or 0]
    if not field.is_standard:
        if field.is_scaled and (np.any(field.scales != 1) or np.any(field.offsets != 0)):
            raise SparseError(f"its field {field.name} is scaled, so it cannot take labels")
        holder = f"its extra field {field.name} ({field.dtype})"
        return _Place(field.name, whole_range(field.dtype), holder, "remove that field")
    holder = f"LAS point format {point_format.id}"
    if point_format.id < 6:
        way_out = "convert the file to LAS 1.4 with point format 6 or above (to 255), or to PLY"
        return _Place("raw_classification", range(32), holder, way_out)
    return _Place("classification", range(256), holder, "convert the file to PLY")


def _labelled(blocks: Iterator[np.ndarray], field: str, labels: np.ndarray) -> Iterator[np.ndarray]:
    done = 0
    for block in blocks:
        block = np.frombuffer(bytearray(block.view(np.uint8).data), block.dtype)
        ids = np.maximum(labels[done : done + len(block)], 0).astype(block.dtype[field])
        # The old formats keep three flags above the class.
        block[field] = block[field] & 0xE0 | ids if field == "raw_classification" else ids
        done += len(block)
        yield block
