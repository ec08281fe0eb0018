"""Puts labels into the rows of a file, as text or as bytes, and leaves the rest as it is."""

import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np

from jaxsparse.errors import SparseError
from jaxsparse.formats.blocks import read_records
from jaxsparse.formats.rows import Rows

BYTE_ORDER_MARK = "\ufeff"
_QUOTED = r'"(?:[^"]|"")*+"'


@dataclasses.dataclass(frozen=True)
class Slot:
    """Values that take the place of cell `column` in lines, or that make a new cell there."""

    separator: str | None
    column: int
    new: bool
    values: np.ndarray
    decimal_mark: str = "."

    @property
    def span(self) -> tuple[int, int]:
        """The start and the end of the cells that are replaced."""
        return self.column, self.column + (not self.new)

    def pattern(self) -> re.Pattern[str]:
        """Matches a line from its start. Group 1 is the text that the value replaces."""
        if self.separator is None:
            start, between, cell = r"\s*+", r"\s++", rf'(?:{_QUOTED}|(?=[^"\s]))\S*+'
        else:
            between = re.escape(self.separator)
            start, cell = "", rf' *+(?:{_QUOTED}|(?!"))[^{between}\r\n]*+'
        start = f"{BYTE_ORDER_MARK}?+{start}"
        if self.new:
            return re.compile(f"{start}(?:{cell}{between}){{{self.column - 1}}}{cell}()")
        return re.compile(f"{start}(?:{cell}{between}){{{self.column}}} *+({cell})")

    def texts(self, span: slice) -> Sequence[object]:
        if self.values.dtype.kind != "f":
            return self.values[span].tolist()
        texts = [str(value).replace(".", self.decimal_mark) for value in self.values[span]]
        return [f'"{text}"' for text in texts] if self.decimal_mark == self.separator else texts


@dataclasses.dataclass(frozen=True)
class Edit:
    """Values that take the place of the bytes `old` in records, which are none for a new field."""

    old: slice
    values: np.ndarray
    dtype: np.dtype


def check_count(labels: np.ndarray, points: int) -> None:
    if len(labels) != points:
        raise SparseError(f"it has {points:,} points, and there are {len(labels):,} labels")


def ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def head(file: BinaryIO, lines: int) -> list[str]:
    """Returns the lines of a PLY or PCD header, such that `encode` gives their bytes back."""
    file.seek(0)
    return [file.readline().decode("utf-8", "surrogateescape") for _ in range(lines)]


def encode(lines: Iterable[str]) -> bytes:
    return "".join(lines).encode("utf-8", "surrogateescape")


def edited(rows: np.ndarray, edits: Sequence[Edit]) -> np.ndarray:
    """Returns rows of bytes with new values in them. New fields at one place keep their order."""
    parts, at = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.old.start, edit.old.stop)):
        new = edit.values.astype(edit.dtype)[:, None].view(np.uint8)
        parts += [rows[:, at : edit.old.start], new]
        at = edit.old.stop
    return np.hstack([*parts, rows[:, at:]])


def splice_records(source: BinaryIO, target: BinaryIO, size: int, edits: Sequence[Edit]) -> None:
    """Copies a record of `size` bytes for each point."""
    done = 0
    for rows in read_records(source, np.dtype((np.uint8, (size,))), len(edits[0].values)):
        span, done = slice(done, done + len(rows)), done + len(rows)
        part = [dataclasses.replace(edit, values=edit.values[span]) for edit in edits]
        target.write(edited(rows, part).tobytes())


def splice_lines(
    source: BinaryIO, target: BinaryIO, at: int, points: Iterable[Rows], slots: Sequence[Slot]
) -> None:
    """Copies the rest of a text file, which starts with line `at`, and fills the lines `points`."""
    labels, done = slots[0].values, 0
    with as_text(source) as file:
        for rows in points:
            span, done = slice(done, done + len(rows)), done + len(rows)
            if rows and done <= len(labels):
                lines = list(itertools.islice(file, rows.line_numbers[-1] + 1 - at))
                fill(lines, at, rows.line_numbers.tolist(), slots, span)
                target.write(encode(lines))
                at += len(lines)
        check_count(labels, done)
        while lines := file.readlines(2**20):
            target.write(encode(lines))


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    """Returns a file's lines, with any ending, such that `encode` gives their bytes back."""
    return io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")


def fill(lines: list[str], at: int, numbers: list[int], slots: Sequence[Slot], span: slice) -> None:
    """Puts a span of each slot's values into the lines of these numbers. The first is line `at`."""
    for slot in sorted(slots, key=lambda slot: slot.span)[::-1]:  # A new cell moves later ones.
        match, lead = slot.pattern().match, (slot.separator or " ") if slot.new else ""
        for number, value in zip(numbers, slot.texts(span), strict=True):
            line = lines[number - at]
            if not (found := match(line)):
                raise SparseError(f"line {number}: a value is missing, or a quote does not close")
            begin, end = found.span(1)
            lines[number - at] = f"{line[:begin]}{lead}{value}{line[end:]}"
