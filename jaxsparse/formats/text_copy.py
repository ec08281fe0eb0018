"""Copies a text file line for line, with new labels."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.formats import splicing, text, text_dialect
from jaxsparse.formats.columns import standard_names
from jaxsparse.formats.splicing import BYTE_ORDER_MARK, Slot
from jaxsparse.formats.updates import Update


def copy(
    source: Path, target: BinaryIO, updates: Sequence[Update], columns: Sequence[str] | None
) -> None:
    table = text.inspect(source, columns)
    dialect, slots, added = table.dialect, [], []
    names = table.names if dialect.header else _names(table)
    for update in updates:
        place = update.column_in(names)
        mark = "." if update.is_labels else _decimal_mark(source, table)
        column = len(names) if place is None else place
        slots.append(Slot(dialect.separator, column, place is None, update.values, mark))
        added += [update.new_name(names)] if place is None else []
    row, separator = dialect.header or (dialect.start - table.counted, dialect.separator)
    number = table.top.line_numbers[row]
    with splicing.as_text(source.open("rb")) as top:
        lines = list(itertools.islice(top, number))
    if dialect.header:
        size, at = len(splicing.encode(lines)), number + 1
        width = len(text_dialect.trimmed(text_dialect.cells(table.top.lines[row], separator)))
        titles = [Slot(separator, width, True, np.array([name])) for name in added]
        splicing.fill(lines, 1, [number], titles, slice(1))
    else:  # A header goes above the first point or count, but below a byte-order mark.
        below = lines.pop()
        lines += [BYTE_ORDER_MARK] if below.startswith(BYTE_ORDER_MARK) else []
        size, at = len(splicing.encode(lines)), number
        lead = "" if source.suffix.lower() == ".csv" else "# "
        lines += [lead, (separator or " ").join(names + added), splicing.ending(below) or "\n"]
    target.write(splicing.encode(lines))
    with source.open("rb") as file:
        file.seek(size)
        splicing.splice_lines(file, target, at, text.points(source, table), slots)


def _names(table: text.Table) -> list[str]:
    """Names the unnamed columns as `write` does. Those that are not read are `text_0`..."""
    kept, features, words = set(table.kept), itertools.count(), itertools.count()
    return [
        name or (f"feature_{next(features)}" if column in kept else f"text_{next(words)}")
        for column, name in enumerate(standard_names(table.names))
    ]


def _decimal_mark(source: Path, table: text.Table) -> str:
    """Returns the mark of the first number that has one, as a file must keep to one mark."""
    for rows in text.points(source, table):
        for line in rows.lines:
            if "," in line or "." in line:
                cells = text_dialect.cells(line, table.dialect.separator)
                numbers = "".join(cells[column] for column in table.kept if column < len(cells))
                if "," in numbers or "." in numbers:
                    return "," if "," in numbers else "."
    return "."
