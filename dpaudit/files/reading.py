"""The one reader of users' tables. docs/files.md describes what it accepts."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError
from dpaudit.files.cells import TRUTH
from dpaudit.files.column_types import typed
from dpaudit.files.columns import Columns
from dpaudit.files.formats.binary import read_npy, read_parquet
from dpaudit.files.formats.delimited import read_delimited
from dpaudit.files.formats.json_lines import read_json_lines
from dpaudit.files.formats.workbook import read_xlsx
from dpaudit.files.names import find_name, with_names, without_data_in_names
from dpaudit.files.source import SourceFile

_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat", ".out", ""], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    ".npy": read_npy,
    ".xlsx": read_xlsx,
}
_FLAGS = TRUTH | {"1": True, "0": False, "1.0": True, "0.0": False, "yes": True, "no": False}


@dataclass(frozen=True, eq=False, repr=False)
class _Origin:
    """Kept in a table's `attrs`, so that a later error can name a line."""

    sensitive: bool = True
    lines: Any = None

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies `attrs` in every operation


def read_table(
    path: Path,
    *,
    encoding: str | None = None,
    sensitive: bool = False,
    expected: Collection[str] = (),
) -> pd.DataFrame:
    """Read CSV, XLSX, JSON Lines, Parquet or NPY. Text is in `encoding`, by default UTF-8.

    With `sensitive`, no error quotes a cell, and no column is named by what may be one. A row that
    holds one of the `expected` names is known to be the header.
    """
    source = SourceFile(Path(path), sensitive, encoding, expected, keeps_first_row=sensitive)
    return table_of(read_columns(source), source)


def read_columns(source: SourceFile) -> Columns:
    with source.checked():
        reader = _READERS.get(source.path.suffix.lower())
        if reader is None:
            raise source.error(
                "this format is not read. Save it as .csv, .tsv, .txt, .xlsx, .jsonl, .parquet "
                "or .npy."
            )
        return with_names(reader(source), source)


def table_of(columns: Columns, source: SourceFile) -> pd.DataFrame:
    if len(columns.empty_rows):
        source.warn("skipped rows of separators alone.")
    columns = without_data_in_names(columns.without_empty_rows(), source)
    with source.within_memory():
        pairs = zip(columns.names, columns.cells, strict=True)
        arrays = {name: typed(name, cells, columns, source) for name, cells in pairs}
        table = pd.DataFrame(arrays, copy=False)
    table.attrs["origin"] = _Origin(source.sensitive, columns.lines)
    return table


def find_column(table: pd.DataFrame, name: str, path: Path) -> str:
    return find_name(list(table.columns), name, path, shown=table.columns)


def numbers(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    """A column as float64, with no cell missing. Infinities are numbers."""
    cells = table[find_column(table, column, path)]
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(dtype=float)
    else:
        values = np.array([_number(cell) for cell in cells], dtype=float)
    _require(~np.isnan(values), table, cells, path, "a number")
    return values


def flags(table: pd.DataFrame, column: str, path: Path) -> np.ndarray:
    """A column of 1/0, true/false or yes/no as booleans."""
    cells = table[find_column(table, column, path)]
    is_numeric = cells.dtype.kind in "biuf"
    words = cells if is_numeric else cells.astype(str).str.strip().str.lower().map(_FLAGS)
    values = words.to_numpy(dtype=float)
    _require((values == 0) | (values == 1), table, cells, path, "1 or 0, true or false, yes or no")
    return values == 1


def sha256_of(path: Path) -> str:
    with SourceFile(path).checked(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _number(cell: object) -> float:
    try:
        return float(str(cell))
    except ValueError:
        return np.nan


def _require(
    good: np.ndarray, table: pd.DataFrame, cells: pd.Series, path: Path, expected: str
) -> None:
    if good.all():
        return
    position = int(np.argmin(good))
    row, cell = cells.index[position], cells.iloc[position]
    origin = table.attrs.get("origin", _Origin())
    place = f"row {row + 1}" if origin.lines is None else f"line {origin.lines[row]}"
    found = (
        "no value" if cells.isna().iloc[position] else SourceFile(path, origin.sensitive).show(cell)
    )
    raise UsageError(
        f"{path}, {place}: column {cells.name!r} has {found} where it needs {expected}. "
        "Correct the cell."
    )
