"""Tells a header from a row of data, which must be neither shown nor left out."""

import enum
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from dpaudit.files.cells import DATE, MISSING, folded, is_value

_CHANCE = 0.05  # the accepted probability that a row of data is as unusual as a header
_MANY = 10  # rows, whose common trait is unlikely to be chance
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")
# What people type for a number that they lack: no word, or one of these.
_NO_ANSWER = re.compile(r"(?i)[\W\d_]*|[<>~≤≥]?\d.*|n\W[ad]\W?|unknown|missing|refused|not .*")

Column = tuple[str, list[str]]  # its first cell, and those below that are not missing


class FirstRow(enum.Enum):
    HEADER = enum.auto()
    DATA = enum.auto()
    EITHER = enum.auto()  # words above words, which read as well in both ways
    PROBABLY_HEADER = enum.auto()  # above numbers, but too like a row to be shown
    AMBIGUOUS = enum.auto()


def classify_first_row(rows: Sequence[list[str]], expected: Collection[str]) -> FirstRow:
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
        has_integers = any(cell.lstrip("-").isdecimal() for _, cells in columns for cell in cells)
        is_numbering = first == counting and not has_integers and len(rest) >= _MANY
        return FirstRow.PROBABLY_HEADER if is_numbering else FirstRow.DATA
    words = [(name, cells) for name, cells in columns if not is_value(name)]
    values = [(name, cells) for name, cells in columns if name and is_value(name)]
    if not rest or {folded(name) for name, _ in words} & set(map(folded, expected)):
        return FirstRow.HEADER
    if above_values := {name for name, cells in words if _are_values(cells)}:
        if first in rest:
            return FirstRow.AMBIGUOUS
        is_header = all(map(_is_period_name, values)) and _are_names(above_values, words)
        return FirstRow.HEADER if is_header else FirstRow.PROBABLY_HEADER
    if any(name in cells for name, cells in words):
        return FirstRow.DATA
    if values:
        return FirstRow.AMBIGUOUS
    is_header = _differ_from_cells([(name, cells) for name, cells in words if cells])
    return FirstRow.HEADER if is_header else FirstRow.EITHER


def _are_names(above_values: set[str], words: list[Column]) -> bool:
    """Whether words above numbers name columns, unlike those of `Ann Lee,pending,?`."""
    names = [name for name in above_values if not _NO_ANSWER.fullmatch(name)]
    if len(names) > 1:
        return True
    ranges = [name for name in above_values if name[0].isdigit()]  # as in `ward,0-17,18-64`
    if not (names or len(ranges) > 1) or any(map(_is_like_its_cells, words)):
        return False
    return any(not name[0].islower() for name in names) or not any(map(_may_name_a_person, words))


def _differ_from_cells(columns: list[Column]) -> bool:
    """Whether words differ from the words below them, as no other row's would."""
    # A header is written in one case, acronyms apart, where a row has that of each column.
    alike = [column for column in columns if _case(column[0]) != "A"] or columns
    if len({_case(name) for name, _ in alike}) != 1 or any(map(_is_like_its_cells, columns)):
        return False
    if any(map(_may_name_a_person, columns)):
        return any(_are_names({name}, columns) for name, cells in alike if _are_figures(cells))
    chances = [_chance_of_unique(cells) for _, cells in columns]
    return (max(chances) <= 0.5 and math.prod(chances) <= _CHANCE) or any(
        len(cells) > 1 and (_case(name) not in map(_case, cells) or _is_plainer(name, cells))
        for name, cells in alike
    )


def _chance_of_unique(cells: list[str]) -> float:
    """The probability that one more cell differs from all of these (Good 1953, smoothed)."""
    return (list(Counter(cells).values()).count(1) + 1) / (len(cells) + 1)


def _case(cell: str) -> str:
    return "A" if cell.isupper() else "Aa" if any(w[0].isupper() for w in cell.split()) else "a"


def _shape(cell: str) -> str:
    """Aa for `Leeds`, Aa Aa for `Ann Lee`, a9@a.a for `ann1@example.org`."""
    return re.sub(r"\d+", "9", _WORD.sub(lambda word: _case(word[0]), cell[:100]))


def _are_values(cells: list[str]) -> bool:
    return 2 * sum(map(is_value, cells[:50])) > len(cells[:50])


def _are_figures(cells: list[str]) -> bool:
    """Whether the cells have no words, as $5, 120/80 and 555-0100 have none."""
    return not any(map(_WORD.search, cells))


def _is_plainer(name: str, cells: list[str]) -> bool:
    """A word above codes, above addresses, or above many cells of several words."""
    mark = re.compile(r"[\d@ ]" if len(cells) >= _MANY else r"[\d@]")
    return not mark.search(name) and all(map(mark.search, cells))


def _is_period_name(column: Column) -> bool:
    """A year or a date that is written unlike all below it."""
    name, cells = column
    if name.isdecimal():
        return not any(c.isdecimal() and (len(c) == len(name) or len(name) != 4) for c in cells)
    return bool(DATE.fullmatch(name)) and not any(map(DATE.fullmatch, cells))


def _may_name_a_person(column: Column) -> bool:
    name, cells = column
    if _case(name) not in map(_case, cells) or _is_plainer(name, cells):
        return False
    is_full_name = " " in name and 2 * sum(" " in cell for cell in cells) > len(cells)
    return is_full_name or (_case(name) != "a" and _chance_of_unique(cells) > 0.5)


def _is_like_its_cells(column: Column) -> bool:
    """Whether the first cell is an address, a serial number or a `Patient A` like those below."""
    name, cells = column
    if re.search(r"\w@\w", name) or name.casefold() in map(str.casefold, cells):
        return True
    if re.search(r"\d", name):
        return _shape(name) in map(_shape, cells)
    start, space, _ = name.partition(" ")
    alike = [c for c in cells if space and c.startswith(start + " ") and _shape(c) == _shape(name)]
    return 2 * len(alike) > len(cells)
