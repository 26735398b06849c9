"""Splits delimited text with pandas's parser, and says what that parser passes over in silence."""

import io
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError
from dpaudit.files.columns import Cells, Coded, objects, rows_of
from dpaudit.files.source import Source, blocks, count_of

ONE_COLUMN = "\x1f"  # a separator that text does not contain
# From 3.1 on, pandas always parses floats exactly and the option is deprecated.
_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT: dict[str, Any] = {} if _VERSION >= (3, 1) else {"float_precision": "round_trip"}


class Rows(NamedTuple):
    columns: list[Cells]
    lines: range | np.ndarray  # on which each row starts
    widths: np.ndarray | None  # the cells that each row has; None if all rows have all


@dataclass(frozen=True, repr=False)
class Text:
    source: Source
    data: bytes
    is_file: bool  # so that pandas may read the file itself, which it does with threads
    separator: str
    has_quotes: bool = True
    spaced: bool = False  # a space after a separator is part of it
    decimal: str = "."  # in the columns that pandas converts
    nan: str = "nan"  # and their one missing value

    def offset(self, line: int) -> int:
        at = 0
        for _ in range(line - 1):
            at = self.data.find(b"\n", at) + 1 or len(self.data)
        return at

    def rows(self, line: int, end: int, types: Mapping[int, Any]) -> Rows:
        """From a line up to a byte. A column whose type is None is expected to hold numbers."""
        body = memoryview(self.data)[self.offset(line) : end]
        lines = count_of("\n", body) + (self.data[end - 1 : end] != b"\n")
        self.source.check_shape(lines, len(types))
        if self.has_quotes and any(map(self._has_inner_quote, blocks(body, overlap=2))):
            self._check_quotes(body, line)
        try:
            columns = self._parsed(line, lines if end < len(self.data) else None, types)
            if len(columns[0]) == lines and self._is_rectangle(columns, body):
                return Rows(columns, range(line, line + lines), None)
            rows = self._measured(columns, body, line)
            # An empty line or a short row among numbers would have turned them into floats.
            least = len(types) if None in types.values() else 0
            widths = rows.widths
            if widths is not None and least <= widths.min() <= widths.max() <= len(types):
                return rows
        except UsageError:
            raise
        except (ValueError, OverflowError):
            pass  # its text may quote a cell, so nothing is raised from here
        if any(kind is not object for kind in types.values()):
            return self.rows(line, end, dict.fromkeys(types, object))
        self._check_quotes(body, line)
        mark = self.separator.encode()
        widest = 1 + max((text[0].count(mark) for text in re.finditer(rb".+", body)), default=0)
        if widest <= len(types):
            raise self._unclosed(line)
        return self.rows(line, end, dict.fromkeys(range(widest), object))

    def are_blank(self, cells: Cells) -> np.ndarray:
        if not isinstance(cells, Coded):
            return np.zeros(len(cells), bool) if self.nan else np.isnan(cells)
        blank = np.array([not text.strip() for text in cells.values.tolist()], bool)
        return blank[cells.codes] if blank.any() else np.zeros(len(cells), bool)

    def _parsed(self, line: int, most: int | None, types: Mapping[int, Any]) -> list[Cells]:
        stream = io.BytesIO(self.data)
        above = stream.read(self.offset(line)).split(b"\n")
        # pandas skips rows and not lines, which differ where a quoted cell has several.
        in_place = self.is_file and not any(text.count(b'"') % 2 for text in above)
        with warnings.catch_warnings(action="ignore"):  # of long rows and mixed types
            table = pd.read_csv(
                self.source.path.resolve() if in_place else stream,
                skiprows=line - 1 if in_place else 0,
                nrows=most,  # a limit costs it its threads
                sep=r"\s+" if self.separator == " " else self.separator,
                header=None,
                names=list(types),
                index_col=False,
                dtype={i: kind for i, kind in types.items() if kind},
                skip_blank_lines=False,
                skipinitialspace=self.spaced,
                decimal=self.decimal,
                keep_default_na=False,
                na_values={i: [self.nan] for i, kind in types.items() if kind is None},
                compression=None,
                **_EXACT,
            )
        columns = [_cells(table[i], kind) for i, kind in types.items()]
        for cells in columns if self.has_quotes and b"\r" in self.data else ():
            if isinstance(cells, Coded):
                cells.values[:] = [text.replace("\r\n", "\n") for text in cells.values]
        return columns

    def _is_rectangle(self, columns: list[Cells], body: memoryview) -> bool:
        """pandas fills a short row with empty cells, and cuts some long rows short."""
        if self.are_blank(columns[-1]).any():
            return False
        rows = len(columns[0])
        if self.separator == " ":
            return rows * len(columns) == _starts(np.frombuffer(body, dtype=np.uint8)).sum()
        is_used = len(columns) > 1 or self.separator.encode() in self.data
        extra = (count_of(self.separator, body) if is_used else 0) - rows * (len(columns) - 1)
        return extra == (_within(columns, self.separator).sum() if self.has_quotes else 0)

    def _measured(self, columns: list[Cells], body: memoryview, line: int) -> Rows:
        codes = np.frombuffer(body, dtype=np.uint8)
        ends = np.flatnonzero(codes[:-1] == ord("\n"))
        bounds = np.concatenate([[0], ends + 1, [len(codes)]])
        heights = _within(columns, "\n") + 1
        if heights.max() > 1:
            self._check_quotes(body, line)
        firsts = np.concatenate([[0], heights.cumsum()])
        firsts = firsts[firsts < len(bounds)]  # pandas may have read on, past `end`
        all_text = all(isinstance(cells, Coded) for cells in columns)
        if firsts[-1] != len(bounds) - 1 or not (all_text or len(firsts) > len(heights)):
            return Rows(columns, firsts, None)
        columns = [rows_of(cells, slice(len(firsts) - 1)) for cells in columns]
        if self.separator == " ":
            widths = np.diff(np.searchsorted(np.flatnonzero(_starts(codes)), bounds[firsts]))
        else:
            marks = np.flatnonzero(codes == ord(self.separator))
            widths = np.diff(np.searchsorted(marks, bounds[firsts])) + 1
        widths -= _within(columns, self.separator)
        # Only a line with nothing on it has no cell: "" is an empty one.
        quotes = np.searchsorted(np.flatnonzero(codes == ord('"')), bounds[firsts])
        widths[(widths == 1) & (np.diff(quotes) == 0) & self.are_blank(columns[0])] = 0
        return Rows(columns, line + firsts[:-1], widths)

    def _has_inner_quote(self, codes: np.ndarray) -> bool:
        inner = (codes > ord('"')) & (codes != ord(self.separator))
        return bool(((codes[1:-1] == ord('"')) & inner[:-2] & inner[2:]).any())

    def _check_quotes(self, body: memoryview, line: int) -> None:
        """pandas lets a stray quote run on through the rows below it."""
        edge = re.escape(self.separator.encode()) + rb"\r\n"
        start = rb"(?<![^%b])%b" % (edge, b" *" * self.spaced)
        for cell in re.finditer(start + rb'"(?:[^"]|"")*+(" *+(?![^%b])|" )?' % edge, body):
            if not cell[1] or (cell[1] == b'" ' and self.separator != " "):
                raise self._unclosed(line + count_of("\n", body[: cell.start()]))

    def _unclosed(self, line: int) -> UsageError:
        return self.source.error(
            'a quoted cell does not end at a separator. Close it, and write " within it as "".',
            line,
        )


def _cells(column: pd.Series, kind: Any) -> Cells:
    if kind is object:
        return Coded(*pd.factorize(column.to_numpy()))
    if kind is None and column.dtype.kind in "if":
        return column.to_numpy()
    # From 3.1 on, pandas gives categories a type if it can, and so loses their spelling.
    if kind is not None and not column.hasnans and column.cat.categories.inferred_type == "string":
        return Coded(column.cat.codes.to_numpy(), objects(column.cat.categories)).compact()
    raise ValueError("the cells are not of the type that the first ones have")


def _within(columns: list[Cells], character: str) -> np.ndarray:
    """For each row, how often a character is in its cells."""
    total = np.zeros(len(columns[0]), np.int32)
    for cells in columns:
        if isinstance(cells, Coded) and character in "".join(texts := cells.values.tolist()):
            total += np.array([text.count(character) for text in texts], np.int32)[cells.codes]
    return total


def _starts(codes: np.ndarray) -> np.ndarray:
    filled = codes > ord(" ")
    return filled & np.concatenate([[True], ~filled[:-1]])
