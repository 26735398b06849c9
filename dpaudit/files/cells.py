"""What a cell of delimited text says: a number, a truth value, a date, nothing, or just itself."""

import re
from collections.abc import Sequence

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
CODE = re.compile(r"0\d+")
DATE = re.compile(r"(\d{1,4}|[A-Za-z]{3,9})[-/. ]+(\d\d?|[A-Za-z]{3,9})[-/., ]+\d{2,4}([ T].*)?")
# Matches every cell that `is_value`, spaces and all, and is quick to pass over the others.
MAY_BE_VALUE = re.compile(
    rf"\s*+(?:[-+−(]?[\d.,][-+e\d.,{_SPACES}]*+\)?|[-+−]?inf(?:inity)?|{DATE.pattern}"
    rf"|{'|'.join(sorted({*MISSING, *TRUTH}))})\s*",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether a cell reads as data, and so is unlikely to be a column's name."""
    word = cell.lower()
    return word in MISSING or word in TRUTH or is_number(cell) or bool(DATE.fullmatch(cell))


def marks_shown(cells: Sequence[str]) -> set[str]:
    """The decimal marks with which all are numbers, if they are numbers or missing."""
    marks = set(NUMBER)
    for cell in map(str.strip, cells):
        if cell.lower() not in MISSING:
            marks = {mark for mark in marks if NUMBER[mark].fullmatch(cell)}
            if not marks or (cell[0] == "0" and CODE.fullmatch(cell)):
                return set()
    return marks


def number_of(cell: str, mark: str) -> int | float:
    """Exact if it is written as a whole number, and otherwise correctly rounded."""
    plain = cell.translate(_PLAIN[mark])
    if not plain.lstrip("+-").isdigit():
        return float(plain)
    return int(plain) or (-0.0 if plain[0] == "-" else 0)
