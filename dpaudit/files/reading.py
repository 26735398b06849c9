"""The one reader of users' tables. docs/files.md describes what it accepts."""

import hashlib
import logging
from collections.abc import Collection, Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError, suggest
from dpaudit.files.binary import read_npy, read_parquet
from dpaudit.files.cells import TRUTH
from dpaudit.files.column_types import typed
from dpaudit.files.columns import UNNAMED, Columns
from dpaudit.files.delimited import read_delimited
from dpaudit.files.header import folded
from dpaudit.files.json_lines import read_json_lines
from dpaudit.files.names import without_data_in_names
from dpaudit.files.source import SourceFile
from dpaudit.files.workbook import read_xlsx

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
        return named(reader(source), source)


def named(columns: Columns, source: SourceFile) -> Columns:
    """With rows, and with a name of its own for each column."""
    if not columns.cells or len(columns.cells[0]) == len(columns.empty_rows):
        raise source.error("there are no rows. Check that it was written in full.")
    names: dict[str, None] = {}
    for i, name in enumerate(columns.names, 1):
        name = " ".join(name.split()) or (UNNAMED if len(columns.names) == 1 else f"column_{i}")
        if name in names:
            raise source.error(f"column {i} has the name of an earlier one. Rename it.")
        names[name] = None
    return replace(columns, names=list(names))


def table_of(columns: Columns, source: SourceFile) -> pd.DataFrame:
    if len(columns.empty_rows):
        logging.getLogger(__name__).warning("%s: skipped rows of separators alone.", source.path)
    columns = without_data_in_names(columns.without_empty_rows(), source)
    with source.within_memory():
        cells = dict(zip(columns.names, typed(columns, source), strict=True))
        table = pd.DataFrame(cells, copy=False)
    table.attrs["origin"] = _Origin(source.sensitive, columns.lines)
    return table


def find_column(table: pd.DataFrame, name: str, path: Path) -> str:
    return find_name(list(table.columns), name, path, shown=table.columns)


def find_name(names: list[str], name: str, path: Path, *, shown: Container[str]) -> str:
    """A table's own spelling of a column's name, whatever its case and stray spaces."""
    if name in names:
        return name
    matches = [each for each in names if folded(each) == folded(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"{path}: column {name!r} may be any of {matches}. Spell it exactly.")
    hint = suggest(folded(name), [folded(each) for each in names if each in shown])
    raise UsageError(
        f"{path}: there is no column {name!r}. The columns are {listed(names, shown)}.{hint}"
    )


def listed(names: list[str], shown: Container[str]) -> str:
    words = [repr(name[:40]) for name in names if name in shown]
    withheld = len(names) - len(words)
    words[20:] = ["…"] * (len(words) > 20)
    if withheld:
        words.append(f"{withheld:,} whose name may be data (--public-data shows it)")
    return ", ".join(words)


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
    words = (
        cells
        if cells.dtype.kind in "biuf"
        else cells.astype(str).str.strip().str.lower().map(_FLAGS)
    )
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
