"""Tables of runs that were made elsewhere, from a file or from memory."""

import hashlib
import math
import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError
from dpaudit.files.cells import TRUTH
from dpaudit.files.columns import Cells, Coded, Columns, cells_of, of_records
from dpaudit.files.names import with_names
from dpaudit.files.reading import find_column, read_columns, sha256_of, table_of
from dpaudit.files.source import SourceFile

_FLAGS = TRUTH | {"1": True, "0": False, "1.0": True, "0.0": False, "yes": True, "no": False}


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    name: str
    source: SourceFile
    columns: Columns
    storage: Mapping[str, str]  # for each column, what kind of thing held it
    sha256: str
    on_disk: bool

    @property
    def sensitive(self) -> bool:
        return self.source.sensitive

    @cached_property
    def table(self) -> pd.DataFrame:
        """With types of its own. Two recordings that are to be compared need common ones."""
        return table_of(self.columns, self.source)

    def numbers(self, column: str) -> np.ndarray:
        """A column as float64, with no cell missing. Infinities are numbers."""
        cells = self.table[find_column(self.table, column, self.source.path)]
        values = (cells if cells.dtype.kind in "biuf" else cells.map(_number)).to_numpy(float)
        self._require(~np.isnan(values), cells, "a number")
        return values

    def flags(self, column: str) -> np.ndarray:
        """A column of 1/0, true/false or yes/no as booleans."""
        cells = self.table[find_column(self.table, column, self.source.path)]
        is_numeric = cells.dtype.kind in "biuf"
        words = cells if is_numeric else cells.astype(str).str.strip().str.lower().map(_FLAGS)
        values = words.to_numpy(dtype=float)
        self._require((values == 0) | (values == 1), cells, "1 or 0, true or false, yes or no")
        return values == 1

    def _require(self, good: np.ndarray, cells: pd.Series, expected: str) -> None:
        if not good.all():
            row, lines = int(np.argmin(good)), self.columns.without_empty_rows().lines
            place = f"row {row + 1}" if lines is None else f"line {lines[row]}"
            found = "no value" if cells.isna().iloc[row] else self.source.show(cells.iloc[row])
            raise UsageError(
                f"{self.source.path}, {place}: column {cells.name!r} has {found} where it needs "
                f"{expected}. Correct the cell."
            )


def _number(cell: object) -> float:
    try:
        return float(str(cell))
    except ValueError:
        return np.nan


def load(
    given: Any,
    name: str,
    *,
    encoding: str | None = None,
    sensitive: bool = True,
    expected: Collection[str] = (),
) -> Recording:
    """From a path, or from a table, array or list with a run in each row, which gets `name`."""
    if isinstance(given, str | os.PathLike):
        return read_recording(SourceFile(Path(given), sensitive, encoding, expected))
    source = SourceFile(Path(name), sensitive, encoding, expected)
    try:
        columns = _in_memory(given)
    except (TypeError, ValueError):  # their text may quote the data
        raise UsageError(
            f"{name} is not a table. Give a path, a DataFrame, an array or a list, with columns "
            "of the same length."
        ) from None
    columns = with_names(columns, source)
    content = hashlib.sha256(repr(columns.names).encode())
    for cells in columns.cells:
        array, values = (cells.codes, cells.values) if isinstance(cells, Coded) else (cells, None)
        content.update(np.ascontiguousarray(array).data)
        content.update(b"" if values is None else ascii(values.tolist()).encode())
    # pandas turns None into NaN, or does not, by the column's type.
    types = given.dtypes if isinstance(given, pd.DataFrame) else [getattr(given, "dtype", "")]
    kinds = np.resize([f"memory {dtype}" for dtype in types], len(columns.names)).tolist()
    storage = dict(zip(columns.names, kinds, strict=True))
    return Recording(name, source, columns, storage, content.hexdigest(), on_disk=False)


def read_recording(source: SourceFile) -> Recording:
    with ThreadPoolExecutor(1) as thread:
        digest = thread.submit(sha256_of, source.path)
        columns = read_columns(source)
    suffix = source.path.suffix.lower()
    kind = "text" if columns.separator and suffix != ".xlsx" else suffix
    storage = dict.fromkeys(columns.names, kind)
    return Recording(str(source.path), source, columns, storage, digest.result(), on_disk=True)


def _in_memory(given: Any) -> Columns:
    if isinstance(given, pd.DataFrame | Mapping):
        cells = [_cells(column) for _, column in given.items()]
        if len(set(map(len, cells))) > 1:
            raise ValueError("the columns differ in length")
        return Columns(list(map(str, given)), cells)
    if isinstance(given, list | tuple):
        return of_records(list(given))
    if isinstance(given, pd.Series):
        return Columns([""], [_cells(given)])
    array = np.asanyarray(given)
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    return Columns([""] * rows.shape[1], [_cells(rows[:, i]) for i in range(rows.shape[1])])


def _cells(column: Any) -> Cells:
    if isinstance(column, list | tuple):
        return cells_of(list(column))
    if isinstance(column, pd.Series) and not isinstance(column.dtype, np.dtype):
        return cells_of(column.tolist())
    array = np.asanyarray(column)
    if array.ndim != 1:
        raise ValueError("a column has one axis")
    if array.dtype.kind in "biuf" and not np.ma.is_masked(array):
        return np.asarray(array)
    # NumPy lists nanoseconds as integers, and a masked value as None.
    return cells_of((pd.Series(array) if array.dtype.kind in "mM" else array).tolist())
