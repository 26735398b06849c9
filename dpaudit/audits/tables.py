"""From `data`, `unit` and their kin to a checked table."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.audits.settings import Settings
from dpaudit.errors import UsageError
from dpaudit.files.reading import find_column, read_table, sha256_of
from dpaudit.privacy.domains import Domain
from dpaudit.privacy.inputs import Input, Pair
from dpaudit.privacy.neighbors import AddRemove, Replace, TableRows
from dpaudit.privacy.tables import UserTable, row_hashes

_CHANGES = ("add-remove", "replace")


def table_for(settings: Settings, registered: Any, used: tuple[str, ...] = ()) -> UserTable:
    """`registered` is the relation that the mechanism's registration declares, if any.

    `used` are the columns that the mechanism asks for by name.
    """
    declared = registered if settings.neighbors is None else settings.neighbors
    change = _change(declared)
    for key in settings.relation_flags:
        if key not in ("finite", "fields"):
            raise UsageError(
                f"--{key.replace('_', '-')} does not apply to a table. Declare the values of a "
                "column with --field COLUMN=LO..HI or --field COLUMN=A,B,C."
            )
    unit = getattr(declared, "unit", None) if settings.unit is None else str(settings.unit)
    fields = _by_column(settings.fields)
    frame, sha256, path = _frame(settings, (*used, *map(str, fields), *([unit] if unit else [])))
    if isinstance(declared, TableRows) and declared.sha256 != sha256:  # as a result has it
        raise UsageError(f"{path} has changed: its SHA-256 was {declared.sha256[:12]}….")
    if unit is not None:
        unit = find_column(frame, unit, path)
        frame = _with_usable_unit(frame, unit, path)
    if (len(frame) if unit is None else frame[unit].nunique()) < 2:
        raise UsageError(f"{path} needs more than one {unit or 'row'}.")
    if change == "replace" and list(frame.columns) == [unit]:
        raise UsageError(f"{path} has nothing to replace but {unit!r}. Use add-remove neighbours.")
    relation = TableRows(change=change, sha256=sha256, unit=unit, public=settings.public_data)
    finite = settings.finite or getattr(declared, "finite", False)
    return UserTable(frame, relation, _domains(fields, frame, path), finite)


def given_pair(table: UserTable, first: Any, second: Any) -> Pair:
    variants = table.restore(first), table.restore(second)
    if problem := table.why_not_neighbors(*variants):
        raise UsageError(f"These are not neighbours ({table.relation}): {problem}.")
    return Pair(Input(variants[0]), Input(variants[1]), "the given pair")


def _change(declared: Any) -> str:
    if declared is None:
        return "add-remove"
    if isinstance(declared, TableRows):
        return declared.change
    if isinstance(declared, str) and declared in _CHANGES:
        return declared
    if isinstance(declared, AddRemove | Replace) and declared == type(declared)(
        finite=declared.finite
    ):
        return declared.name
    raise UsageError(
        "The declared neighbours are not those of a table. With --data, give --neighbors "
        "add-remove or --neighbors replace, and a column's values as --field COLUMN=LO..HI."
    )


def _frame(settings: Settings, expected: tuple[str, ...]) -> tuple[pd.DataFrame, str, Path]:
    data = settings.data
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        sha256 = sha256_of(path)
        frame = _read(path, sha256, settings.encoding, not settings.public_data, expected)
        return frame, sha256, path
    if not isinstance(data, pd.DataFrame):
        raise UsageError(
            f"data is a file's path or a pandas DataFrame, not a {type(data).__name__}."
        )
    if not (data.columns.is_unique and all(isinstance(name, str) for name in data.columns)):
        raise UsageError("The table's columns need distinct names that are strings.")
    if any(name is not None for name in data.index.names):
        raise UsageError("The mechanism gets no index. Call reset_index() to make it a column.")
    if data.empty:
        raise UsageError("The table is empty.")
    frame = data.copy().reset_index(drop=True)
    frame.attrs = {}
    layout = repr([(name, str(dtype)) for name, dtype in frame.dtypes.items()])
    sha256 = hashlib.sha256(layout.encode() + row_hashes(frame).tobytes()).hexdigest()
    return frame, sha256, Path("The table")


@functools.lru_cache(maxsize=1)
def _read(
    path: Path, sha256: str, encoding: str | None, sensitive: bool, expected: tuple[str, ...]
) -> pd.DataFrame:
    """The audits of one command share a table."""
    return read_table(path, encoding=encoding, sensitive=sensitive, expected=expected)


def _with_usable_unit(frame: pd.DataFrame, unit: str, path: Path) -> pd.DataFrame:
    """A categorical type would list everybody, on both sides; a small one has no room for more."""
    people = frame[unit]
    _require(people.notna().to_numpy(), path, f"has no {unit!r}. Give every row its person")
    if isinstance(people.dtype, pd.CategoricalDtype):
        people = people.astype(people.cat.categories.dtype)
    if people.dtype.kind in "iuf":
        people = people.astype(np.int64) if people.to_numpy().itemsize < 4 else people
    elif pd.api.types.infer_dtype(people) != "string":
        raise UsageError(f"{path}: the unit {unit!r} must be all numbers or all text.")
    return frame.assign(**{unit: people})


def _by_column(fields: Any) -> Mapping[Any, Any]:
    if isinstance(fields, Mapping):
        return fields
    if isinstance(fields, str) or not all(isinstance(f, str) and "=" in f for f in fields or ()):
        raise UsageError("With --data, a field names its column: --field age=0..100.")
    return dict(text.split("=", 1) for text in fields or ())


def _domains(fields: Mapping[Any, Any], frame: pd.DataFrame, path: Path) -> dict[str, Domain]:
    domains = {}
    for name, declared in fields.items():
        name = find_column(frame, str(name), path)
        cells = frame[name]
        if isinstance(declared, str) and cells.dtype.kind not in "iuf":  # 007 stays text
            declared = [word.strip() for word in declared.split(",")]
        domain = Domain(**declared) if isinstance(declared, dict) else Domain.of(declared)
        if domain.values is None and cells.dtype.kind in "iuf":
            inside = cells.between(domain.low, domain.high)
            inside &= (cells % 1 == 0) | (not domain.integers)
        else:
            inside = cells.isin(domain.values or ())
        _require(
            (inside | cells.isna()).to_numpy(bool),
            path,
            f"has a value of {name!r} outside its field. Widen the field, or correct the row",
        )
        domains[name] = domain
    return domains


def _require(good: np.ndarray, path: Path, complaint: str) -> None:
    if not good.all():
        raise UsageError(f"{path}: row {good.argmin() + 1:,} {complaint}.")
