"""Copies a PCD file with new labels."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats import pcd, splicing
from jaxsparse.formats.blocks import copy_bytes, spans
from jaxsparse.formats.updates import FLOAT, INTEGER, Update
from jaxsparse.optional import needed

# The first is for PCL, which loads a label of no other type into its labelled points.
_NEW_TYPES = (np.dtype("<u4"), INTEGER, FLOAT)


def copy(source: Path, target: BinaryIO, updates: Sequence[Update]) -> None:
    with source.open("rb") as file:
        header = pcd.read_header(file)
        splicing.check_count(updates[0].values, header.points)
        fields, new = header.fields, list(header.fields)
        slots, edits = [], []
        for update in updates:
            place = update.column_in(field.name if field.count == 1 else "" for field in fields)
            old = [] if place is None else [fields[place]]
            name = old[0].name if old else update.new_name(field.name for field in fields)
            dtype = update.stored_type([*(field.dtype for field in old), *_NEW_TYPES])
            at = len(new) if place is None else place
            new[at : at + 1] = [pcd.Field(name, dtype, 1)]
            start, column = sum(f.size for f in fields[:at]), sum(f.count for f in fields[:at])
            span = slice(start, start + sum(field.size for field in old))
            slots.append(splicing.Slot(None, column, not old, update.values))
            edits.append(splicing.Edit(span, update.values, dtype))
        lines = splicing.head(file, header.lines["DATA"])
        target.write(splicing.encode(lines if new == fields else _declared(lines, header, new)))

        if header.encoding == "ascii":
            rows, line = pcd.ascii_rows(source, header), header.lines["DATA"] + 1
            splicing.splice_lines(file, target, line, rows, slots)
        elif header.encoding == "binary":
            splicing.splice_records(file, target, header.point_bytes, edits)
        else:
            _compressed(file, target, header, edits, sum(field.size for field in new))


def _declared(lines: list[str], header: pcd.Header, fields: list[pcd.Field]) -> list[str]:
    """Returns the header's lines for other fields. SIZE and TYPE are added if they are absent."""
    at = header.lines["FIELDS"] - 1
    end = splicing.ending(lines[at])
    for field in fields[len(header.fields) :]:
        lines[at] = f"{lines[at].rstrip()} {field.name}{end}"
    for key, values in (
        ("SIZE", [str(field.dtype.itemsize) for field in fields]),
        ("TYPE", [field.dtype.kind.upper() for field in fields]),
        ("COUNT", [str(field.count) for field in fields]),
    ):
        line = f"{key} {' '.join(values)}{end}"
        if key in header.lines:
            at = header.lines[key] - 1
            lines[at] = line
        elif key != "COUNT":
            lines[at] += line
    return lines


def _compressed(
    file: BinaryIO, target: BinaryIO, header: pcd.Header, edits: list[splicing.Edit], size: int
) -> None:
    """Runs of LZF may be joined, so new last fields leave the others compressed as they are."""
    size, start = size * header.points, target.tell()
    target.write(bytes(8))
    if header.points:
        data, at = memoryview(b""), 0
        if all(edit.old.start == edit.old.stop for edit in edits):
            copy_bytes(file, target, pcd.packed_size(file, header))
        else:
            data = memoryview(pcd.decompress(file, header))
        for edit in sorted(edits, key=lambda edit: edit.old.start):
            target.writelines(_packed(data[at : edit.old.start * header.points]))
            target.writelines(_packed(edit.values.astype(edit.dtype).view(np.uint8).data))
            at = edit.old.stop * header.points
        target.writelines(_packed(data[at:]))
    packed = target.tell() - start - 8
    if max(packed, size) >= 2**32:
        raise SparseError("with labels it passes the 4 GiB of binary_compressed; save it as binary")
    target.seek(start)
    target.write(struct.pack("<II", packed, size))


def _packed(data: memoryview) -> Iterator[bytes]:
    lzf = needed("lzf")
    for span in spans(len(data), 1):
        if part := bytes(data[span]):
            yield lzf.compress(part, len(part) + len(part) // 16 + 64)  # Room for noise to grow.
