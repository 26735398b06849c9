"""Reads a column of both recordings by one function of the cell.

A function of the output can add no leak. But one program may write as 1.0 or NA what another writes
as 1 or as nothing. So a difference of spelling is output where both sides have it; is merged, with
a note, where each side has a convention of its own; and is refused where it may be either.
"""

import math
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from dpaudit.errors import UsageError
from dpaudit.files import dates, styles
from dpaudit.files.cells import CODE, DATE
from dpaudit.files.columns import ABSENT, Cells, Missing
from dpaudit.files.recordings import Recording
from dpaudit.files.sides import NAN, NONE, Side, as_array, packed, value_of
from dpaudit.files.styles import FEW, in_use

_NANS, _NULLS = {"nan", "-nan"}, {"none", "null"}


class Comparison:
    """Of one column. `as_written` says that the mechanism made every difference."""

    def __init__(
        self, recordings: tuple[Recording, Recording], label: str, *, alike: bool, as_written: bool
    ) -> None:
        """`alike` says that the two are stored in one format."""
        self.recordings, self.label = recordings, label
        self.alike, self.as_written = alike, as_written
        self.as_text = any(each.columns.separator for each in recordings)
        self.notes: list[str] = []

    def of(self, first: Cells, second: Cells) -> tuple[Cells, Cells]:
        ours, theirs = map(as_array, (first, second), self.recordings)
        if ours and theirs and len({ours[1], theirs[1]} - {None}) <= 1:
            return self._arrays(ours[0], theirs[0])
        sides = [
            Side(recording, cells, self.label, as_text=self.as_text, alike=self.alike)
            for recording, cells in zip(self.recordings, (first, second), strict=True)
        ]
        if self.as_text:
            self._read_text(sides)
        self._read_dates(sides)
        self._check_spellings(sides)
        self._unify_missing(sides)
        typed = self._unify_numbers(sides)
        coded = sides[0].finished(), sides[1].finished()
        exact = self.alike and not self.as_text
        if not self.as_written and (difference := styles.difference(coded, exact=exact)):
            raise self.refusal(difference)
        return packed(coded, typed=typed)

    def refusal(self, difference: str) -> UsageError:
        first, second = (each.name for each in self.recordings)
        return UsageError(
            f"{first} and {second}: column {self.label} {difference}, and that alone would tell "
            "the files apart. Save both in the same way. If they were, the mechanism made the "
            "difference: add --as-written."
        )

    def _merged(self, what: str) -> None:
        self.notes.append(
            f"Column {self.label} has {what} in the two files. That is taken for a matter of how "
            "they were saved. If the mechanism made the difference, add --as-written."
        )

    def _stored_as(self, first: str, second: str) -> None:
        self.notes.append(
            f"Column {self.label} is stored as {first} and {second}. Values are compared, not "
            "their types, at the precision of the narrower."
        )

    def _arrays(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if first.dtype != second.dtype:
            self._stored_as(first.dtype.name, second.dtype.name)
            common = np.result_type(first, second)
            floats = [cells.dtype for cells in (first, second) if cells.dtype.kind == "f"]
            common = min(floats, key=lambda dtype: dtype.itemsize, default=common)
            with np.errstate(over="ignore"):
                first, second = first.astype(common, copy=False), second.astype(common, copy=False)
            if len(floats) == 1:  # no integer is −0.0
                return first + 0.0, second + 0.0
        if first.dtype.kind == "f" and not (self.alike or self.as_written):
            signed = [np.signbit(cells[cells == 0]).any() for cells in (first, second)]
            if signed[0] != signed[1]:
                self._merged("different signs of zero")
                return first + 0.0, second + 0.0
        return first, second

    def _read_text(self, sides: list[Side]) -> None:
        rows = [side.tally(lambda c: type(c) is str and bool(CODE.fullmatch(c))) for side in sides]
        codes = all(20 * n[True] > len(side.coded) for n, side in zip(rows, sides, strict=True))
        both_delimited = all(side.is_delimited for side in sides)
        names = {name for each in self.recordings for name in each.columns.names}
        for side in sides:
            mark = "."
            if side.is_delimited and side.text.numbers:
                # A text that both sides have, such as <5, is output. A repeated header is not.
                shared = sides[0].text.words & sides[1].text.words if both_delimited else set()
                if not self.as_written and side.text.words - (shared - names):
                    side.text.check_unmixed("add --as-written")
                mark = side.text.decimal_mark()
            side.read_strings(partial(value_of, mark=mark, codes=codes))

    def _read_dates(self, sides: list[Side]) -> None:
        days = [side.strings(DATE) for side in sides]
        found = [dates.readings([d for d in each if not dates.shortest_iso(d)]) for each in days]
        # The formats that read most come first. Among them, one for both sides is one function.
        best = [
            [f for f, read in each.items() if len(read) == max(map(len, each.values()))]
            for each in found
        ]
        common = [spelling for spelling in best[0] if spelling in best[1]]
        for side, cells, each, formats in zip(sides, days, found, best, strict=True):
            orders = {tuple(each[spelling].values()) for spelling in formats}
            if len(orders) > 1 and not (common or self.as_written):
                raise self.refusal("has dates whose day or month may come first in only one file")
            iso = {cell: cell for cell in cells if dates.shortest_iso(cell)}
            for spelling in (*each, *(common or formats)[:1]):
                iso |= each[spelling]
            iso = {cell: dates.shortest_iso(text) or text for cell, text in iso.items()}
            side.read_strings(lambda cell, iso=iso: iso.get(cell.strip(), cell))  # type: ignore[misc]

    def _check_spellings(self, sides: list[Side]) -> None:
        """Of truth values and dates, which have just lost theirs."""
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
            if sum(n.total() - max(n.values(), default=0) for n in found.values()) >= FEW:
                raise self.refusal("spells one value in several ways within a file")
        self._merged("different spellings of dates or truth values")

    def _unify_missing(self, sides: list[Side]) -> None:
        found = [side.tally(lambda part: part if type(part) is Missing else None) for side in sides]
        ours, theirs = map(in_use, found)
        # Among numbers alone, a single kind of missing value is NaN, so that arrays hold them.
        keep = len({*found[0], *found[1]}) > 1 or any(side.has_words for side in sides)
        differ = not (ours <= theirs or theirs <= ours) if self.alike else ours != theirs
        if ours and theirs and differ and not self.as_written:
            words = {missing.spelling.strip().lower() for missing in ours ^ theirs}
            are_unlike = ABSENT in ours ^ theirs or (words & _NANS and words - _NANS)
            if not (self.alike and are_unlike):
                self._merged("different spellings of missing values")
                keep = False
            elif not words <= _NANS | _NULLS:  # whereas no writer turns None into nan
                raise self.refusal("has another kind of missing value in each file")
        values = {NAN: math.nan, NONE: None}

        def value(part: Any) -> Any:
            if type(part) is not Missing:
                return part
            return values.get(part, part.spelling) if keep else math.nan

        if any(found):
            for side in sides:
                side.apply(value)

    def _unify_numbers(self, sides: list[Side]) -> bool:
        """Whether the outputs differ in type where they are equal in value, as 1 and 1.0 do."""
        ours, theirs = (in_use(side.tally(_type_of_whole)) for side in sides)
        exact = self.as_written and not self.as_text
        if exact or (ours == theirs and not self.as_text):
            return {int, float} <= ours | theirs
        # True and False stand for 1 and 0 where one side has only them, and the other never.
        truths = ours and theirs and {bool} in (ours, theirs) and bool not in ours & theirs
        if ours and theirs and (truths or ours - {bool} != theirs - {bool}):
            self._stored_as(
                *("/".join(sorted(t.__name__ for t in each)) for each in (ours, theirs))
            )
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
