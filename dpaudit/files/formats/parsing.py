"""Splits delimited text with pandas's parser, and detects the malformed rows that it accepts."""

import io
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpaudit.files.columns import Cells, Coded, objects
from dpaudit.files.source import SourceFile, blocks, count_of

ONE_COLUMN = "\x1f"  # a separator that text does not contain
# From 3.1 on, pandas always parses floats exactly and the option is deprecated.
_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT: dict[str, Any] = {} if _VERSION >= (3, 1) else {"float_precision": "round_trip"}


class Rows(NamedTuple):
    columns: list[Cells]
    lines: range | np.ndarray  # on which each row starts
    widths: np.ndarray  # the cells that each row has


@dataclass(frozen=True, repr=False)
class Text:
    source: SourceFile
    data: bytes
    separator: str
    spaced: bool = False  # a space after a separator is part of it
    decimal: str = "."  # in the columns that pandas converts
    nan: str = "nan"  # and their one missing value
    stored: bytes | None = None  # the file's own bytes

    def offset(self, line: int) -> int:
        at = 0
        for _ in range(line - 1):
            at = self.data.find(b"\n", at) + 1 or len(self.data)
        return at

    def rows(self, line: int, types: Mapping[int, Any]) -> Rows:
        """From a line on. The type None is for numbers. If `types` do not fit, all is text."""
        body = memoryview(self.data)[self.offset(line) :]
        count = count_of("\n", body) + (not self.data.endswith(b"\n"))
        self.source.check_shape(count, len(types))
        columns = self._parsed(line, types)
        if columns and len(columns[0]) == count and self._is_rectangle(columns, body):
            return Rows(columns, range(line, line + count), np.broadcast_to(len(types), count))
        lines, widths = self._lines_and_widths(body, line)
        if not columns or (widths != len(types)).any():
            self.source.check_shape(count, widest := max(int(widths.max()), len(types)))
            columns = self._parsed(line, dict.fromkeys(range(widest), object))
        if not columns or len(columns[0]) != len(lines):
            raise self.source.error("the rows cannot be told apart. Save it again as CSV.")
        return Rows(columns, lines, widths)

    def are_blank(self, cells: Cells) -> np.ndarray:
        if not isinstance(cells, Coded):
            return np.zeros(len(cells), bool) if self.nan else np.isnan(cells)
        blank = np.array([not text.strip() for text in cells.values.tolist()], bool)
        return blank[cells.codes] if blank.any() else np.zeros(len(cells), bool)

    def _parsed(self, line: int, types: Mapping[int, Any]) -> list[Cells]:
        stream = io.BytesIO(self.data)
        above = stream.read(self.offset(line)).split(b"\n")
        # pandas reads a path with threads. It skips rows and not lines, which quotes can join.
        in_place = self.data is self.stored and not any(text.count(b'"') % 2 for text in above)
        try:
            with warnings.catch_warnings(action="ignore"):  # of long rows and mixed types
                table = pd.read_csv(
                    self.source.path.resolve() if in_place else stream,
                    skiprows=line - 1 if in_place else 0,
                    sep=self.separator,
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
            return [_cells(table[i], kind) for i, kind in types.items()]
        except (ValueError, OverflowError):  # their text may quote a cell
            return []

    def _is_rectangle(self, columns: list[Cells], body: memoryview) -> bool:
        """pandas fills a short row with empty cells, cuts some long rows, and reads "1"2 as 12."""
        if self.are_blank(columns[-1]).any():
            return False
        extra = count_of(self.separator, body) - len(columns[0]) * (len(columns) - 1)
        for codes in blocks(body, overlap=2) if b'"' in self.data else ():
            inner = (codes > ord('"')) & (codes != ord(self.separator))
            if ((codes[1:-1] == ord('"')) & inner[:-2] & inner[2:]).any():
                return False
        coded = (cells for cells in columns if extra and isinstance(cells, Coded))
        return extra == sum(c.counts @ [v.count(self.separator) for v in c.values] for c in coded)

    def _lines_and_widths(self, body: memoryview, line: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's line and number of cells. An empty line has none."""

        def emptied(cell: re.Match[bytes]) -> bytes:
            if not cell[1]:  # pandas would run on through the rows below
                raise self.source.error(
                    "a quoted cell does not end at a separator. "
                    'Close it, and write " within it as "".',
                    line + count_of("\n", body[: cell.start()]),
                )
            return b'"' + b"\0" * cell[0].count(b"\n")

        edge, lead = re.escape(self.separator.encode()) + rb"\r\n", b" *" * self.spaced
        quoted = rb'(?<![^%b])%b"(?:[^"]|"")*+(" *(?![^%b]))?' % (edge, lead, edge)
        codes = np.frombuffer(re.sub(quoted, emptied, body) if b'"' in self.data else body, "u1")
        starts = np.append(0, np.flatnonzero(codes[:-1] == ord("\n")) + 1)
        is_separator = codes == ord(self.separator)
        before = np.searchsorted(np.flatnonzero(is_separator), np.append(starts, len(codes)))
        is_filled = np.logical_or.reduceat(is_separator | (codes > ord(" ")), starts)
        breaks = np.searchsorted(np.flatnonzero(codes == 0), starts)
        return line + np.arange(len(starts)) + breaks, (np.diff(before) + 1) * is_filled


def _cells(column: pd.Series, kind: Any) -> Cells:
    if kind is None and column.dtype.kind in "if":
        return column.to_numpy()
    if kind is object:
        codes, texts = pd.factorize(column.to_numpy())
    # From 3.1 on, pandas gives categories a type if it can, and so loses their spelling.
    elif kind and not column.hasnans and column.cat.categories.inferred_type == "string":
        codes, texts = column.cat.codes.to_numpy(), column.cat.categories
    else:
        raise ValueError("the cells are not of the type that the first ones have")
    return Coded(codes, objects(text.replace("\r\n", "\n") for text in texts.tolist())).compact()
