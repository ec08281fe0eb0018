"""Rows of numbers in text, parsed in bulk, with the line number of whatever is wrong."""

import contextlib
import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats.limits import MAX_HEADER_BYTES, MAX_HEADER_LINES, MAX_LINE

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I | re.A)
_BLOCK = 50_000  # Rows parsed at a time, and so the most that are searched for a mistake.
_BLOCK_CHARACTERS = MAX_LINE  # Read at a time.


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def count(word: str, line: int) -> int:
    """Returns a header's count of something."""
    if not re.fullmatch("[0-9]{1,20}", word):
        raise SparseError(f"line {line}: {word[:40]!r} is not a count")
    return int(word)


def header_lines(file: BinaryIO) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and words of each line that has any, and reads no further than that."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), b""), 1):
        text = line.decode("utf-8-sig", "replace")
        if "\r" in text.strip() and "\0" not in text:
            raise SparseError(f"line {number} ends in a lone CR; a header needs LF or CRLF")
        _check_text(text, number, len(line.removesuffix(b"\n")))
        if number > MAX_HEADER_LINES or file.tell() > MAX_HEADER_BYTES:
            raise SparseError(
                f"line {number}: the header goes on; the limit is {MAX_HEADER_LINES:,} lines and "
                f"{MAX_HEADER_BYTES:,} bytes"
            )
        if words := text.split():
            yield number, words


def _check_text(text: str, first_line: int, last_length: int) -> None:
    """Refuses lines that hold a zero byte, or of which the last is too long."""
    if (zero := text.find("\0")) >= 0:
        line = first_line + text.count("\n", 0, zero)
        if text[zero : zero + 4].strip("\0"):
            raise SparseError(f"line {line} is not UTF-8 text: it is UTF-16, or binary data")
        raise SparseError(
            f"line {line} runs into zero bytes: the file was not written to its end, or is no text"
        )
    if last_length > MAX_LINE:
        line = first_line + text.count("\n", 0, -1)
        raise SparseError(f"line {line} is too long; the limit is {MAX_LINE:,} characters")


@dataclasses.dataclass(frozen=True)
class Rows:
    """Lines of text that are not blank, and their numbers in the file."""

    lines: list[str]
    line_numbers: np.ndarray

    @classmethod
    def of(cls, text: str, first_line: int = 1, blank: str | None = None) -> "Rows":
        """Splits text. A line of nothing but white space, or the characters `blank`, is none."""
        lines = text.split("\n")
        rows = cls(lines, np.arange(len(lines)) + first_line)
        return rows.where([bool(line.strip(blank).strip()) for line in lines])

    @classmethod
    def joined(
        cls, blocks: Iterable["Rows"], least: float = np.inf, size: float = np.inf
    ) -> "Rows":
        """Returns blocks as one. It stops once it has `least` rows or `size` characters."""
        lines, numbers = [], [np.empty(0, np.int64)]
        for rows in blocks:
            lines += rows.lines
            numbers.append(rows.line_numbers)
            size -= sum(map(len, rows.lines))
            if len(lines) >= least or size <= 0:
                break
        return cls(lines, np.concatenate(numbers))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(self.lines[part], self.line_numbers[part])

    def where(self, keep: Sequence[bool] | np.ndarray) -> "Rows":
        return Rows(
            list(itertools.compress(self.lines, keep)), self.line_numbers[np.array(keep, bool)]
        )

    def error(self, row: int, problem: str) -> SparseError:
        return SparseError(f"line {self.line_numbers[row]}: {problem}")

    def table(self, width: int, *, separator: str | None = None, exact: bool = True) -> np.ndarray:
        """Returns float64 [rows, width]. Unless `exact`, rows may have more, which is ignored."""
        blocks = (self[start : start + _BLOCK] for start in range(0, len(self), _BLOCK))
        tables = [_parsed(block, width, separator, exact) for block in blocks]
        return np.concatenate([np.empty((0, width)), *tables])


def _parsed(rows: Rows, width: int, separator: str | None, exact: bool) -> np.ndarray:
    """NumPy parses the rows. Only if it cannot are they searched for the first mistake."""
    columns = None if exact else range(width)
    with contextlib.suppress(ValueError):
        table = np.loadtxt(rows.lines, delimiter=separator, comments=None, usecols=columns, ndmin=2)
        if table.shape == (len(rows), width):
            return table
    for row, line in enumerate(rows.lines):
        cells = [cell.strip() for cell in line.split(separator)]
        for cell in cells[:width]:
            if not is_number(cell):
                hint = " (this format has no commas: write 1.5 2.5)" if "," in cell else ""
                raise rows.error(row, f"{cell[:40]!r} is not a number{hint}")
        if len(cells) < width or (exact and len(cells) > width):
            raise rows.error(row, f"expected {width} values, and found {len(cells)}")
    raise rows.error(0, "the rows from here on are not a table of numbers")


def read_rows(
    path: Path, start: int = 0, first_line: int = 1, blank: str | None = None
) -> Iterator[Rows]:
    """Yields the rows of a file from byte `start` on, in one block or more."""
    with path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig", "replace") as file:
        raw.seek(start)
        while True:
            text = file.read(_BLOCK_CHARACTERS) + file.readline(MAX_LINE + 1)
            last = text.removesuffix("\n").rpartition("\n")[2]  # No other can pass the limit.
            _check_text(text, first_line, len(last))
            yield Rows.of(text, first_line, blank)
            if len(text) < _BLOCK_CHARACTERS:
                return
            first_line += text.count("\n")


def counted(blocks: Iterable[Rows], expected: int, claim: str) -> Iterator[Rows]:
    """Passes blocks on, and refuses any other number of rows than the header's `claim` needs."""
    found = 0
    for rows, following in itertools.pairwise(itertools.chain(blocks, [None])):
        assert rows is not None
        if found + len(rows) > expected:
            raise rows.error(
                expected - found, f"the file goes on after the {claim} that its header counts"
            )
        found += len(rows)
        if following is None and found < expected:  # Before a cut row is blamed.
            raise SparseError(
                f"the file is cut short, or its header is wrong: {claim} need {expected:,} lines, "
                f"and {found:,} are there"
            )
        yield rows
