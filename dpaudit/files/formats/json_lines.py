"""Reads JSON Lines: an object, an array or a bare value on each line."""

import io
import json
import re
from array import array
from typing import Any

import msgspec

from dpaudit.files.columns import Columns, of_records
from dpaudit.files.source import MAX_NESTING, SourceFile, count_of

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_BRACKET = re.compile(r"[\[\]{}]")


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise KeyError
    return found


_FULL_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)


def read_json_lines(source: SourceFile) -> Columns:
    data, _ = source.text()
    source.check_shape(count_of("\n", data) + count_of(",", data), 1)
    records, lines = [], array("q")
    for number, line in enumerate(map(bytes.decode, io.BytesIO(data)), 1):
        if line.strip():
            records.append(_parse(line, number, source))
            lines.append(number)
    if all(type(record) is dict for record in records):
        source.check_shape(len(records), len(set().union(*records)))
    return of_records(records, lines)


def _parse(line: str, number: int, source: SourceFile) -> Any:
    if len(line) > MAX_NESTING and line.count("[") + line.count("{") > MAX_NESTING:
        depth = 0
        for bracket in _BRACKET.finditer(_STRING.sub("", line)):
            depth += 1 if bracket[0] in "[{" else -1
            source.check_nesting(depth, number)
    try:
        value = msgspec.json.decode(line)
        if ":" not in line or line.count(":") == msgspec.json.encode(value).count(b":"):
            return value
    except msgspec.DecodeError:
        pass
    try:
        return _FULL_DECODER.decode(line)  # slower, but reads NaN, and sees a repeated key
    except KeyError:
        raise source.error("an object has one key twice. Rename one of them.", number) from None
    except ValueError as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "a number is too long"
        raise source.error(
            f"this is not JSON ({cause}). Put one whole JSON value on each line.", number
        ) from None
