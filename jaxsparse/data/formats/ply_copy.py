"""Copies a PLY file with new labels. plyfile would rewrite its header and its ASCII numbers."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.data.formats import ply, splicing
from jaxsparse.data.formats.blocks import copy_bytes, read_exactly
from jaxsparse.data.formats.columns import free_label, label_place
from jaxsparse.data.formats.limits import check_bytes
from jaxsparse.data.formats.ply_header import Element, Header, Property, read_header


def copy(source: Path, target: BinaryIO, labels: np.ndarray) -> None:
    with source.open("rb") as file:
        header = read_header(file)
        vertex = header.elements["vertex"]
        splicing.check_count(labels, vertex.count)
        place = label_place(field.name for field in vertex.scalars)
        old = None if place is None else vertex.scalars[place]
        kept = [header.dtype(old.kind)] if old else []
        dtype = splicing.label_type(labels, *kept, header.dtype("int"))
        lines = splicing.head(source, header.size)
        if old is None:
            name = free_label(field.name for field in vertex.properties)
            last = vertex.scalars[-1].line
            lines.insert(last, f"property int {name}{splicing.ending(lines[last - 1])}")
        elif dtype not in kept:
            lines[old.line - 1] = re.sub(r"(?<=\s)\w+(?=\s+\S+\s*$)", "int", lines[old.line - 1])
        target.write(splicing.encode(lines))

        # A new label follows the last property that is no list.
        column = vertex.properties.index(old or vertex.scalars[-1]) + (old is None)
        if header.layout == "ascii":
            rows = ply.ascii_rows(source, header, "vertex")
            slot = splicing.Slot(None, column, old is None)
            splicing.splice_lines(
                source, target, rows, slot, labels, start=header.size, first_line=header.lines + 1
            )
            return
        for element in header.before("vertex"):
            _copy_element(file, target, header, element)
        if vertex.lists:
            for label, row in zip(labels, _rows(file, header, vertex), strict=True):
                row[column : column + (old is not None)] = [np.array(label, dtype).tobytes()]
                target.write(b"".join(row))
        else:
            start = Element(0, vertex.properties[:column]).least_bytes
            span = slice(start, start + sum(kind.itemsize for kind in kept))
            splicing.splice_records(file, target, vertex.least_bytes, span, labels, dtype)
        shutil.copyfileobj(file, target)


def _copy_element(file: BinaryIO, target: BinaryIO, header: Header, element: Element) -> None:
    if element.lists:
        target.writelines(map(b"".join, _rows(file, header, element)))
    else:
        copy_bytes(file, target, element.count * element.least_bytes)


def _rows(file: BinaryIO, header: Header, element: Element) -> Iterator[list[bytes]]:
    """Yields the bytes of each property, for rows whose lists give them any size."""
    size = os.fstat(file.fileno()).st_size

    def value(field: Property) -> bytes:
        kind = header.dtype(field.kind)
        data = read_exactly(file, kind.itemsize)
        if field.item is None:
            return data
        length = int.from_bytes(data, "big" if "big" in header.layout else "little")
        length *= header.dtype(field.item).itemsize
        check_bytes(f"the values of {field.name}", length, size - file.tell())
        return data + file.read(length)

    for _ in range(element.count):
        yield [value(field) for field in element.properties]
