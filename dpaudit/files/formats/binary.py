"""Reads NPY and Parquet, whose sizes are checked before their data is unpacked."""

import glob
import math
import tokenize
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.files.columns import Cells, Coded, Columns, cells_of, from_decimal
from dpaudit.files.source import SourceFile

_INTEGERS = {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}
_NUMERIC = _INTEGERS | {"float", "double", "boolean"}
_WIDEST: dict[str, type] = {"b": bool, "i": np.int64, "u": np.int64, "f": float}
_OBJECTS = {"list", "array", "struct", "map", "decimal"}
_DUCKDB_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "2GB",
    "threads": 1,
}

Select = Callable[[str], Any]  # runs a query for these expressions on the file


def read_npy(source: SourceFile) -> Columns:
    try:
        with np.errstate(over="raise"):  # mapping allocates nothing, whatever the header claims
            mapped = np.lib.format.open_memmap(source.path, mode="r")
    except (ValueError, TypeError, ArithmeticError, SyntaxError, tokenize.TokenError):
        raise source.error(
            "this is not a whole NPY file, or it holds pickled objects, which are never loaded. "
            "Save an array of numbers with numpy.save."
        ) from None
    data = np.atleast_1d(mapped)
    fields = {name: data[name] for name in data.dtype.names or ()} or {"": data}
    source.check_shape(len(data), sum(math.prod(field.shape[1:]) for field in fields.values()))
    names, columns = [], []
    for name, field in fields.items():
        width = math.prod(field.shape[1:])
        grid = field.reshape(len(data), width)
        names += [name if width == 1 else f"{name or 'column'}_{i + 1}" for i in range(width)]
        columns += [_widened(grid[:, i], source) for i in range(width)]
    return Columns(names, columns)


def _widened(values: np.ndarray, source: SourceFile) -> Cells:
    """A copy with 64-bit numbers, and with dates as ISO text."""
    kind = values.dtype.kind
    if kind == "U" or (kind == "u" and values.max(initial=0) >= 2**63):
        return Coded.of(values.tolist())
    if kind in _WIDEST and values.itemsize <= 8:
        return np.array(values, _WIDEST[kind])
    if kind == "M":
        texts = pd.Series(values).astype(str).to_numpy(dtype=object)
        return Coded.of(np.where(np.isnat(values), np.array(None), texts))
    raise source.error(f"values of type {values.dtype.name} are not read. Save float64 or text.")


def read_parquet(source: SourceFile) -> Columns:
    import duckdb

    path = source.path.resolve().as_posix()
    name = glob.escape(path)  # neither a pattern nor a URL
    try:
        with duckdb.connect(config=_DUCKDB_CONFIG) as database:
            # The connection can read this file and do nothing else.
            database.execute("SET allowed_paths = ?", [[path, name]])
            database.execute("SET enable_external_access = false")
            database.execute("SET enable_progress_bar = false")
            database.execute("SET TimeZone = 'UTC'")
            _check_metadata(database, name, source)

            def select(what: str, limit: str = "") -> Any:
                query = f"SELECT {what} FROM read_parquet(?, hive_partitioning = false) {limit}"
                return database.execute(query, [name])

            schema = select("*", "LIMIT 0").description
            kinds = {f"#{i}": kind.id for i, (_, kind, *_) in enumerate(schema, 1)}
            _check_unpacked_size(select, kinds, source)
            return Columns([name for name, *_ in schema], _fetch(select, kinds, source))
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except (duckdb.Error, UnicodeError):  # their text may quote the data
        raise source.error("this is not a whole Parquet file. Write it again.") from None


def _check_metadata(database: Any, name: str, source: SourceFile) -> None:
    unvisited: list[int] = []  # children, at each level of the schema's tree
    leaves = 0
    schema = database.execute("SELECT num_children FROM parquet_schema(?)", [name]).fetchall()
    for (children,) in schema:
        if unvisited:
            unvisited[-1] -= 1
        source.check_nesting(len(unvisited) // 2)  # a list takes two levels
        leaves += not children
        unvisited.append(children or 0)
        while unvisited and not unvisited[-1]:
            unvisited.pop()
    source.check_shape(1, leaves)
    query = "SELECT sum(num_values), sum(total_uncompressed_size) FROM parquet_metadata(?)"
    cells, size = database.execute(query, [name]).fetchone()
    source.check_shape(cells or 0, 1)
    source.check_size(size or 0)


def _check_unpacked_size(select: Select, kinds: dict[str, str], source: SourceFile) -> None:
    """A long text that is stored once may be repeated in every row."""
    lengths = [
        f"octet_length({column})" if kind == "blob" else f"strlen({column}::VARCHAR)"
        for column, kind in kinds.items()
        if not _has_dtype(kind)
    ]
    if lengths:
        result, size = select(f"list_sum([0, {', '.join(lengths)}])::BIGINT"), 0
        while batch := result.fetchmany(2048):
            size += sum(length for (length,) in batch)
            source.check_size(size)


def _fetch(select: Select, kinds: dict[str, str], source: SourceFile) -> list[Cells]:
    columns: dict[str, Cells] = {}
    plain = [column for column, kind in kinds.items() if _has_dtype(kind)]
    arrays = select(", ".join(plain)).fetchnumpy().values() if plain else []
    for column, values in zip(plain, arrays, strict=True):
        if not np.ma.is_masked(values):
            columns[column] = _widened(np.asarray(values), source)
        elif values.dtype.kind == "M":
            columns[column] = _widened(values.filled(np.datetime64("NaT")), source)
        else:
            columns[column] = cells_of(values.tolist())
    for column, kind in kinds.items():
        if column not in columns:
            cells = select(column if kind in _OBJECTS else f"{column}::VARCHAR").fetchall()
            columns[column] = cells_of([from_decimal(cell) for (cell,) in cells])
    return [columns[column] for column in kinds]


def _has_dtype(kind: str) -> bool:
    return kind in _NUMERIC or kind == "date" or kind.startswith("timestamp")
