"""The one reader of users' tables. docs/files.md describes what it accepts."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError, suggest
from dpaudit.files.binary import read_npy, read_parquet
from dpaudit.files.cells import TRUTH
from dpaudit.files.delimited import read_delimited
from dpaudit.files.json_lines import read_json_lines
from dpaudit.files.source import Source

_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat", ".out", ""], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    ".npy": read_npy,
}
_FLAGS = TRUTH | {"1": True, "0": False, "1.0": True, "0.0": False, "yes": True, "no": False}


@dataclass(frozen=True, eq=False, repr=False)
class _Origin:
    """Kept in a table's `attrs`, so that a later error can name a line."""

    sensitive: bool = True
    lines: Sequence[int] | None = None

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies `attrs` in every operation


def read_table(path: Path, *, encoding: str | None = None, sensitive: bool = False) -> pd.DataFrame:
    """Read CSV, JSON Lines, Parquet or NPY. With `sensitive`, no error quotes a cell."""
    source = Source(path, sensitive, encoding)
    with source.checked():
        reader = _READERS.get(path.suffix.lower())
        if reader is None:
            raise source.error(
                "this format is not read. Save it as .csv, .tsv, .txt, .jsonl, .parquet or .npy."
            )
        names, columns, lines = reader(source)
        if not columns or not len(columns[0]):
            raise source.error("there are no rows. Check that the file was written in full.")
        named: dict[str, np.ndarray] = {}
        for i, (name, column) in enumerate(zip(names, columns, strict=True), 1):
            name = " ".join(name.split()) or ("value" if len(names) == 1 else f"column_{i}")
            if name in named:
                raise source.error(f"column {i} has the name of an earlier one. Rename it.")
            named[name] = column
        table = pd.DataFrame(named, copy=False)
    table.attrs["origin"] = _Origin(sensitive, lines)
    return table


def find_column(table: pd.DataFrame, name: str, path: Path) -> str:
    """The table's own spelling of a column's name, whatever its case and stray spaces."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if _folded(column) == _folded(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"{path}: column {name!r} may be any of {matches}. Spell it exactly.")
    listed = ", ".join(repr(column[:40]) for column in table.columns[:20])
    more = ", …" if len(table.columns) > 20 else ""
    hint = suggest(_folded(name), map(_folded, table.columns))
    raise UsageError(f"{path}: there is no column {name!r}. The columns are {listed}{more}.{hint}")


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
    with Source(path).checked(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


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
    found = "no value" if cells.isna().iloc[position] else Source(path, origin.sensitive).show(cell)
    raise UsageError(
        f"{path}, {place}: column {cells.name!r} has {found} where it needs {expected}. "
        "Correct the cell."
    )
