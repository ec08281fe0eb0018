"""Text with a point on each line: .xyz, .pts, .csv and .txt."""

import csv
import dataclasses
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.data.cloud import PointCloud
from jaxsparse.data.formats import layout
from jaxsparse.data.formats.columns import AXES, LABELS, assemble, standard_names, unnamed
from jaxsparse.data.formats.fields import COLOURS, Fields
from jaxsparse.data.formats.limits import check_columns
from jaxsparse.data.formats.rows import Rows, count, decode
from jaxsparse.errors import SparseError

_BLOCK = 2**16  # Rows written at a time.
_PTS_FEATURES = {4: ("intensity",), 6: COLOURS, 7: ("intensity", *COLOURS)}
_MISSING = dict.fromkeys(("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"), "nan")
_SAMPLE = 100  # The rows that show which columns hold words.
_DECIMAL_COMMA = re.compile(r",(?!\d{3}(?!\d))|\d{4},|(?<!\d)0,")  # No thousands are written so.


def read(path: Path) -> PointCloud:
    text = decode(path.read_bytes()).replace("\N{MINUS SIGN}", "-")
    rows = Rows.of(text, blank=' \t;,|"')
    found = layout.find(rows)
    points, separator = _points(rows, found.start), found.separator
    if found.names is not None:
        kept, table = _table(points, separator, standard_names(found.names))
        return assemble(zip((found.names[column] for column in kept), table.T, strict=True))

    first = layout.trimmed(layout.cells(points.lines[0], separator))
    if len(first) < 3 or "" in first[:3]:
        raise points.error(0, "without a header, a row must start with x, y and z")
    _, table = _table(points, separator, [*AXES, *[""] * (len(first) - 3)])
    names = _PTS_FEATURES.get(table.shape[1]) if path.suffix.lower() == ".pts" else None
    return dataclasses.replace(unnamed(table), feature_names=names)


def write(file: BinaryIO, fields: Fields, separator: str) -> None:
    """Writes a header, then the fewest digits that give each value back as a float64."""
    file.write(f"{'' if separator == ',' else '# '}{separator.join(fields)}\n".encode())
    for start in range(0, len(fields["x"]), _BLOCK):
        columns = (map(str, values[start : start + _BLOCK].tolist()) for values in fields.values())
        file.write(
            "".join(separator.join(row) + "\n" for row in zip(*columns, strict=True)).encode()
        )


def _points(rows: Rows, start: int) -> Rows:
    """Returns the rows of points. Where a count precedes them, as in PTS, it must be right."""
    counted = start > 0 and layout.is_count(rows.lines[start - 1])
    rows = rows[start - counted :]
    text = "\n".join(rows.lines)
    if any(mark in text for mark in "#/%"):
        rows = rows.where([not layout.is_comment(line) for line in rows.lines])
    if not counted:
        return rows
    keep, at = np.ones(len(rows), bool), 0
    while at < len(rows):  # A PTS file may hold several scans, each after its count.
        if not layout.is_count(rows.lines[at]):
            raise rows.error(at, "there are more points than the count above them says")
        points = count(rows.lines[at].strip(" \t;,|"), rows.numbers[at])
        if (left := len(rows) - at - 1) < points:
            raise rows.error(
                at, f"the file is cut short: this counts {points:,} points, and {left:,} follow"
            )
        keep[at] = False
        at += 1 + points
    return rows.where(keep)


def _table(rows: Rows, separator: str | None, names: list[str]) -> tuple[list[int], np.ndarray]:
    """Returns which columns hold numbers, and their values."""
    width = len(names)
    check_columns(width)
    sample = [layout.cells(line, separator) for line in rows.lines[:_SAMPLE]]
    kept = [
        column
        for column, name in enumerate(names)
        if name in (*AXES, *LABELS) or not _are_words([r[column] for r in sample if r[column:]])
    ]
    if len(kept) == width:
        try:
            return kept, _numbers(rows, separator, width)
        except SparseError:
            pass  # Quotes and empty cells need the slower way, which finds real mistakes again.
    return kept, _numbers(_plain(rows, separator, width, kept), "\x1f", len(kept))


def _are_words(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in _MISSING]
    return bool(present) and not any(map(layout.is_numeric, present))


def _plain(rows: Rows, separator: str | None, width: int, kept: list[int]) -> Rows:
    """Returns the kept cells between unit separators, without quotes, and with NaN in the gaps."""
    lines = rows.lines if separator else (" ".join(line.split()) for line in rows.lines)
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)
    plain: list[str] = []
    try:
        for row in reader:
            if reader.line_num != len(plain) + 1:
                raise rows.error(len(plain), "a quote opens here and does not close on this line")
            if len(row) < width or any(map(str.strip, row[width:])):
                found = len(layout.trimmed(row))
                raise rows.error(len(plain), f"expected {width} values, and found {found}")
            cells = [row[column].strip() for column in kept]
            plain.append("\x1f".join(map(_MISSING.get, cells, cells)))
    except csv.Error as error:
        raise rows.error(len(plain), f"a quote does not close, or {error}") from None
    return Rows(plain, rows.numbers)


def _numbers(rows: Rows, separator: str | None, width: int) -> np.ndarray:
    text = "" if separator == "," else "\n".join(rows.lines)
    if "," not in text:
        return rows.table(width, separator=separator)
    comma = text.count("\n", 0, text.index(","))
    if "." in text:
        point = rows.numbers[text.count("\n", 0, text.index("."))]
        raise rows.error(
            comma,
            f"a number has a comma, and line {point} has one with a point: use one decimal mark "
            "and one separator throughout, and no thousands separators",
        )
    if rows.lines[0].count(",") < 3 and not _DECIMAL_COMMA.search(text):
        raise rows.error(
            comma, "its commas may mark decimals or thousands: write 1.234 or 1234 for 1,234"
        )
    return Rows(text.replace(",", ".").split("\n"), rows.numbers).table(width, separator=separator)
