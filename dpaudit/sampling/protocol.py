"""The JSON lines that go to a program and come back."""

import json
import math
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from dpaudit.errors import Fault, UsageError
from dpaudit.support import plain

SAFE_INTEGERS = 2**53  # every JSON reader holds these; 10⁵ seeds collide once in 2 million audits


def request(data: Any, n_runs: int, seed: int, params: dict[str, Any]) -> bytes:
    fields = {"n_runs": n_runs, "seed": seed, "data": data} | ({"params": params} if params else {})
    return json.dumps(_jsonable(fields), separators=(",", ":")).encode() + b"\n"


def _jsonable(value: Any) -> Any:
    """JSON has no NaN or infinity, so they go as strings, which most number parsers accept."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf" and np.isfinite(value).all():
            return value.tolist()
        value = value.tolist()
    if plain.is_pandas(value, "DataFrame"):
        value = value.astype(object).where(value.notna(), None).to_dict("records")
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | int() | float() | str():
            return value
        case list() | tuple():
            return [_jsonable(item) for item in value]
        case dict():
            return {str(key): _jsonable(item) for key, item in value.items()}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise UsageError(
        f"A {type(value).__name__} cannot be sent to a program. Give inputs that JSON can hold."
    )


def outputs(answer: bytes | bytearray, n_runs: int) -> Any:
    """Parses an answer. How one output is read never depends on the others (guarantee 3)."""
    try:
        items = _parsed(answer)
        if not isinstance(items, list):
            raise ValueError("it is not an array")
        if len(items) == n_runs:
            return _batch(items)
    except (ValueError, RecursionError) as error:
        raise Fault(
            "The program's answer is not a JSON array. Write all outputs as one array on one "
            "line, and anything else to stderr.",
            f"{excerpt(answer)} ({str(error)[:100]})",
        ) from None
    raise Fault(
        f"The program's answer has too {'few' if len(items) < n_runs else 'many'} outputs. Write "
        "one for each of n_runs, also for a run that fails.",
        f"It was asked for {n_runs:,} and wrote {len(items):,}.",
    )


def excerpt(answer: bytes | bytearray) -> str:
    return f"It wrote: {answer[:200].decode(errors='replace').strip()}"


def _parsed(answer: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(answer)
    except msgspec.DecodeError:  # the slower reader also takes NaN and Infinity
        return json.loads(answer)


def _batch(items: list[Any]) -> Any:
    if type(items[0]) is list and all(type(item) is list for item in items):
        rectangular = items[0] and len(set(map(len, items))) == 1
        if rectangular and (numbers := _doubles(list(chain.from_iterable(items)))) is not None:
            return numbers.reshape(len(items), -1)
    return _read(items)


def _read(value: Any) -> Any:
    """3 and 3.0 are one number, as printf writes both alike."""
    if type(value) is list:
        numbers = _doubles(value)
        return [_read(item) for item in value] if numbers is None else numbers
    if type(value) is dict:
        return {key: _read(item) for key, item in value.items()}
    return np.float64(value) if _is_double(value) else value


def _is_double(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < SAFE_INTEGERS)


def _doubles(items: list[Any]) -> np.ndarray | None:
    types = set(map(type, items))
    if not types <= {int, float}:
        return None
    large = int in types and not -SAFE_INTEGERS < min(items) <= max(items) < SAFE_INTEGERS
    if large and not all(map(_is_double, items)):
        return None
    return np.fromiter(items, float, len(items))
