"""What every format is read into: columns whose cells are still as the file has them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Missing:
    """A cell without a value, with its spelling, through which a mechanism may leak."""

    spelling: str


ABSENT = Missing("<absent>")  # for a key that a record lacks, as opposed to a null value


@dataclass(frozen=True, eq=False)
class Coded:
    """Row i holds `values[codes[i]]`, so that a value which recurs is looked at once."""

    codes: np.ndarray
    values: np.ndarray  # of objects

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Self:
        values = objects(cells)
        kinds = set(map(type, values.tolist())) - {str, type(None), Missing}
        if not (kinds <= {bool} or kinds <= {int}):
            return cls(np.arange(len(values)), values)  # equality would merge 1, 1.0 and True
        return cls.by_equality(values.tolist())

    @classmethod
    def by_equality(cls, cells: Iterable[Any]) -> Self:
        """Not pandas.factorize, which takes texts for equal if they are so up to a NUL."""
        position: dict[Any, int] = {}
        codes = [position.setdefault(cell, len(position)) for cell in cells]
        return cls(np.array(codes, int), objects(position))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows of each value."""
        parts = np.array_split(self.codes, len(self) // max(2**16, len(self.values)) + 1)
        return np.sum([np.bincount(part, minlength=len(self.values)) for part in parts], axis=0)

    def compact(self) -> Self:
        """Without the values that no row holds."""
        if len(self.values) > len(self):
            used, codes = np.unique(self.codes, return_inverse=True)
            return replace(self, codes=codes, values=self.values[used])
        if (held := self.counts > 0).all():
            return self
        return replace(self, codes=(held.cumsum() - 1)[self.codes], values=self.values[held])


Cells: TypeAlias = np.ndarray | Coded  # an array holds numbers or truth values


@dataclass(frozen=True, eq=False)
class Columns:
    names: list[str]  # empty where a column has none
    cells: list[Cells]
    lines: Sequence[int] | np.ndarray | None = None  # on which each row starts, in a text file
    separator: str | None = None  # of delimited text, whose coded cells have no types yet
    nan: str = "nan"  # how such text spells the NaN in an array
    marks: Collection[str] = ()  # the decimal marks that such text makes plausible
    empty_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # separators alone
    header_in_doubt: int | None = None  # its line, if it may as well be a row of data
    key_orders: Coded | None = None  # of records: each one's keys, which the names come from

    def without_empty_rows(self) -> Self:
        if not len(self.empty_rows):
            return self
        kept = np.delete(np.arange(len(self.cells[0])), self.empty_rows)
        return replace(
            self,
            cells=[rows_of(cells, kept) for cells in self.cells],
            lines=np.asarray(self.lines)[kept],
            empty_rows=self.empty_rows[:0],
        )


def rows_of(cells: Cells, rows: Any) -> Cells:
    return cells[rows].compact() if isinstance(cells, Coded) else cells[rows]


def expanded(cells: Cells) -> np.ndarray:
    return cells.values[cells.codes] if isinstance(cells, Coded) else cells


def objects(cells: Iterable[Any]) -> np.ndarray:
    """An array with one axis, even of lists."""
    return np.fromiter(cells, dtype=object)


def cells_of(values: list[Any]) -> Cells:
    """An array if all values have one type that it holds exactly."""
    kinds = set(map(type, values))
    if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return np.array(values, dtype=np.int64)
    plain = (bool, float, np.bool_, np.integer, np.floating)
    return (
        np.array(values) if len(kinds) == 1 and issubclass(kinds.pop(), plain) else Coded.of(values)
    )


def of_records(records: list[Any], lines: Sequence[int] | None = None) -> Columns:
    """Dictionaries give a column for each key. Anything else is one column."""
    if not (all(type(record) is dict for record in records) and any(records)):
        return Columns([""], [cells_of(records)], lines)
    orders = Coded.by_equality(map(tuple, records))
    keys = dict.fromkeys(key for order in orders.values for key in order)
    cells = [cells_of([record.get(key, ABSENT) for record in records]) for key in keys]
    return Columns(list(map(str, keys)), cells, lines, key_orders=orders)


def from_decimal(cell: object) -> object:
    if isinstance(cell, Decimal):  # databases export long integers as decimals
        return int(cell) if cell.as_tuple().exponent == 0 else float(cell)
    return cell
