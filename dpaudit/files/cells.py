"""Reads a cell of text as a number, a truth value, a date or a missing value."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from dpaudit.files.columns import Missing

MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "<na>", "null", "none"}
TRUTH = {"true": True, "false": False}

_SPACES = " '’\u00a0\u202f"  # between thousands
_UNSIGNED = {  # more digits than these are text, and too many for int
    mark: rf"(?:(?:\d{{1,4000}}|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}}){{1,1000}})"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    for mark, other in (".,", ",.")
}
NUMBER = {  # accountants write (1.2) for −1.2
    mark: re.compile(rf"[-+−]?(?:{digits}|inf|infinity)|\({digits}\)", re.ASCII | re.IGNORECASE)
    for mark, digits in _UNSIGNED.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-", "(": "-"} | dict.fromkeys(f"{other}{_SPACES})", ""))
    for mark, other in (".,", ",.")
}
CODE = re.compile(r"0\d+")  # such as 007, which is text
DATE = re.compile(r"(\d{1,4}|[A-Za-z]{3,9})[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+\d{2,4}([ T].*)?")
# Matches every cell that `is_value`, spaces and all, and is quick to pass over the others.
MAY_BE_VALUE = re.compile(
    rf"\s*+(?:[-+−(]?[\d.,][-+e\d.,{_SPACES}]*+\)?|[-+−]?inf(?:inity)?|{DATE.pattern}"
    rf"|{'|'.join(sorted({*MISSING, *TRUTH}))})\s*",
    re.IGNORECASE,
)
_DAYS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y"),
]
_TIMES = ["", " %H:%M", " %H:%M:%S", "T%H:%M", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_SAMPLE = 64  # cells on which each format of dates is tried first
_ISO = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(\.\d+)?(?:Z|\+00(?::?00)?)?)?")


def folded(text: str) -> str:
    """The same for texts that differ only in case, spacing or the encoding of accents."""
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold()


def is_number(cell: str) -> bool:
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether a cell reads as data, and so is unlikely to be a column's name."""
    word = cell.lower()
    return word in MISSING or word in TRUTH or is_number(cell) or bool(DATE.fullmatch(cell))


def decimal_marks(columns: Iterable[Sequence[str]]) -> set[str]:
    """The marks of those columns of numbers that can be read with only one."""
    found: set[str] = set()
    for cells in columns:
        marks = set(NUMBER)
        for cell in map(str.strip, cells):
            if cell.lower() not in MISSING:
                marks = {mark for mark in marks if NUMBER[mark].fullmatch(cell)}
                if not marks or (cell[0] == "0" and CODE.fullmatch(cell)):
                    break
        else:
            found |= marks if len(marks) == 1 else set()
    return found


def value_of(cell: str, mark: str, *, codes: bool) -> Any:
    """A cell's value, whatever the rest of its column. With `codes`, digits stay text."""
    bare = cell.strip()
    if (word := bare.lower()) in MISSING:
        return Missing(cell)
    if word in TRUTH:
        return TRUTH[word]
    is_code = bare.isdigit() and (codes or CODE.fullmatch(bare))
    return number_of(bare, mark) if NUMBER[mark].fullmatch(bare) and not is_code else cell


def number_of(cell: str, mark: str) -> int | float:
    """Exact if it is written as a whole number, and otherwise correctly rounded."""
    plain = cell.translate(_PLAIN[mark])
    if not plain.lstrip("+-").isdigit():
        return float(plain)
    return int(plain) or (-0.0 if plain[0] == "-" else 0)


def dates_by_format(cells: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each format that reads some of the cells, their ISO spellings."""
    sample = list(cells[:: len(cells) // _SAMPLE + 1])
    found = {}
    for spelling in (day + time for day in _DAYS for time in _TIMES) if sample else ():
        if pd.to_datetime(sample, format=spelling, errors="coerce").notna().any():
            moments = pd.to_datetime(list(cells), format=spelling, errors="coerce")
            read = zip(cells, moments.astype(str).tolist(), moments.notna(), strict=True)
            found[spelling] = {cell: text for cell, text, is_date in read if is_date}
    return found


def shortest_iso(text: str) -> str | None:
    """An ISO date or UTC time without the zeros that depend on the rest of its column."""
    if not (parts := _ISO.fullmatch(text)):
        return None
    time = f"{parts[2] or '00:00'}{parts[3] or ':00'}{(parts[4] or '').rstrip('0').rstrip('.')}"
    return parts[1] if time == "00:00:00" else f"{parts[1]} {time}"
