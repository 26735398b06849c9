"""One column of recorded outputs: its distinct cells as values, and how they were spelt."""

import datetime
import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.files import dates
from dpaudit.files.binary import from_decimal
from dpaudit.files.cells import CODE, DATE, MAY_BE_VALUE, MISSING, NUMBER, TRUTH, number_of
from dpaudit.files.column_types import TextColumn
from dpaudit.files.columns import Cells, Coded, Missing, cells_of, objects
from dpaudit.files.recordings import Recording
from dpaudit.files.styles import tally

NAN, NONE = Missing("nan"), Missing("None")
_CONTAINERS = (list, tuple, dict)


class Side:
    """Words stay in `values` as they are. All other cells are `items`, which are reinterpreted."""

    def __init__(
        self, recording: Recording, cells: Cells, label: str, *, as_text: bool, alike: bool
    ) -> None:
        """With `as_text`, a string is read as in delimited text, whatever the format.

        Unless both sides are stored `alike`, the kind of a container is the format's choice.
        """
        self.recording, self.label = recording, label
        self.coded = cells if isinstance(cells, Coded) else _coded(cells, _nan_of(recording))
        self.values = self.coded.values.copy()
        may_be_value = (MAY_BE_VALUE if as_text else DATE).fullmatch
        chosen = [type(v) is not str or bool(may_be_value(v)) for v in self.values.tolist()]
        self.at = np.flatnonzero(chosen)
        self.written: list[Any] = self.values[self.at].tolist()
        self.counts: list[int] = self.coded.counts[self.at].tolist()
        self.items = list(self.written if alike else map(as_json_has_it, self.written))
        self.apply(_plain)
        self.has_words = not all(chosen)
        self.is_delimited = recording.columns.separator is not None and isinstance(cells, Coded)

    @cached_property
    def text(self) -> TextColumn:
        return TextColumn(self.coded, self.label, self.recording.columns, self.recording.source)

    def apply(self, function: Callable[[Any], Any]) -> None:
        """To every item, and every part of a nested one."""
        self.items = [_mapped(item, function) for item in self.items]

    def read_strings(self, function: Callable[[str], Any]) -> None:
        self.items = [function(item) if type(item) is str else item for item in self.items]

    def tally(self, kind_of: Callable[[Any], Any]) -> Counter[Any]:
        """How many parts of items are of each kind but None."""
        items = zip(self.items, self.counts, strict=True)
        return tally(((part, count) for item, count in items for part in parts(item)), kind_of)

    def strings(self, pattern: Any) -> list[str]:
        texts = (item.strip() for item in self.items if type(item) is str)
        return list(filter(pattern.fullmatch, texts))

    def finished(self) -> Coded:
        self.values[self.at] = objects(self.items)
        return Coded(self.coded.codes, self.values)


def _nan_of(recording: Recording) -> Missing:
    return NAN if recording.columns.nan is None else Missing(recording.columns.nan)


def as_array(cells: Cells, recording: Recording) -> tuple[np.ndarray, Missing | None] | None:
    """If an array holds the cells: that, and the missing value which its NaNs stand for."""
    if not isinstance(cells, Coded):
        has_nan = cells.dtype.kind == "f" and np.isnan(cells).any()
        return cells, _nan_of(recording) if has_nan else None
    if type(cells.values[0]) is str or set(map(type, cells.values)) != {float, type(None)}:
        return None
    floats = cells.values.astype(float)
    return (floats[cells.codes], NONE) if not any(cells.values[np.isnan(floats)]) else None


def value_of(cell: str, mark: str, *, codes: bool) -> Any:
    """The one function that both sides' text goes through. With `codes`, digits stay text."""
    bare = cell.strip()
    if (word := bare.lower()) in MISSING:
        return Missing(cell)
    if word in TRUTH:
        return TRUTH[word]
    is_code = bare.isdigit() and (codes or CODE.fullmatch(bare))
    return number_of(bare, mark) if NUMBER[mark].fullmatch(bare) and not is_code else cell


def packed(sides: tuple[Coded, Coded], *, typed: bool) -> tuple[Cells, Cells]:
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
        return NONE
    if part is pd.NA or part is pd.NaT:
        return Missing(str(part))
    if isinstance(part, np.datetime64 | datetime.date):
        return dates.shortest_iso(str(part)) or str(part)
    part = part.item() if isinstance(part, np.generic) else part
    return NAN if type(part) is float and math.isnan(part) else part


def as_json_has_it(item: Any) -> Any:
    item = item.tolist() if isinstance(item, np.ndarray) else item
    if isinstance(item, list | tuple):
        return list(map(as_json_has_it, item))
    if isinstance(item, dict):
        return {key: as_json_has_it(part) for key, part in item.items()}
    return from_decimal(item)


def _mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    if type(item) not in _CONTAINERS:
        return function(item)
    if type(item) is dict:
        return {key: _mapped(part, function) for key, part in item.items()}
    return type(item)(_mapped(part, function) for part in item)


def parts(item: Any) -> Iterable[Any]:
    if not isinstance(item, _CONTAINERS):
        return (item,)
    return chain.from_iterable(map(parts, item.values() if isinstance(item, dict) else item))
