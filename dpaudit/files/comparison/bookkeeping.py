"""Tells the columns that number, date or label recorded runs from those that are their output."""

import re

import numpy as np

from dpaudit.files.columns import Cells, Coded, expanded

_HEAD = 1024
_FEWEST_ROWS = 20  # rows, below which a pattern may be chance
_NAME = re.compile(
    r"(.*[ _.-])?(id|uuid|guid|idx|seed|time|timestamp|date|datetime)|unnamed.*|__index_level.*"
    r"|(index|i|row|line|run|trial|rep|iter|iteration|side|dataset|input|file|worker|batch)"
    r"([ _.-]?(id|no|num|number|index|name))?",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d")
_EPOCHS = [(1e9 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # the years 2001 to 2096


def is_counter(cells: Cells) -> bool:
    """Whether the cells count the rows, in any order, as independent runs would not."""
    if isinstance(cells, Coded):
        return False
    head = cells[:_HEAD]
    if cells.dtype.kind not in "iuf" or len(np.unique(head)) < max(len(head), _FEWEST_ROWS):
        return False
    if not np.isfinite(head).all():
        return False
    if not (_evenly_spaced(head) or (head == np.rint(head)).all()):
        return False
    ordered = np.sort(cells).astype(float)
    # Draws from R whole numbers all differ with probability under exp(−n(n − 1) / 2R).
    is_dense = len(cells) ** 2 > 40 * (ordered[-1] - ordered[0] + 1)
    return _evenly_spaced(ordered) or bool(is_dense and (np.diff(ordered) >= 1).all())


def _evenly_spaced(cells: np.ndarray) -> bool:
    steps = np.diff(cells.astype(float))
    return bool(steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0))


def why_not_output(name: str, first: Cells, second: Cells) -> str | None:
    """What one of several columns looks like, if not like an output."""
    if _NAME.fullmatch(name):
        return "a record of how the runs were made, by its name"
    if _is_time(first) or _is_time(second):
        return "a timestamp"
    heads = [set(map(repr, expanded(cells[:_HEAD]).tolist())) for cells in (first, second)]
    if len(heads[0]) == len(heads[1]) == 1 and heads[0] != heads[1]:
        constant = _is_constant(first) and _is_constant(second)
        return "a label of the side: it has one value in each file" if constant else None
    if all(isinstance(cell, str) for cell in expanded(first[:_HEAD])):
        unique = len(heads[0]) == len(first[:_HEAD]) >= _FEWEST_ROWS
        return "an identifier: its texts all differ" if unique else None
    if isinstance(first, Coded) or isinstance(second, Coded):
        return None
    if _rises(first) and _rises(second) and (first[-1] < second[0] or second[-1] < first[0]):
        return "a clock: it rises through one file and then through the other"
    return None


def _is_constant(cells: Cells) -> bool:
    distinct = set(map(repr, cells.values)) if isinstance(cells, Coded) else np.unique(cells)
    return len(distinct) == 1


def _is_time(cells: Cells) -> bool:
    head = expanded(cells[:_HEAD])
    if head.dtype.kind not in "iuf":
        return all(isinstance(cell, str) and _DATE.match(cell) for cell in head)
    return any(low < head.min() and head.max() < high for low, high in _EPOCHS)


def _rises(cells: np.ndarray) -> bool:
    return cells.dtype.kind in "iuf" and bool((cells[1:] >= cells[:-1]).all())
