"""Reads a column of both recordings by one function of the cell.

A function of the output can add no leak. But one program may write as 1.0 or NA what another writes
as 1 or as nothing. So a difference of spelling is output where both sides have it; is merged, with
a note, where each side has a convention of its own; and is refused where it may be either.
"""

import datetime
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError
from dpaudit.files.cells import CODE, DATE, MAY_BE_VALUE, dates_by_format, shortest_iso, value_of
from dpaudit.files.column_types import TextColumn
from dpaudit.files.columns import ABSENT, Cells, Coded, Columns, Missing, cells_of, objects
from dpaudit.files.comparison import precision, styles
from dpaudit.files.comparison.nested import as_json_types, leaves, map_leaves
from dpaudit.files.comparison.styles import FEW_ROWS, common_kinds, tally
from dpaudit.files.recordings import Recording

MERGED = (
    "That is taken for a matter of how they were saved. If the mechanism made the difference, "
    "add --as-written."
)
_NAN, _NONE = Missing("nan"), Missing("None")
_NANS, _NULLS = {"nan", "-nan"}, {"none", "null"}


class _Side:
    """Words stay in `values` as they are. All other cells are `items`, which are reinterpreted."""

    def __init__(self, comparison: "Comparison", recording: Recording, cells: Cells) -> None:
        columns, source, label = recording.columns, recording.source, comparison.label
        self.coded = cells if isinstance(cells, Coded) else _coded(cells, Missing(columns.nan))
        self.values = self.coded.values.copy()
        may_be_value = (MAY_BE_VALUE if comparison.as_text else DATE).fullmatch
        chosen = [type(v) is not str or bool(may_be_value(v)) for v in self.values.tolist()]
        self.at = np.flatnonzero(chosen)
        self.written: list[Any] = self.values[self.at].tolist()
        self.counts: list[int] = self.coded.counts[self.at].tolist()
        keeps_containers = comparison.same_format  # otherwise their kind is the format's choice
        self.items = list(self.written if keeps_containers else map(as_json_types, self.written))
        self.apply(_plain)
        self.has_words = not all(chosen)
        is_text = columns.separator is not None and isinstance(cells, Coded)
        self.text = TextColumn(self.coded, label, columns, source) if is_text else None

    def apply(self, function: Callable[[Any], Any]) -> None:
        """To every item, and every part of a nested one."""
        self.items = [map_leaves(item, function) for item in self.items]

    def read_strings(self, function: Callable[[str], Any]) -> None:
        self.items = [function(item) if type(item) is str else item for item in self.items]

    def tally(self, kind_of: Callable[[Any], Any]) -> Counter[Any]:
        """How many parts of items are of each kind but None."""
        items = zip(self.items, self.counts, strict=True)
        return tally(((part, count) for item, count in items for part in leaves(item)), kind_of)

    def finished(self) -> Coded:
        self.values[self.at] = objects(self.items)
        return Coded(self.coded.codes, self.values)


def _as_array(cells: Cells, columns: Columns) -> tuple[np.ndarray, Missing | None] | None:
    """If an array holds the cells: that, and the missing value which its NaNs stand for."""
    if not isinstance(cells, Coded):
        has_nan = cells.dtype.kind == "f" and np.isnan(cells).any()
        return cells, Missing(columns.nan) if has_nan else None
    if type(cells.values[0]) is str or set(map(type, cells.values)) != {float, type(None)}:
        return None
    floats = cells.values.astype(float)
    return (floats[cells.codes], _NONE) if not any(cells.values[np.isnan(floats)]) else None


def _packed(sides: tuple[Coded, Coded], *, typed: bool) -> tuple[Cells, Cells]:
    """Arrays, which are counted faster, if they hold both sides. Floats stand for integers,
    unless the outputs are `typed`.
    """
    kinds = {kind for side in sides for kind in set(map(type, side.values.tolist()))}
    if not (kinds <= {int, float} or kinds == {bool}):
        return sides
    values = [value for side in sides for value in side.values.tolist()]
    if len(kinds) > 1 and not typed and all(type(v) is float or abs(v) <= 2**53 for v in values):
        values = list(map(float, values))
    if isinstance(array := cells_of(values), Coded):
        return sides
    split = len(sides[0].values)
    return array[:split][sides[0].codes], array[split:][sides[1].codes]


def _coded(cells: np.ndarray, nan: Missing) -> Coded:
    codes, bits = pd.factorize(cells.view(f"u{cells.itemsize}"))  # which keeps −0.0 from 0.0
    return Coded(codes, objects(nan if v != v else v for v in bits.view(cells.dtype).tolist()))


def _plain(part: Any) -> Any:
    if part is None:
        return _NONE
    if part is pd.NA or part is pd.NaT:
        return Missing(str(part))
    if isinstance(part, np.datetime64 | datetime.date):
        return shortest_iso(str(part)) or str(part)
    part = part.item() if isinstance(part, np.generic) else part
    return _NAN if type(part) is float and math.isnan(part) else part


@dataclass(frozen=True)
class Comparison:
    """Brings one column of both recordings to common types, or refuses to compare it."""

    recordings: tuple[Recording, Recording]
    label: str
    same_format: bool
    as_written: bool  # the mechanism made every difference
    notes: list[str]

    @property
    def as_text(self) -> bool:
        """Whether a string is read as in delimited text, whatever the format that it came from."""
        return any(each.columns.separator for each in self.recordings)

    def unified(self, first: Cells, second: Cells) -> tuple[Cells, Cells]:
        ours, theirs = map(_as_array, (first, second), (r.columns for r in self.recordings))
        if ours and theirs and len({ours[1], theirs[1]} - {None}) <= 1:
            return self._unify_arrays(ours[0], theirs[0])
        sides = list(map(partial(_Side, self), self.recordings, (first, second)))
        if self.as_text:
            self._read_text(sides)
        self._read_dates(sides)
        self._check_spellings(sides)
        self._unify_missing(sides)
        typed = self._unify_numbers(sides)
        coded = sides[0].finished(), sides[1].finished()
        exact = self.same_format and not self.as_text
        if not self.as_written and (difference := styles.difference(coded, exact=exact)):
            raise self._refusal(difference)
        return _packed(coded, typed=typed)

    def check_precision(self, first: Cells, second: Cells, ideal: bool) -> None:
        """`ideal` exempts low bits."""
        if self.as_text and precision.may_be_thousands(first, second):
            raise self._refusal("seems to have points between thousands in only one file")
        if unequal := precision.unequal_precision(first, second):
            if not (ideal and all(map(precision.is_fine_grained, (first, second)))):
                raise self._refusal(f"has {unequal}")
            self._note(f"has {unequal}, too fine to matter to its values.")

    def _refusal(self, difference: str) -> UsageError:
        first, second = (each.name for each in self.recordings)
        return UsageError(
            f"{first} and {second}: column {self.label} {difference}, and that alone would tell "
            "the files apart. Save both in the same way. If they were, the mechanism made the "
            "difference: add --as-written."
        )

    def _note(self, remark: str) -> None:
        self.notes.append(f"Column {self.label} {remark}")

    def _note_types(self, first: str, second: str) -> None:
        self._note(
            f"is stored as {first} and {second}. Values are compared, not their types, at the "
            "precision of the narrower."
        )

    def _unify_arrays(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if first.dtype != second.dtype:
            self._note_types(first.dtype.name, second.dtype.name)
            common = np.result_type(first, second)
            floats = [cells.dtype for cells in (first, second) if cells.dtype.kind == "f"]
            common = min(floats, key=lambda dtype: dtype.itemsize, default=common)
            with np.errstate(over="ignore"):
                first, second = first.astype(common, copy=False), second.astype(common, copy=False)
            if len(floats) == 1:  # no integer is −0.0
                return first + 0.0, second + 0.0
        if first.dtype.kind == "f" and not (self.same_format or self.as_written):
            signed = [np.signbit(cells[cells == 0]).any() for cells in (first, second)]
            if signed[0] != signed[1]:
                self._note(f"has different signs of zero in the two files. {MERGED}")
                return first + 0.0, second + 0.0
        return first, second

    def _read_text(self, sides: list[_Side]) -> None:
        rows = [side.tally(lambda c: type(c) is str and bool(CODE.fullmatch(c))) for side in sides]
        codes = all(20 * n[True] > len(side.coded) for n, side in zip(rows, sides, strict=True))
        texts = [side.text for side in sides if side.text]
        names = {name for each in self.recordings for name in each.columns.names}
        for side in sides:
            mark = "."
            if side.text and side.text.numbers:
                # A text that both sides have, such as <5, is output. A repeated header is not.
                shared = texts[0].words & texts[1].words if len(texts) == 2 else set()
                if not self.as_written and side.text.words - (shared - names):
                    side.text.check_unmixed("add --as-written")
                mark = side.text.decimal_mark()
            side.read_strings(partial(value_of, mark=mark, codes=codes))

    def _read_dates(self, sides: list[_Side]) -> None:
        texts = ([item.strip() for item in side.items if type(item) is str] for side in sides)
        days = [list(filter(DATE.fullmatch, each)) for each in texts]
        found = [dates_by_format([d for d in each if not shortest_iso(d)]) for each in days]
        # The formats that read most come first. Among them, one for both sides is one function.
        best = [
            [f for f, read in each.items() if len(read) == max(map(len, each.values()))]
            for each in found
        ]
        common = [spelling for spelling in best[0] if spelling in best[1]]
        for side, cells, each, formats in zip(sides, days, found, best, strict=True):
            orders = {tuple(each[spelling].values()) for spelling in formats}
            if len(orders) > 1 and not (common or self.as_written):
                raise self._refusal("has dates whose day or month may come first in only one file")
            iso = {cell: cell for cell in cells if shortest_iso(cell)}
            for spelling in (*each, *(common or formats)[:1]):
                iso |= each[spelling]
            iso = {cell: shortest_iso(text) or text for cell, text in iso.items()}
            side.read_strings(lambda cell, iso=iso: iso.get(cell.strip(), cell))  # type: ignore[misc]

    def _check_spellings(self, sides: list[_Side]) -> None:
        """Compares how truth values and dates were written, before they were read."""
        spelt: list[dict[Any, Counter[str]]] = [defaultdict(Counter), defaultdict(Counter)]
        for side, found in zip(sides, spelt, strict=True):
            for cell, item, count in zip(side.written, side.items, side.counts, strict=True):
                if type(cell) is str and type(item) in (bool, str):
                    found[item][cell] += count
        ways = {item: {*spelt[0][item], *spelt[1][item]} for item in {*spelt[0], *spelt[1]}}
        if all(len(each) == 1 for each in ways.values()):
            return
        if self.as_written:
            for side in sides:
                side.items = [
                    cell if type(cell) is str and type(item) in (bool, str) else item
                    for cell, item in zip(side.written, side.items, strict=True)
                ]
            return
        for found in spelt:
            if sum(n.total() - max(n.values(), default=0) for n in found.values()) >= FEW_ROWS:
                raise self._refusal("spells one value in several ways within a file")
        self._note(f"has different spellings of dates or truth values in the two files. {MERGED}")

    def _unify_missing(self, sides: list[_Side]) -> None:
        found = [side.tally(lambda part: part if type(part) is Missing else None) for side in sides]
        ours, theirs = map(common_kinds, found)
        # Among numbers alone, a single kind of missing value is NaN, so that arrays hold them.
        keep = len({*found[0], *found[1]}) > 1 or any(side.has_words for side in sides)
        differ = not (ours <= theirs or theirs <= ours) if self.same_format else ours != theirs
        if ours and theirs and differ and not self.as_written:
            words = {missing.spelling.strip().lower() for missing in ours ^ theirs}
            are_unlike = ABSENT in ours ^ theirs or (words & _NANS and words - _NANS)
            if not (self.same_format and are_unlike):
                self._note(f"has different spellings of missing values in the two files. {MERGED}")
                keep = False
            elif not words <= _NANS | _NULLS:  # whereas no writer turns None into nan
                raise self._refusal("has another kind of missing value in each file")
        values = {_NAN: math.nan, _NONE: None}

        def value(part: Any) -> Any:
            if type(part) is not Missing:
                return part
            return values.get(part, part.spelling) if keep else math.nan

        if any(found):
            for side in sides:
                side.apply(value)

    def _unify_numbers(self, sides: list[_Side]) -> bool:
        """Whether the outputs differ in type where they are equal in value, as 1 and 1.0 do."""
        ours, theirs = (common_kinds(side.tally(_type_of_whole)) for side in sides)
        exact = self.as_written and not self.as_text
        if exact or (ours == theirs and not self.as_text):
            return {int, float} <= ours | theirs
        # True and False stand for 1 and 0 where one side has only them, and the other never.
        truths = ours and theirs and {bool} in (ours, theirs) and bool not in ours & theirs
        if ours and theirs and (truths or ours - {bool} != theirs - {bool}):
            names = ("/".join(sorted(kind.__name__ for kind in each)) for each in (ours, theirs))
            self._note_types(*names)
        upcast = (int in ours) != (int in theirs) and float in ours | theirs

        def by_value(part: Any) -> Any:
            if type(part) is int or (truths and type(part) is bool):
                return float(part) if abs(part) <= (2**1023 if upcast else 2**53) else part
            return part + 0.0 if upcast and type(part) is float else part

        if truths or any(side.tally(lambda part: type(part) is float or None) for side in sides):
            for side in sides:
                side.apply(by_value)
        return False


def _type_of_whole(part: Any) -> type | None:
    is_whole = type(part) is float and part.is_integer() and repr(part) != "-0.0"
    return type(part) if is_whole or type(part) in (bool, int) else None
