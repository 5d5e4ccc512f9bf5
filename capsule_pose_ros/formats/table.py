"""Tables of numbers, as users save or type them."""

import csv
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.text import read_text

# Stamps are int64 nanoseconds, which end in the year 2262.
MAX_STAMP_NS = 9 * 10**18
# A time of this size can only be nanoseconds since 1970. Smaller ones that are too large for seconds fit several units.
EPOCH_NS = 10**17
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_STARTS_WITH_NUMBER = re.compile(rf'\s*"?{_NUMBER}"?(?:[\s,;|]|$)')
_IS_NUMBER = re.compile(rf"(?i)\s*(?:{_NUMBER}|nan)\s*$")
# What a spreadsheet leaves in place of a value, in any language, if a row's other cells follow it.
_FAILED_CELL = r'#(?:[^\s,;|a-z]+[!?]|N/?[A-Z]|##+)"?[\s,;|]+"?(?:[-+.]?\d|#[A-Z]|[^\s#]*\w\.\w+"?\s*$)'
_EMPTY_OR_COMMENT = re.compile(rf'[\s,;|"]*(?:(?!{_FAILED_CELL})#|$)')
_DAMAGED_ROW = re.compile(rf'"?{_FAILED_CELL}|(?!#)[^,;|]{{0,20}}?(?:[\s,;|]+[-+]?\d[\d.eE+-]*){{4,}}[\s,;|]*$')


class Table:
    """Rows of cells, separated by blanks, commas, semicolons, tabs or bars.

    Comments, empty rows and whatever precedes the first row are left out. Where commas do not separate cells, they are
    decimal commas.
    """

    REPEATED = "Remove one of them, or save the times with more decimals"

    def __init__(self, path: Path, columns: int, below: re.Pattern[str] | None = None, named: bool = False) -> None:
        """The first row is the first line that starts with a number and has `columns` cells or more.

        It comes after the line that `below` matches, if there is one. A `named` row may start with text, and is
        told by having `columns` numbers.
        """
        self.path = path
        self._lines = lines = read_text(path).split("\n")
        start = next((index + 1 for index, line in enumerate(lines) if below.match(line)), 0) if below else 0

        def first(is_row: Callable[[str], object], default: int) -> int:
            return next((index for index in range(start, len(lines)) if is_row(lines[index])), default)

        def is_full(line: str) -> bool:
            if _EMPTY_OR_COMMENT.match(line) or not (named or _STARTS_WITH_NUMBER.match(line)):
                return False
            cells = _split(line, _separator(line))
            return sum(not named or bool(_IS_NUMBER.match(cell.replace(",", "."))) for cell in cells) >= columns

        self._first = first(is_full, first(_STARTS_WITH_NUMBER.match, len(lines)))
        self.separator = _separator(lines[self._first]) if self._first < len(lines) else " "
        # A first row that is short, or whose first cell is damaged, must not pass for a title.
        while self._first > start and _DAMAGED_ROW.match(lines[self._first - 1]):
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
        return list(map(self._text_cells, self._lines[: self._first]))

    def later_comments(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of each comment below the first row, but for rows that were commented out."""
        for number, line in enumerate(self._lines[self._first :], self._first + 1):
            if "#" in line and _EMPTY_OR_COMMENT.match(line) and not _STARTS_WITH_NUMBER.match(line.lstrip("# ")):
                yield number, self._text_cells(line)

    def _text_cells(self, line: str) -> list[str]:
        line = line.lstrip("#%/ ")
        return [cell.strip() for cell in _split(line, self.separator if self.separator in line else _separator(line))]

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
        if abs(stamp_ns := self.clipped_stamp_ns(line, cell, 10**9)) == MAX_STAMP_NS:
            raise self.error(line, f"`{cell[:40]}` is not a time in seconds. Correct or remove that line")
        return stamp_ns

    def clipped_stamp_ns(self, line: int, cell: str, unit_ns: int | None = None) -> int:
        """By default in seconds, or nanoseconds since 1970. No time, or one out of range, gives `MAX_STAMP_NS`."""
        try:
            if (value := Decimal(cell.strip().replace(",", ".") or "nan")).is_nan():
                return MAX_STAMP_NS
            value *= unit_ns or (1 if value >= EPOCH_NS else 10**9)
            return round(value) if abs(value) < MAX_STAMP_NS else MAX_STAMP_NS
        except ArithmeticError:
            raise self.error(line, f"`{cell[:40]}` is not a time. Correct or remove that line") from None


def _separator(line: str) -> str:
    """Of a row, what follows its first number; of any other line, the likeliest. A blank stands for any run of them."""
    after_number = re.match(rf'\s*"?(?:-?\d+,\d+(?="?[\s;|"])|{_NUMBER})(?![^\s,;|"])"?( *[,;|\t]|)', line)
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
