"""Copies a text file line for line, with new labels."""

import itertools
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.data.formats import layout, text
from jaxsparse.data.formats.columns import AXES, label_place
from jaxsparse.data.formats.fields import LABEL
from jaxsparse.data.formats.splicing import Slot, splice_lines


def copy(source: Path, target: BinaryIO, labels: np.ndarray) -> None:
    table = text.inspect(source)
    found, place = table.layout, label_place(table.names)
    slot = Slot(found.separator, len(table.names) if place is None else place, place is None)
    changes: dict[int, tuple[str, Slot | None]] = {}
    if found.header is None:
        above = found.start - table.counted
        changes[table.top.numbers[above]] = _header(table, source), None
    elif place is None:
        row, separator = found.header
        cells = layout.trimmed(layout.cells(table.top.lines[row], separator))
        changes[table.top.numbers[row]] = LABEL, Slot(separator, len(cells), True)
    splice_lines(source, target, text.points(source, table), slot, labels, changes)


def _header(table: text.Table, source: Path) -> str:
    """Names the columns as `write` does. Those of words, which are not read, are `text_0`..."""
    kept, features, words = set(table.kept), itertools.count(), itertools.count()
    names = [
        f"feature_{next(features)}" if column in kept else f"text_{next(words)}"
        for column in range(3, len(table.names))
    ]
    mark = "" if source.suffix.lower() == ".csv" else "# "
    return mark + (table.layout.separator or " ").join([*AXES, *names, LABEL])
