"""Tells decimal commas from thousands separators, over all the blocks of a text file."""

import re

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats.rows import Rows

_DECIMAL_COMMA = re.compile(r",(?!\d{3}(?!\d))|\d{4},|(?<!\d)0,")  # No thousands are written so.


class Decimals:
    """Parses one file's blocks in order. `finish` refuses the file if its commas stay unclear."""

    def __init__(self) -> None:
        self._first: dict[str, int] = {}  # The first line with each mark.
        self._started = self._certain = False

    def attempt(self, rows: Rows, separator: str | None, width: int) -> np.ndarray | None:
        """Returns the table of rows that are all plain numbers. Others leave no trace."""
        before = dict(self._first), self._certain
        try:
            return self.table(rows, separator, width)
        except SparseError:
            self._first, self._certain = before
            return None

    def table(self, rows: Rows, separator: str | None, width: int) -> np.ndarray:
        text = "\n".join(rows.lines)
        marks = [mark for mark in ",." if mark != separator and mark in text]
        for mark in marks:
            self._first.setdefault(mark, rows.line_numbers[text.count("\n", 0, text.index(mark))])
        if len(self._first) == 2:
            raise SparseError(
                f"line {self._first[',']}: a number has a comma, and line {self._first['.']} has "
                "one with a point: use one decimal mark and one separator throughout, and no "
                "thousands separators"
            )
        if "," in marks:
            every_axis = not self._started and rows.lines[0].count(",") >= 3
            self._certain = self._certain or every_axis or bool(_DECIMAL_COMMA.search(text))
            rows = Rows(text.replace(",", ".").split("\n"), rows.line_numbers)
        table = rows.table(width, separator=separator)
        self._started = self._started or bool(rows)
        return table

    def finish(self) -> None:
        if "," in self._first and not self._certain:
            raise SparseError(
                f"line {self._first[',']}: its commas may mark decimals or thousands: write 1.234 "
                "or 1234 for 1,234"
            )
