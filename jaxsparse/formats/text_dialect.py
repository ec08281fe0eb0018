"""Finds the header, the separator and the first point at the top of a text file."""

import csv
import dataclasses
import itertools
import re

from jaxsparse.errors import SparseError
from jaxsparse.formats.columns import AXES, standard_names
from jaxsparse.formats.limits import MAX_COLUMNS, MAX_TITLE, MAX_TITLE_LINES
from jaxsparse.formats.rows import Rows, is_number

MISSING = dict.fromkeys(("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"), "nan")
_SEPARATORS = (";", "|", "\t", ",", None)  # None stands for any run of blanks.
_COMMENT = re.compile(r"\s*(//|%|#(?!N/A|[A-Z/0]+[!?]))")  # #N/A and #NUM! are spreadsheet cells.
_UNITS = re.compile(r"\W*($|([mck]?m|ft|feet|met(er|re)s?)\b)", re.I)  # Or a rule of dashes.
_GROUPED = re.compile(r"[-+]?\d{1,3}([,.'\s]\d{3})+([.,]\d+)?")
_NEAR = 100  # Rows.
_RASTER = re.compile(r"\s*n(cols|rows)\s+\d+\s*", re.I)
_HEADER_WORDS = {*AXES, "id", "lat", "lon", "latitude", "longitude"}


@dataclasses.dataclass(frozen=True)
class Dialect:
    start: int  # The row of the first point.
    separator: str | None
    names: list[str] | None
    header: tuple[int, str | None] | None = None  # Its row and separator.


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def is_count(line: str) -> bool:
    return line.strip(" \t;,|").isdecimal() and not line.lstrip().startswith((";", ",", "|"))


def is_numeric(cell: str) -> bool:
    """Whether a cell is meant as a number, whatever marks its decimals and thousands."""
    plain = not cell.endswith(",") and is_number(cell.replace(",", "."))
    return plain or _GROUPED.fullmatch(cell) is not None


def cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        line = " ".join(line.split())
    try:
        found = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True), [])
    except csv.Error:  # A cell of over 128 KiB.
        found = [line]
    return [cell.strip() for cell in found]


def trimmed(row: list[str]) -> list[str]:
    """Returns a row without the empty cells that trailing separators make."""
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]


def find(rows: Rows) -> Dialect:
    header: list[str] | None = None
    header_separator, header_row, size = None, 0, 0
    for row, line in enumerate(rows.lines[:MAX_TITLE_LINES]):
        if size > MAX_TITLE:
            break
        size += len(line)
        if len(re.findall(r"[^\s,;|]+", line)) > 2 * MAX_COLUMNS:  # Even with decimal commas.
            raise rows.error(row, f"it has too many values; the limit is {MAX_COLUMNS:,}")
        if _RASTER.fullmatch(line):
            raise rows.error(row, "this is an Esri raster, not a list of points")
        if named := _header(line):
            (header, header_separator), header_row = named, row
        elif is_comment(line) or is_count(line):
            continue
        elif header and not _UNITS.fullmatch(line) and not _is_units(line):
            if header_separator is None and any(re.search("[,;]", name) for name in header):
                raise rows.error(header_row, "the header mixes separators")
            fits = len(cells(line, header_separator)) == len(header)
            separator = header_separator if fits else _separator(line, rows[row + 1 :])
            return Dialect(row, separator, header, (header_row, header_separator))
        elif not header and _is_point(cells(line, separator := _separator(line, rows[row + 1 :]))):
            start = _first_like(rows, row, separator)
            _refuse_other_header(rows[:start], separator, len(trimmed(cells(line, separator))))
            return Dialect(start, separator, None)
    if size > MAX_TITLE:
        raise SparseError(
            f"no point is in its first {MAX_TITLE:,} characters, the limit for a title and header"
        )
    if len(rows) <= MAX_TITLE_LINES and (header or (rows and is_count(rows.lines[-1]))):
        place = (header_row, header_separator) if header else None
        return Dialect(len(rows), header_separator, header or list(AXES), place)
    raise SparseError(
        f"no row of x, y and z is among its first {min(len(rows), MAX_TITLE_LINES):,} lines of "
        "text; values must be separated by blanks, commas, semicolons or bars"
    )


def _header(line: str) -> tuple[list[str], str | None] | None:
    """Returns the names and separator of a line that names all three axes."""
    line = re.sub(r" (?=[(\[])", "", line.lstrip("#/% "))  # A unit stays with its name.
    line = re.sub(r"^(columns|fields):? ", "", line, flags=re.I)
    for separator in _SEPARATORS:
        names = trimmed(cells(line, separator))
        aligned = separator == "\t" and "" in names[1:]
        if not aligned and set(AXES) <= set(standard_names(names)):
            return names, separator
    return None


def _is_units(line: str) -> bool:
    words = re.split(r"[\s;,|]+", line.strip())
    return not any(map(is_numeric, words)) and sum(bool(_UNITS.match(w)) for w in words if w) >= 3


def _separator(line: str, below: Rows) -> str | None:
    """Returns the first separator that leaves three numbers, or else the one that leaves most."""
    blanks_first = (";", "|", "\t", None, ",")  # Between blanks, a comma is a decimal mark.
    # A row with as many tabs and more values shows that this one has empty cells.
    tabs, values = line.count("\t"), len(line.split())
    if values <= tabs and any(
        other.count("\t") == tabs and len(other.split()) == tabs + 1
        for other in below.lines[:_NEAR]
    ):
        return "\t"
    best = max(blanks_first, key=lambda s: min(sum(map(is_numeric, cells(line, s))), 3))
    row = trimmed(cells(line, best))
    # Tabs in runs, or among spaces, only line the columns up.
    aligned = any(not cell or (" " in cell and not is_numeric(cell)) for cell in row)
    return None if best == "\t" and aligned else best


def _is_point(row: list[str]) -> bool:
    """Tells a point, even a damaged one, from a title."""
    numbers = [is_numeric(cell) for cell in row if cell]
    if len(numbers) < 2:
        return False
    mostly = sum(numbers) >= 2 and 2 * sum(numbers) > len(numbers)
    return mostly or all(numbers[:3]) or (numbers[0] and not row[0].isdecimal())


def _first_like(rows: Rows, point: int, separator: str | None) -> int:
    """Returns the first of the points above this one, which had too few numbers to pass for any."""
    numeric = list(map(is_numeric, cells(rows.lines[point], separator)))
    for row in reversed(range(point)):
        if is_comment(line := rows.lines[row]):
            continue
        if is_count(line) or len(own := cells(line, separator)) != len(numeric):
            break
        shared = sum(map(is_numeric, itertools.compress(own, numeric)))
        if shared < 3 and not all(cell in MISSING or is_numeric(cell) for cell in own):
            break
        point = row
    return point


def _refuse_other_header(above: Rows, separator: str | None, width: int) -> None:
    """A header that lacks an axis is no title: the first three columns may not be x, y and z."""
    if not above:
        return
    line = above.lines[-1]
    names = standard_names(trimmed(cells(line.lstrip("#/% "), separator)))
    known = len(_HEADER_WORDS.intersection(name.rpartition("_")[2] for name in names))
    separated = separator is not None and not is_comment(line)
    if known >= 2 or (len(names) == width and (known or separated)):
        raise above.error(
            -1, f"a header must name the columns x, y and z, and this has {line.strip()[:80]!r}"
        )
