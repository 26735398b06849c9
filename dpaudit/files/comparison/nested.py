"""Walks through a cell that holds lists, tuples and dicts."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from dpaudit.files.columns import from_decimal

_CONTAINERS = (list, tuple, dict)


def as_json_types(item: Any) -> Any:
    """With lists for tuples and arrays, and with no decimals."""
    item = item.tolist() if isinstance(item, np.ndarray) else item
    if isinstance(item, list | tuple):
        return list(map(as_json_types, item))
    if isinstance(item, dict):
        return {key: as_json_types(part) for key, part in item.items()}
    return from_decimal(item)


def map_leaves(item: Any, function: Callable[[Any], Any]) -> Any:
    if type(item) not in _CONTAINERS:
        return function(item)
    if type(item) is dict:
        return {key: map_leaves(part, function) for key, part in item.items()}
    return type(item)(map_leaves(part, function) for part in item)


def leaves(item: Any) -> Iterable[Any]:
    if not isinstance(item, _CONTAINERS):
        return (item,)
    return chain.from_iterable(map(leaves, item.values() if isinstance(item, dict) else item))
