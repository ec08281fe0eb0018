"""Copies a PCD file with new labels."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.data.formats import pcd, splicing
from jaxsparse.data.formats.blocks import copy_bytes, spans
from jaxsparse.data.formats.columns import free_label, label_place
from jaxsparse.errors import SparseError
from jaxsparse.optional import needed

_PCL_LABEL = np.dtype("<u4")  # PCL loads a label of no other type into its labelled points.


def copy(source: Path, target: BinaryIO, labels: np.ndarray) -> None:
    with source.open("rb") as file:
        header = pcd.read_header(file)
        splicing.check_count(labels, header.points)
        fields = header.fields
        place = label_place(field.name if field.count == 1 else "" for field in fields)
        old = [] if place is None else [fields[place]]
        place = len(fields) if place is None else place
        name = old[0].name if old else free_label(field.name for field in fields)
        dtype = splicing.label_type(labels, *(field.dtype for field in old), _PCL_LABEL)
        new = [*fields[:place], pcd.Field(name, dtype, 1), *fields[place + 1 :]]
        lines = splicing.head(source, header.size)
        target.write(splicing.encode(lines if new == fields else _declared(lines, header, new)))

        start = sum(field.size for field in fields[:place])
        span = slice(start, start + sum(field.size for field in old))
        if header.layout == "ascii":
            slot = splicing.Slot(None, sum(field.count for field in fields[:place]), not old)
            rows, line = pcd.ascii_rows(source, header), header.lines["DATA"] + 1
            splicing.splice_lines(
                source, target, rows, slot, labels, start=header.size, first_line=line
            )
        elif header.layout == "binary":
            splicing.splice_records(file, target, header.point_bytes, span, labels, dtype)
        else:
            _compressed(file, target, header, span, labels.astype(dtype))


def _declared(lines: list[str], header: pcd.Header, fields: list[pcd.Field]) -> list[str]:
    """Returns the header's lines for other fields. SIZE and TYPE are added if they are absent."""
    at = header.lines["FIELDS"] - 1
    end = splicing.ending(lines[at])
    if len(fields) > len(header.fields):
        lines[at] = f"{lines[at].rstrip()} {fields[-1].name}{end}"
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
    file: BinaryIO, target: BinaryIO, header: pcd.Header, old: slice, labels: np.ndarray
) -> None:
    """Runs of LZF may be joined, so a new last field leaves the others compressed as they are."""
    size = header.points * (header.point_bytes - (old.stop - old.start)) + labels.nbytes
    start, new = target.tell(), labels.view(np.uint8).data
    target.write(bytes(8))
    if header.points and old.start == old.stop:
        copy_bytes(file, target, pcd.packed_size(file, header))
        target.writelines(_packed(new))
    elif header.points:
        data = memoryview(pcd.decompress(file, header))
        for part in (data[: old.start * header.points], new, data[old.stop * header.points :]):
            target.writelines(_packed(part))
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
