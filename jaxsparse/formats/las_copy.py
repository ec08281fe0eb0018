"""Copies a LAS or LAZ file with new classes.

laspy would write the header and its records anew, so they are copied as bytes.
"""

import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats import las, las_extra, las_head, laz_copy
from jaxsparse.formats.las_extra import ExtraBytes
from jaxsparse.formats.splicing import Edit, check_count, edited
from jaxsparse.formats.updates import FLOAT, INTEGER, Update, whole_range

_LAYERED_WAVEFORMS = (9, 10)  # Point formats.
_WAVEFORM_BYTES = 29
_FLAGS = 0xE0  # The old point formats keep three flags above the class.


@dataclasses.dataclass(frozen=True)
class _Place:
    """The bytes of a point that take an update. They are none if the field is new."""

    old: slice
    dtype: np.dtype
    ids: range
    holder: str
    way_out: str = ""
    has_flags: bool = False


def capacity(source: Path, field: str | None) -> tuple[range, str, str]:
    """Returns the classes that a copy holds, what holds them, and how to get more."""
    with source.open("rb") as file:
        point_format = las.open_reader(file).header.point_format
        place = _place(point_format, ExtraBytes(file, point_format), Update(field, np.empty(0)))
    return place.ids, place.holder, place.way_out


def copy(source: Path, target: BinaryIO, updates: Sequence[Update]) -> None:
    with source.open("rb") as file, source.open("rb") as raw:
        header = las.open_reader(file).header
        blocks = las.point_blocks(header, file)
        check_count(updates[0].values, header.point_count)
        extra = ExtraBytes(raw, header.point_format)
        places = [_place(header.point_format, extra, update) for update in updates]
        rows = _updated(blocks, updates, places)
        changes = {las_extra.KEY: extra.record()} if extra.changed else {}
        old_size = header.point_format.size
        size = old_size + sum(p.dtype.itemsize - (p.old.stop - p.old.start) for p in places)
        if not header.are_points_compressed or not (header.point_count or changes):
            las_head.copy_head(raw, target, changes, size)
            target.writelines(block.tobytes() for block in rows)
            tail = header.offset_to_point_data + header.point_count * old_size
            las_head.copy_tail(raw, target, tail)
            return
        laz_copy.copy(raw, target, header, rows, changes, size)
    if header.point_format.id in _LAYERED_WAVEFORMS:
        _check_waveforms(source, target)


def _check_waveforms(source: Path, target: BinaryIO) -> None:
    """lazrs 0.8 garbles the waveform fields of points from several scanner channels."""

    def checksum(file: BinaryIO) -> int:
        header, result = las.open_reader(file).header, 0
        first = header.point_format.dtype().fields["wavepacket_index"][1]
        for block in las.point_blocks(header, file):
            result = zlib.crc32(_rows(block)[:, first : first + _WAVEFORM_BYTES].tobytes(), result)
        return result

    target.flush()
    with source.open("rb") as file:
        if checksum(file) != checksum(target):
            raise SparseError(
                "lazrs cannot compress its waveform fields without changing them; convert the "
                "file to LAS with laszip"
            )


def _place(point_format: Any, extra: ExtraBytes, update: Update) -> _Place:
    """Finds the field for an update, and enters in `extra` what changes there."""
    standard = list(point_format.standard_dimension_names)
    single = [name if extra.dtype(index) else "" for index, name in enumerate(extra.names)]
    index = update.column_in([*standard, *single])
    if index is None:  # One type whatever the classes, so that a survey's tiles keep one format.
        name, dtype = update.new_name(extra.names), INTEGER if update.is_labels else FLOAT
        return _Place(extra.add(name, dtype), dtype, whole_range(dtype), f"the new field {name}")
    if index < len(standard):
        return _standard(point_format, standard[index])
    index -= len(standard)
    if not update.is_labels:
        return _Place(extra.overwrite(index, FLOAT), FLOAT, range(0), "")
    if extra.is_scaled(index):
        raise SparseError(f"its field {single[index]} is scaled, so it cannot take labels")
    kept = np.dtype(extra.dtype(index))
    holder = f"its extra field {single[index]} ({kept})"
    return _Place(extra.overwrite(index), kept, whole_range(kept), holder, "remove that field")


def _standard(point_format: Any, name: str) -> _Place:
    fields, holder = point_format.dtype().fields, f"LAS point format {point_format.id}"
    shared = name == "classification" and name not in fields
    if name not in fields and not shared:
        raise SparseError(f"its field {name} has only a few bits, so it cannot take labels")
    dtype, start = fields["raw_classification" if shared else name]
    old = slice(start, start + dtype.itemsize)
    if shared:
        way_out = "convert the file to LAS 1.4 with point format 6 or above (to 255), or to PLY"
        return _Place(old, dtype, range(32), holder, way_out, has_flags=True)
    if name == "classification":
        return _Place(old, dtype, range(256), holder, "convert the file to PLY")
    return _Place(old, dtype, whole_range(dtype), f"its field {name}", "name a new field")


def _updated(
    blocks: Iterator[np.ndarray], updates: Sequence[Update], places: Sequence[_Place]
) -> Iterator[np.ndarray]:
    done = 0
    for block in blocks:
        rows, edits = _rows(block), []
        for update, place in zip(updates, places, strict=True):
            values = update.values[done : done + len(block)]
            if update.is_labels and (update.name is None or -1 not in place.ids):
                values = np.where(values == -1, 0, values)
            if place.has_flags:
                values = rows[:, place.old.start] & _FLAGS | values.astype(np.uint8)
            edits.append(Edit(place.old, values, place.dtype))
        done += len(block)
        yield edited(rows, edits)


def _rows(block: np.ndarray) -> np.ndarray:
    return block.view(np.uint8).reshape(len(block), block.itemsize)
