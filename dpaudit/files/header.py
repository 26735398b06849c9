"""Tells a header from a row of data, which must be neither shown nor left out."""

import enum
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from dpaudit.files.cells import MISSING, is_value

# The highest chance at which a row of data may look as odd as the first row does. The lower one
# is for tables with a column that may identify people.
_CHANCE, _CHANCE_WITH_IDENTIFIERS = 0.05, 0.01
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")


class FirstRow(enum.Enum):
    HEADER = enum.auto()
    DATA = enum.auto()
    PROBABLY_HEADER = enum.auto()  # words, which nothing sets apart from those below
    AMBIGUOUS = enum.auto()


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def judge_first_row(rows: Sequence[list[str]], expected: Collection[str]) -> FirstRow:
    """`expected` are names that the user gave."""
    first, *rest = rows
    below = [
        [row[i] for row in rest if i < len(row) and row[i].lower() not in MISSING]
        for i in range(len(first))
    ]
    counting = [str(i) for i in range(len(first))]
    if first == ["", *counting[:-1]]:  # pandas's names for an index and unnamed columns
        return FirstRow.HEADER
    if all(map(is_value, first)):
        only_decimals = all("." in cell for cells in below for cell in cells)
        is_odd = first == counting and only_decimals and len(rest) >= 10
        return FirstRow.AMBIGUOUS if is_odd else FirstRow.DATA
    words = [(name, cells) for name, cells in zip(first, below, strict=True) if not is_value(name)]
    if not rest or {folded(name) for name, _ in words} & set(map(folded, expected)):
        return FirstRow.HEADER
    among_words = [(name, cells) for name, cells in words if not _are_values(cells)]
    values = [name for name in first if name and is_value(name)]
    recurs = any(name in cells for name, cells in words)
    if len(among_words) < len(words):  # a word above numbers, dates or truth values
        if first in rest:
            return FirstRow.AMBIGUOUS
        is_like_data = any(_is_one_of(name, cells) for name, cells in among_words)
        has_no_letters = not any(_WORD.search(name) for name, cells in words if _are_values(cells))
        if recurs or is_like_data or has_no_letters or (values and not _are_years(values)):
            return FirstRow.PROBABLY_HEADER
        return FirstRow.HEADER
    if recurs:
        return FirstRow.DATA
    if values:
        return FirstRow.AMBIGUOUS
    is_apart = _stands_apart([(name, cells) for name, cells in words if cells])
    return FirstRow.HEADER if is_apart else FirstRow.PROBABLY_HEADER


def _are_values(cells: list[str]) -> bool:
    return 2 * sum(map(is_value, cells[:50])) > len(cells[:50])


def _are_years(names: list[str]) -> bool:
    """Or any whole numbers that count upwards, as the names of columns may."""
    if len(names) < 2 or not all(name.isdecimal() and len(name) < 9 for name in names):
        return False
    return list(map(int, names)) == list(range(int(names[0]), int(names[0]) + len(names)))


def _stands_apart(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether words that do not recur differ from those below, as no other row's would."""
    if any(_is_one_of(name, cells) for name, cells in columns):
        return False
    odd = [_shape(name) not in map(_shape, cells) for name, cells in columns]
    if 2 * sum(odd) > len(odd):
        return True
    if len({name[0].isupper() for name, _ in columns}) > 1:  # as cells are, and names are not
        return False
    unique = [name for name, cells in columns if _chance_of_new(cells) > 0.5]
    if any(odd):
        return len(unique) < len(columns) or 2 * sum(odd) == len(odd)
    chance = 1.0
    for _, cells in columns:
        chance *= _chance_of_new(cells)
    if not unique:
        return chance <= _CHANCE
    return chance <= _CHANCE_WITH_IDENTIFIERS and not any(" " in name for name in unique)


def _chance_of_new(cells: list[str]) -> float:
    """That a cell is the only one of its value: the share of such cells (Good 1953), with it."""
    return (list(Counter(cells).values()).count(1) + 1) / (len(cells) + 1)


def _shape(cell: str) -> str:
    """Aa for `Leeds`, Aa Aa for `Ann Marie Lee`, a9@a.a for `ann1@example.org`."""

    def case(word: re.Match[str]) -> str:
        return "A" if word[0].isupper() else "Aa" if word[0][0].isupper() else "a"

    return re.sub(r"( \w+)\1+", r"\1", re.sub(r"\d+", "9", _WORD.sub(case, cell[:100])))


def _is_one_of(name: str, cells: list[str]) -> bool:
    """Whether it is made as the cells are, in a way that names seldom are."""
    if re.search("[9@]", shape := _shape(name)) and shape in map(_shape, cells):
        return True
    start, space, _ = name.partition(" ")
    alike = [cell for cell in cells if cell.startswith(start + space) and _shape(cell) == shape]
    return bool(space) and 2 * len(alike) > len(cells)
