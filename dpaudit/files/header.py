"""Tells a header from a row of data, which must be neither shown nor left out."""

import enum
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from dpaudit.files.cells import MISSING, is_value

# The highest chance at which a row of data may be as odd as the first row is. The lower one is
# for tables with a column that may identify people.
_CHANCE, _CHANCE_WITH_IDENTIFIERS = 0.05, 0.01
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
_DIGITS = re.compile(r"\d+")
_FULL_NAME = re.compile(r"Aa?\W.*Aa?\W?")  # as a shape

Column = tuple[str, list[str]]  # its first cell, and those below that are not missing


class FirstRow(enum.Enum):
    HEADER = enum.auto()
    DATA = enum.auto()
    PROBABLY_HEADER = enum.auto()  # too like the rows below it to be shown
    AMBIGUOUS = enum.auto()


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def judge_first_row(rows: Sequence[list[str]], expected: Collection[str]) -> FirstRow:
    """`expected` are names that the user gave."""
    first, *rest = rows
    columns = [
        (name, [row[i] for row in rest if i < len(row) and row[i].lower() not in MISSING])
        for i, name in enumerate(first)
    ]
    counting = [str(i) for i in range(len(first))]
    if first == ["", *counting[:-1]]:  # pandas's names for an index and unnamed columns
        return FirstRow.HEADER
    if all(map(is_value, first)):
        only_decimals = all("." in cell for _, cells in columns for cell in cells)
        is_odd = first == counting and only_decimals and len(rest) >= 10
        return FirstRow.AMBIGUOUS if is_odd else FirstRow.DATA
    words = [(name, cells) for name, cells in columns if not is_value(name)]
    values = [(name, cells) for name, cells in columns if name and is_value(name)]
    if not rest or {folded(name) for name, _ in words} & set(map(folded, expected)):
        return FirstRow.HEADER
    recurs = any(name in cells for name, cells in words)
    if above_values := [name for name, cells in words if _are_values(cells)]:
        if first in rest:
            return FirstRow.AMBIGUOUS
        # Unless they stand for missing values, as in `Ann Lee,unknown,70.5`.
        is_header = not recurs and any(map(_WORD.search, above_values))
        if len(set(above_values)) == 1:
            is_header &= all(map(_is_label, values)) and not any(map(_is_like_its_cells, words))
            is_header &= above_values[0][0].isupper() or not any(map(_is_full_name, words))
    elif recurs:
        return FirstRow.DATA
    elif values:
        return FirstRow.AMBIGUOUS
    else:
        is_header = _stands_apart([(name, cells) for name, cells in words if cells])
    return FirstRow.HEADER if is_header else FirstRow.PROBABLY_HEADER


def _stands_apart(columns: list[Column]) -> bool:
    """Whether words that do not recur differ from those below, as no other row's would."""
    if any(map(_is_like_its_cells, columns)):
        return False
    one_case = len({name[0].isupper() for name, _ in columns}) == 1  # names have, cells need not
    if any(map(_is_full_name, columns)):  # or `Full Name`, if `Ward` is above `skin`
        return one_case and any(
            re.fullmatch(r"Aa( a| Aa)*", _shape(name)) and all(c[0].islower() for c in cells)
            for name, cells in columns
        )
    odd = sum(_shape(name) not in map(_shape, cells) for name, cells in columns)
    if 2 * odd > len(columns) or not one_case:
        return 2 * odd > len(columns)
    chances = [_chance_of_new(cells) for _, cells in columns]
    if odd:
        return min(chances) <= 0.5 or 2 * odd == len(columns)
    return math.prod(chances) <= (_CHANCE if max(chances) <= 0.5 else _CHANCE_WITH_IDENTIFIERS)


def _chance_of_new(cells: list[str]) -> float:
    """That a cell is the only one of its value: the share of such cells (Good 1953), with it."""
    return (list(Counter(cells).values()).count(1) + 1) / (len(cells) + 1)


def _shape(cell: str) -> str:
    """Aa for `Leeds`, Aa Aa for `Ann Marie Lee`, a9@a.a for `ann1@example.org`."""

    def case(word: re.Match[str]) -> str:
        return "A" if word[0].isupper() else "Aa" if word[0][0].isupper() else "a"

    return re.sub(r"( \w+)\1+", r"\1", _DIGITS.sub("9", _WORD.sub(case, cell[:100])))


def _are_values(cells: list[str]) -> bool:
    return 2 * sum(map(is_value, cells[:50])) > len(cells[:50])


def _is_label(column: Column) -> bool:
    """A number, such as a year, that is written unlike all below it."""
    name, cells = column
    return name.isdecimal() and not any(c.isdecimal() and len(c) == len(name) for c in cells)


def _is_full_name(column: Column) -> bool:
    name, cells = column
    if not _FULL_NAME.fullmatch(_shape(name)):
        return False
    return 2 * sum(bool(_FULL_NAME.fullmatch(_shape(cell))) for cell in cells) > len(cells)


def _is_like_its_cells(column: Column) -> bool:
    """In a way that a name seldom is: as an address, a serial number, or `Patient A`."""
    name, cells = column
    if re.search(r"\w@\w", name):
        return True
    if _DIGITS.search(name):
        if re.search(r"\d{3}| \d", name) and _shape(name) in map(_shape, cells):
            return True
        return _DIGITS.sub("9", name) in (_DIGITS.sub("9", cell) for cell in cells)
    start, space, _ = name.partition(" ")
    alike = [c for c in cells if space and c.startswith(start + " ") and _shape(c) == _shape(name)]
    return 2 * len(alike) > len(cells)
