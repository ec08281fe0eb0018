"""Text with a point on each line: .xyz, .pts, .asc, .csv and .txt."""

import collections
import csv
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats import text_dialect
from jaxsparse.formats.columns import (
    AXES,
    COLOURS,
    SKIPPED,
    Block,
    fitted,
    label_place,
    standard_names,
    table_block,
)
from jaxsparse.formats.decimals import Decimals
from jaxsparse.formats.from_cloud import Fields
from jaxsparse.formats.limits import MAX_LINE, MAX_TITLE, MAX_TITLE_LINES, check_columns
from jaxsparse.formats.rows import Rows, count, read_rows
from jaxsparse.formats.text_dialect import MISSING, Dialect

_BLOCK = 2**16  # Rows written at a time.
_PTS_FEATURES = {4: ("intensity",), 6: COLOURS, 7: ("intensity", *COLOURS)}
_OPEN_QUOTE = "a quote opens here and does not close on this line"
_SAMPLE = 100  # The rows that show which columns hold words.


@dataclasses.dataclass(frozen=True)
class Table:
    """What the first rows of a file show."""

    top: Rows
    dialect: Dialect
    names: list[str] = dataclasses.field(default_factory=list)  # Empty for unnamed columns.
    kept: list[int] = dataclasses.field(default_factory=list)  # The columns that hold numbers.

    @property
    def counted(self) -> bool:
        return self.dialect.start > 0 and text_dialect.is_count(
            self.top.lines[self.dialect.start - 1]
        )


def read(path: Path, labels: bool, columns: Sequence[str] | None) -> Iterator[Block]:
    table, decimals = inspect(path, columns), Decimals()
    skipped = None if labels else label_place(table.names)
    names = [table.names[column] for column in table.kept]
    if table.dialect.names is None and columns is None:
        known = _PTS_FEATURES.get(len(names)) if path.suffix.lower() == ".pts" else None
        names = [*AXES, *known] if known else []
    for rows in points(path, table):
        values = _values(rows, table, decimals, skipped)
        yield list(zip(names, values.T, strict=True)) if names else table_block(values, None)
    decimals.finish()


def inspect(path: Path, columns: Sequence[str] | None = None) -> Table:
    """`columns` stands in for a header that the file lacks."""
    top = Rows.joined(_rows(path), MAX_TITLE_LINES + 1, MAX_TITLE + 1)
    found = text_dialect.find(top)
    rows = Rows.joined(points(path, Table(top, found)), _SAMPLE, 8 * MAX_LINE)
    sample = [text_dialect.cells(line, found.separator) for line in rows.lines[:_SAMPLE]]
    if (names := found.names) is None:
        first, width = text_dialect.trimmed(sample[0]), _usual_width(sample)
        if min(len(first), width) < 3 or "" in first[:3]:
            raise rows.error(
                0, "a value is missing: without a header, a file must start with x, y and z"
            )
        names = [*AXES, *[""] * (width - 3)] if columns is None else fitted(columns, width)
    check_columns(len(names))
    label = label_place(names)
    kept = [
        column
        for column, name in enumerate(standard_names(names))
        if (found.names or names[column] != SKIPPED)
        and (
            name in AXES
            or column == label
            or not _are_words([row[column] for row in sample if row[column : column + 1]])
        )
    ]
    return Table(top, found, names, kept)


def points(path: Path, table: Table) -> Iterator[Rows]:
    """Yields the rows of points. Where a count precedes them, as in PTS, it must be right."""
    blocks = _uncommented(path, table.dialect.start - table.counted)
    return _scans(blocks) if table.counted else blocks


def write(file: BinaryIO, fields: Fields, separator: str) -> None:
    """Writes a header, then the fewest digits that give each value back as a float64."""
    file.write(f"{'' if separator == ',' else '# '}{separator.join(fields)}\n".encode())
    for start in range(0, len(fields["x"]), _BLOCK):
        columns = (map(str, values[start : start + _BLOCK].tolist()) for values in fields.values())
        file.write(
            "".join(separator.join(row) + "\n" for row in zip(*columns, strict=True)).encode()
        )


def _rows(path: Path) -> Iterator[Rows]:
    for rows in read_rows(path, blank=' \t;,|"'):
        if not all(map(str.isascii, rows.lines)):
            rows = Rows(
                [line.replace("\N{MINUS SIGN}", "-") for line in rows.lines], rows.line_numbers
            )
        yield rows


def _uncommented(path: Path, start: int) -> Iterator[Rows]:
    for rows in _rows(path):
        rows, start = rows[start:], max(start - len(rows), 0)
        text = "".join(rows.lines)
        if any(mark in text for mark in "#/%"):
            rows = rows.where([not text_dialect.is_comment(line) for line in rows.lines])
        yield rows


def _scans(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Takes out the counts: a PTS file may hold several scans, each after its own."""
    at = line = claimed = 0  # `at` is the row of the next count, from the start of this block.
    for rows in blocks:
        keep = np.ones(len(rows), bool)
        while at < len(rows):
            if not text_dialect.is_count(rows.lines[at]):
                raise rows.error(at, "there are more points than the count above them says")
            line = rows.line_numbers[at]
            claimed = count(rows.lines[at].strip(" \t;,|"), line)
            keep[at] = False
            at += 1 + claimed
        at -= len(rows)
        yield rows.where(keep)
    if at:
        raise SparseError(
            f"line {line}: the file is cut short: this counts {claimed:,} points, and "
            f"{claimed - at:,} follow"
        )


def _values(rows: Rows, table: Table, decimals: Decimals, skipped: int | None) -> np.ndarray:
    """Returns the kept columns. The one that is `skipped` may hold anything."""
    separator, width = table.dialect.separator, len(table.names)
    if (
        len(table.kept) == width
        and (attempt := decimals.attempt(rows, separator, width)) is not None
    ):
        return attempt
    # Quotes and empty cells need the slower way, which finds real mistakes again.
    parsed = [column for column in table.kept if column != skipped]
    values = decimals.table(_plain(rows, separator, width, parsed), "\x1f", len(parsed))
    return values if skipped is None else np.insert(values, table.kept.index(skipped), 0, axis=1)


def _usual_width(sample: list[list[str]]) -> int:
    """Returns the columns of most rows, so that a first row that differs is the one to blame."""
    cells = collections.Counter(map(len, sample)).most_common(1)[0][0]
    return max(len(text_dialect.trimmed(row)) for row in sample if len(row) == cells)


def _are_words(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return bool(present) and not any(map(text_dialect.is_numeric, present))


def _plain(rows: Rows, separator: str | None, width: int, kept: list[int]) -> Rows:
    """Returns the kept cells between unit separators, without quotes, and with NaN in the gaps."""
    lines: Iterable[str] = (
        rows.lines if separator else (" ".join(line.split()) for line in rows.lines)
    )
    lines = itertools.chain(lines, [""])  # A quote left open on the last row runs into this.
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)
    plain: list[str] = []
    try:
        for row in itertools.islice(reader, len(rows)):
            if reader.line_num != len(plain) + 1:
                raise rows.error(len(plain), _OPEN_QUOTE)
            if len(row) < width or any(map(str.strip, row[width:])):
                found = len(text_dialect.trimmed(row))
                raise rows.error(len(plain), f"expected {width} values, and found {found}")
            cells = [row[column].strip() for column in kept]
            plain.append("\x1f".join(map(MISSING.get, cells, cells)))
    except csv.Error as error:
        ran_on = reader.line_num > len(plain) + 1
        raise rows.error(len(plain), _OPEN_QUOTE if ran_on else str(error)) from None
    return Rows(plain, rows.line_numbers)
