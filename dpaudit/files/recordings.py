"""Tables of runs that were made elsewhere, from a file or from memory."""

import hashlib
import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.errors import UsageError
from dpaudit.files.reading import read_table, sha256_of

UNNAMED = "value"


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    table: pd.DataFrame
    sha256: str
    on_disk: bool
    encoding: str | None
    sensitive: bool


def load(
    given: Any, name: str, *, encoding: str | None = None, sensitive: bool = True
) -> Recording:
    """From a path, or from a table, array or list with a run in each row, which gets `name`."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        with ThreadPoolExecutor(1) as thread:
            digest = thread.submit(sha256_of, path)
            table = read_table(path, encoding=encoding, sensitive=sensitive)
            return Recording(str(path), table, digest.result(), True, encoding, sensitive)
    try:
        table = _as_table(given)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{name} is not a table: {error}. Give a path, a DataFrame, an array or a list."
        ) from None
    if table.empty or not table.columns.is_unique:
        raise UsageError(f"{name} has no rows, or two columns of one name. Check how it is made.")
    content = hashlib.sha256(repr(list(table)).encode())
    for _, column in table.items():
        cells = np.ascontiguousarray(column)
        content.update(cells.data if cells.dtype.kind in "biuf" else ascii(cells.tolist()).encode())
    return Recording(name, table, content.hexdigest(), False, encoding, sensitive)


def _as_table(given: Any) -> pd.DataFrame:
    """Columns are named as the reader names those of a file."""
    if isinstance(given, pd.DataFrame):
        return given.rename(columns=str).reset_index(drop=True)
    if isinstance(given, Mapping):
        return pd.DataFrame({str(key): np.asarray(cells) for key, cells in given.items()})
    if isinstance(given, list | tuple):
        if given and all(isinstance(row, dict) for row in given):
            return pd.DataFrame(given).rename(columns=str)
        return pd.DataFrame({UNNAMED: pd.Series(given)})
    array = np.asarray(given)
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    names = [UNNAMED] if rows.shape[1] == 1 else [f"column_{i + 1}" for i in range(rows.shape[1])]
    return pd.DataFrame(rows, columns=names, copy=False)
