"""Gives the two sides of a user's pair one type, width and index (guarantee 5).

NumPy and pandas infer these from the values, so they differ by accident, and a mechanism that
is private could show it. No value is changed, and neither are the user's own objects.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dpaudit.errors import UsageError
from dpaudit.privacy.inputs import Input, Pair
from dpaudit.privacy.neighbors import OwnPairs, Relation
from dpaudit.support import plain

_NUMBERS = (bool, int, float)  # each holds the values of those before it


def aligned(first: Any, second: Any) -> tuple[Any, Any]:
    """Arrays, tables and numbers are matched by their place in tuples, lists and dicts."""
    kind = type(first)
    if kind in _NUMBERS and type(second) in _NUMBERS:
        wider = max(kind, type(second), key=_NUMBERS.index)
        exact = wider is kind is type(second) or not max(abs(first), abs(second)) > 2**53
        return (wider(first), wider(second)) if exact else (first, second)
    if kind is not type(second):
        return first, second
    if isinstance(first, np.ndarray):
        return _arrays(first, second)
    if plain.is_pandas(first, "DataFrame") or plain.is_pandas(first, "Series"):
        return _tables(first, second)
    if kind is dict and first.keys() == second.keys():
        both = {key: aligned(first[key], second[key]) for key in first}
        return {key: both[key][0] for key in first}, {key: both[key][1] for key in second}
    if kind is list and _alike_scalars(first, second):
        return first, second
    named = isinstance(first, tuple) and hasattr(kind, "_make")
    if (kind in (list, tuple) or named) and len(first) == len(second) > 0:
        ours, theirs = map(
            kind._make if named else kind, zip(*map(aligned, first, second), strict=True)
        )
        return ours, theirs
    return first, second


def _alike_scalars(first: list[Any], second: list[Any]) -> bool:
    """Long lists are mostly so, and then need no look at each place."""
    kinds = {*map(type, first), *map(type, second)}
    return len(kinds) == 1 and kinds <= {*_NUMBERS, str}


def as_arrays(first: Any, second: Any) -> tuple[Any, Any]:
    """Lists of numbers as arrays, on both sides or on neither."""
    if not (isinstance(first, list | np.ndarray) and isinstance(second, list | np.ndarray)):
        return first, second
    try:
        arrays = np.asanyarray(first), np.asanyarray(second)
    except ValueError:  # ragged
        return first, second
    given = isinstance(first, np.ndarray) or isinstance(second, np.ndarray)
    return arrays if given or all(a.dtype.kind in "fiu" for a in arrays) else (first, second)


def restored(
    stored: Sequence[Any], relation: Relation, given: Sequence[Pair] | None
) -> tuple[Input, Input]:
    """A stored pair as the inputs that it was. JSON keeps neither a string's width nor an index."""
    own = isinstance(relation, OwnPairs)
    first, second = aligned(*stored) if own else map(relation.as_input, stored)
    wanted = plain.encode([first, second])
    for pair in given if own and given else ():
        for inputs in (pair.inputs, pair.swapped().inputs):
            if plain.encode([data.stored for data in inputs]) == wanted:
                return inputs
    return Input(first), Input(second)


def _arrays(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # `np.array([])` is of floats only for want of a record.
    if first.shape == (0,) and second.ndim and first.dtype == float:
        return second[:0].copy(), second
    if second.shape == (0,) and first.ndim and second.dtype == float:
        return first, first[:0].copy()
    if first.dtype == second.dtype:
        return first, second
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(kinds) > 1 and not kinds <= set("biufc") and "O" not in kinds:
        raise _mismatch(first, second)
    try:
        dtype = np.result_type(first, second)
    except TypeError:  # records with other fields
        raise _mismatch(first, second) from None
    return _converted(first, dtype), _converted(second, dtype)


def _converted(cells: Any, dtype: Any) -> Any:
    converted = cells.astype(dtype)
    rounds = cells.dtype.kind in "iu" and converted.dtype.kind in "fc"
    if rounds and (abs(converted) > 2**53 - 1).any():
        raise UsageError(
            "One side of a pair has floats, and the other has integers that floats cannot hold. "
            "Give both sides one type, with astype."
        )
    return converted


def _mismatch(first: Any, second: Any) -> UsageError:
    return UsageError(
        f"The arrays of a pair have the types {first.dtype.name} and {second.dtype.name}, so they "
        "differ in more than a record. Give both sides one type, with astype."
    )


def _tables(first: Any, second: Any) -> tuple[Any, Any]:
    import pandas as pd

    first, second = first.copy(deep=False), second.copy(deep=False)
    # An index with a name, or with other labels than numbers, is data.
    indexes = first.index, second.index
    if any(isinstance(index, pd.RangeIndex) for index in indexes) and all(
        index.name is None and (index.dtype.kind == "i" or index.empty) for index in indexes
    ):
        first, second = first.reset_index(drop=True), second.reset_index(drop=True)
    if plain.encode(first.attrs) != plain.encode(second.attrs):
        first.attrs, second.attrs = {}, {}
    if isinstance(first, pd.Series):
        return _columns(first, second)
    if not (first.columns.is_unique and second.columns.is_unique):
        return first, second
    if set(first.columns) == set(second.columns):
        second = second.reindex(columns=first.columns)
    for name in first.columns.intersection(second.columns):
        if first[name].dtype != second[name].dtype or first[name].dtype == "category":
            first[name], second[name] = _columns(first[name], second[name])
    return first, second


def _columns(first: Any, second: Any) -> tuple[Any, Any]:
    import pandas as pd

    sides = first, second
    if categorical := [side for side in sides if isinstance(side.dtype, pd.CategoricalDtype)]:
        model = max(categorical, key=lambda side: len(side.cat.categories))
        for side in sides:
            known = side.astype("category").cat.categories
            model = model.cat.add_categories(known.difference(model.cat.categories, sort=False))
        # `astype` alone would keep each side's own order of equal categories.
        ours, theirs = (
            side.astype("category").cat.set_categories(model.cat.categories, model.cat.ordered)
            for side in sides
        )
        return ours, theirs
    if first.dtype == second.dtype:
        return first, second
    filled = [side for side in sides if len(side)] or [first]
    dtype = pd.concat([side.iloc[:1] for side in filled]).dtype
    return _converted(first, dtype), _converted(second, dtype)
