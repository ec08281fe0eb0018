"""Copies a PLY file with new labels."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.formats import ply, splicing
from jaxsparse.formats.blocks import copy_bytes
from jaxsparse.formats.ply_binary import read_element, split_rows
from jaxsparse.formats.ply_header import Element, Header, read_header
from jaxsparse.formats.splicing import Edit, Slot
from jaxsparse.formats.updates import Update


def copy(source: Path, target: BinaryIO, updates: Sequence[Update]) -> None:
    with source.open("rb") as file:
        header = read_header(file)
        points = header.elements[header.point_element]
        splicing.check_count(updates[0].values, points.count)
        lines = splicing.head(file, header.lines)
        slots, edits = zip(*(_declare(update, header, lines) for update in updates), strict=True)
        target.write(splicing.encode(lines))

        if header.encoding == "ascii":
            rows = ply.ascii_rows(source, header, header.point_element)
            splicing.splice_lines(file, target, header.lines + 1, rows, slots)
            return
        for element in header.before(header.point_element):
            for _ in read_element(file, header, element):  # Only its rows tell where it ends.
                pass
        end = file.tell()
        copy_bytes(file, target, end - file.seek(header.size))
        if points.lists:
            changes = sorted(zip(slots, edits, strict=True), key=lambda pair: pair[0].span)[::-1]
            for index, row in enumerate(split_rows(file, header, points, points.count)):
                for slot, edit in changes:  # From the right, as a new cell moves those after it.
                    row[slice(*slot.span)] = [np.array(edit.values[index], edit.dtype).tobytes()]
                target.write(b"".join(row))
        else:
            splicing.splice_records(file, target, points.least_bytes, edits)
        shutil.copyfileobj(file, target)


def _declare(update: Update, header: Header, lines: list[str]) -> tuple[Slot, Edit]:
    """Enters an update's property in the header's lines, and returns where its values go."""
    points = header.elements[header.point_element]
    place = update.column_in(field.name for field in points.scalars)
    old = None if place is None else points.scalars[place]
    kept = [header.dtype(old.kind)] if old else []
    kind = "int" if update.is_labels else "float"
    dtype = update.stored_type([*kept, header.dtype(kind)])
    if old is None:  # It follows the last property that is no list.
        name, last = update.new_name(field.name for field in points.properties), points.scalars[-1]
        lines[last.line - 1] += f"property {kind} {name}{splicing.ending(lines[last.line - 1])}"
    elif dtype not in kept:
        lines[old.line - 1] = re.sub(
            r"(?<=\s)\w+(?=\s)", kind, lines[old.line - 1].lstrip(), count=1
        )
    column = points.properties.index(old or points.scalars[-1]) + (old is None)
    start = Element(0, points.properties[:column]).least_bytes
    span = slice(start, start + sum(kind.itemsize for kind in kept))
    return Slot(None, column, old is None, update.values), Edit(span, update.values, dtype)
