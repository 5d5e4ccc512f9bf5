"""Tables of numbers, as users save or type them."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.text import read_text

# Seconds beyond this overflow int64 nanoseconds, and are in truth milli-, micro- or nanoseconds.
MAX_STAMP_S = 9_000_000_000
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_STARTS_WITH_NUMBER = re.compile(rf'\s*"?{_NUMBER}"?(?:[\s,;|]|$)')
_DAMAGED_ROW = re.compile(r"(?!#)[^,;|]{0,20}?(?:[\s,;|]+[-+]?\d[\d.eE+-]*){4,}[\s,;|]*$")
_EMPTY_OR_COMMENT = re.compile(r'[\s,;|"]*(?:#|$)')


class Table:
    """Rows that start with a number, separated by blanks, commas, semicolons, tabs or bars.

    Comments, empty rows and whatever precedes the first row are left out. Where commas do not separate cells, they are
    decimal commas.
    """

    REPEATED = "Remove one of them, or save the times with more decimals"

    def __init__(self, path: Path, columns: int) -> None:
        """The first row is the first line that starts with a number and has `columns` cells or more."""
        self.path = path
        self._lines = lines = read_text(path).split("\n")
        numeric = [index for index, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)]
        wide = (index for index in numeric if len(_split(lines[index], _separator(lines[index]))) >= columns)
        self._first = next(wide, numeric[0] if numeric else len(lines))
        self.separator = _separator(lines[self._first]) if numeric else " "
        # A first row that is short, or whose first cell is damaged, must not pass for a title.
        while self._first and _DAMAGED_ROW.match(lines[self._first - 1]):
            self._first -= 1

    @property
    def has_prose(self) -> bool:
        """Whether anything but comments precedes the first row."""
        return not all(map(_EMPTY_OR_COMMENT.match, self._lines[: self._first]))

    def drop_cut_row(self) -> None:
        """In a table of full rows, a last one that lacks both cells and a line end may stop inside a number."""
        widths = [line.count(self.separator) for line in self._lines[self._first :][-2:]]
        if len(widths) == 2 and widths[1] < widths[0]:
            self._lines.pop()

    def heading(self) -> list[list[str]]:
        """The cells of the lines above the first row, comments among them."""
        lines = [line.lstrip("# ") for line in self._lines[: self._first]]
        separators = [self.separator if self.separator in line else _separator(line) for line in lines]
        return [[cell.strip() for cell in cells] for cells in map(_split, lines, separators)]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells, less the empty cells at its end."""
        for number, line in enumerate(self._lines[self._first :], self._first + 1):
            if not _EMPTY_OR_COMMENT.match(line):
                yield number, _split(line, self.separator)

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}.")

    def numbers(self, line: int, cells: list[str]) -> list[float]:
        try:
            return [float(cell.replace(",", ".")) for cell in cells]
        except ValueError as error:
            raise self.error(line, f"{error}. Correct or remove that line") from None

    def stamp_ns(self, line: int, cell: str) -> int:
        """Seconds as exact nanoseconds, which a float cannot hold."""
        with suppress(InvalidOperation):
            if abs(seconds := Decimal(cell.replace(",", "."))) < MAX_STAMP_S:
                return round(seconds.scaleb(9))
        raise self.error(line, f"`{cell[:40]}` is not a time in seconds. Correct or remove that line")


def _separator(line: str) -> str:
    """Of a row, what follows its first number; of any other line, the likeliest. A blank stands for any run of them."""
    after_number = re.match(rf'\s*"?(?:-?\d+,\d+(?="?[\s;|"])|{_NUMBER})"?( *[,;|\t]|)', line)
    if after_number:
        return after_number[1][-1:] or " "
    return next((separator for separator in ";|\t," if separator in line), " ")


def _split(line: str, separator: str) -> list[str]:
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(None if separator == " " else separator)
    while cells and not cells[-1].strip():
        cells.pop()
    return cells
