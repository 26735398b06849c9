"""Gives each column of a table one type, without changing what any cell says."""

import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from dpaudit.errors import UsageError
from dpaudit.files.cells import (
    CODE,
    DATE,
    MAY_BE_VALUE,
    MISSING,
    NUMBER,
    TRUTH,
    dates_by_format,
    is_number,
    number_of,
)
from dpaudit.files.columns import ABSENT, Cells, Coded, Columns, expanded, objects
from dpaudit.files.source import SourceFile


def typed(name: str, cells: Cells, table: Columns, source: SourceFile) -> np.ndarray:
    if not isinstance(cells, Coded):
        return np.require(cells, requirements="W")  # pandas lends its arrays read-only
    if table.separator is None:
        return _from_objects(expanded(cells).tolist())
    return TextColumn(cells, repr(name), table, source).typed()


def _from_objects(values: list[Any]) -> np.ndarray:
    values = [np.nan if value is None or value is ABSENT else value for value in values]
    is_exact = (type(v) is float or (type(v) is int and abs(v) <= 2**53) for v in values)
    return np.array(values, dtype=float) if all(is_exact) else objects(map(_composed, values))


def _composed(cell: Any) -> Any:
    """Names that differ only in how accents and spaces were encoded must identify one person."""
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ") if type(cell) is str else cell


class TextColumn:
    """The distinct cells of a column of delimited text."""

    def __init__(self, cells: Coded, label: str, table: Columns, source: SourceFile) -> None:
        self.coded, self.label, self.source = cells, label, source
        self.lines: Any = table.lines
        self.file_marks = set(table.marks)
        self.cells: list[str] = list(map(str.strip, cells.values.tolist()))
        self.values = list(filter(MAY_BE_VALUE.fullmatch, self.cells))
        self.missing = [cell for cell in self.values if cell.lower() in MISSING]
        self.present = len(self.cells) - len(self.missing)
        self.numbers = list(filter(is_number, self.values))
        self.has_codes = any(map(CODE.fullmatch, self.numbers))

    @cached_property
    def words(self) -> set[str]:
        return set(self.cells).difference(self.numbers, self.missing)

    def typed(self) -> np.ndarray:
        self.check_unmixed()
        if len(self.numbers) == self.present and not self.has_codes:
            values = self._numbers(self.decimal_mark())
        elif sum(cell.lower() in TRUTH for cell in self.values) == self.present:
            truths = [TRUTH.get(cell.lower(), np.nan) for cell in self.cells]
            values = np.array(truths, dtype=object if self.missing else bool)
        elif days := self._dates():
            values = objects(days.get(cell, np.nan) for cell in self.cells)
        else:  # among words, NA may be Namibia
            values = objects(map(_composed, (cell or np.nan for cell in self.cells)))
        return values[self.coded.codes]

    def error(self, cells: Iterable[str], cause: str) -> UsageError:
        """At the first row that holds one of these cells."""
        wanted = set(cells)
        row = int(np.array([cell in wanted for cell in self.cells])[self.coded.codes].argmax())
        shown = self.source.show(self.cells[self.coded.codes[row]])
        return self.source.error(f"column {self.label} has {shown}, which {cause}", self.lines[row])

    def check_unmixed(self, remedy: str = "save the table as Parquet or JSON Lines") -> None:
        if self.present <= 2 * len(self.numbers) < 2 * self.present and not self.has_codes:
            raise self.error(
                self.words,
                "is text among numbers. Correct it or write NA. If the column is meant to hold "
                f"text, {remedy}.",
            )

    def decimal_mark(self) -> str:
        unlike = {mark: [c for c in self.numbers if not NUMBER[mark].fullmatch(c)] for mark in ".,"}
        if all(unlike.values()):
            raise self.error(
                max(unlike.values(), key=lambda cells: self.numbers.index(cells[0])),
                "has another decimal mark than others in its column. Use one mark.",
            )
        for marks in ({mark for mark in unlike if not unlike[mark]}, self.file_marks):
            if len(marks) == 1:
                return min(marks)
        may_be_comma = "," in self.file_marks
        if ambiguous := [c for c in self.numbers if "," in c or ("." in c and may_be_comma)]:
            raise self.error(
                ambiguous,
                "is ambiguous: its mark may set off decimals or thousands. Save the file "
                "with commas between columns, decimal points and no thousands separators.",
            )
        return "."

    def _numbers(self, mark: str) -> np.ndarray:
        values = [np.nan if c.lower() in MISSING else number_of(c, mark) for c in self.cells]
        whole = [v for c, v in zip(self.cells, values, strict=True) if type(v) is int or c == "-0"]
        long = [value for value in whole if abs(value) >= 2**53]
        if len(whole) == len(values) and all(-(2**63) <= value < 2**63 for value in long):
            return np.array(values, dtype=np.int64)
        if long and len(whole) == self.present:  # identifiers, whose digits all count
            return objects(str(Decimal(v)) if type(v) is int else v for v in values)
        for cell, value in zip(self.cells, values, strict=True) if long else ():
            near = float(Decimal(value))
            if type(value) is int and value not in (near, Decimal(str(near))):
                raise self.error([cell], "has more digits than a float holds. Round it.")
        return np.array(values, dtype=float)

    def _dates(self) -> dict[str, str]:
        """Each cell's ISO spelling, if one format reads them all as dates."""
        days = list(filter(DATE.fullmatch, self.values))
        if len(days) < self.present:
            return {}
        whole = [each for each in dates_by_format(days).values() if len(each) == len(set(days))]
        if ambiguous := [c for c in days if any(each[c] != whole[0][c] for each in whole)]:
            raise self.error(
                ambiguous, "is ambiguous: the day or the month may come first. Use YYYY-MM-DD."
            )
        return whole[0] if whole else {}
