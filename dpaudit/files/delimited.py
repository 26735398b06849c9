"""Reads CSV and its relatives."""

import logging
import re
from typing import Any

import numpy as np
import pandas as pd

from dpaudit.files.cells import MISSING, is_number, marks_shown
from dpaudit.files.columns import Cells, Coded, Columns, expanded, rows_of
from dpaudit.files.header import FirstRow, judge_first_row
from dpaudit.files.layout import Row, find_layout
from dpaudit.files.parsing import Rows, Text, are_blank
from dpaudit.files.source import Source, blocks

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+|inf)(e[-+]?\d+)?", re.IGNORECASE)
_TRUTHS = pd.CategoricalDtype(["", "true", "True", "TRUE", "false", "False", "FALSE"])


def read_delimited(source: Source) -> Columns:
    return columns_of(Text(source, *source.text(), separator=""))


def columns_of(text: Text) -> Columns:
    text, head, has_titles, top = find_layout(text)
    if not head:
        return Columns([], [])
    source, (line, first) = text.source, head[0]
    verdict = judge_first_row([cells for _, cells in head], source.expected)
    if verdict is FirstRow.AMBIGUOUS or (verdict is FirstRow.DATA and has_titles):
        raise source.error(
            "this is ambiguous: it may be the header or a row of data. Start the file with a "
            "header whose names are not numbers, and do not repeat it further down.",
            line,
        )
    has_header = verdict is not FirstRow.DATA
    names = first if has_header else [""] * len(first)
    if has_titles:
        logging.getLogger(__name__).warning("%s: skipped a title above line %d.", source.path, line)
    start = line + 1 + "".join(first).count("\n") if has_header else top
    end = _end_of_rows(text.data)
    if text.offset(start) >= end:
        return Columns([], [])
    rows, nan = _rows(text, start, end, head[has_header:], len(names))
    columns, lines, empty = _checked(rows, names, source)
    if len(lines) == len(empty):
        return Columns([], [])
    kept = [i for i, name in enumerate(names) if name or not are_blank(columns[i]).all()]
    _check_no_totals(columns, lines, empty, source)
    return Columns(
        [names[i] for i in kept],
        [columns[i] for i in kept],
        lines,
        separator=text.separator,
        nan=nan,
        empty_rows=empty,
        header_in_doubt=line if verdict is FirstRow.PROBABLY_HEADER else None,
    )


def _end_of_rows(data: bytes) -> int:
    tail = data[-4096:]
    filled = len(data) - len(tail) + len(tail.rstrip(b" \r\n"))
    return data.find(b"\n", filled) + 1 or len(data)


def _rows(text: Text, line: int, end: int, head: list[Row], width: int) -> tuple[Rows, str]:
    """pandas converts the columns of plain numbers, unless that changes what a cell says."""
    samples = [[cells[i] for _, cells in head if i < len(cells)] for i in range(width)]
    nan = next((c for cells in samples for c in cells if c and c.lower() in MISSING), "nan")
    types: dict[int, Any] = {}
    for i, cells in enumerate(samples):
        is_plain = all(cell == nan or _PLAIN_NUMBER.fullmatch(cell) for cell in cells[:100])
        if is_plain and cells and text.separator != ";":  # there, 1.234 may be over a thousand
            types[i] = None
        elif all(cell in _TRUTHS.categories for cell in cells):
            types[i] = _TRUTHS
        else:
            is_few = len(set(cells)) < 0.95 * len(cells) and not all(map(is_number, cells))
            types[i] = "category" if is_few else object
    rows = text.rows(line, end, types, nan)
    arrays = {i: cells for i, cells in enumerate(rows.columns) if not isinstance(cells, Coded)}
    texts = [cells for cells in rows.columns if isinstance(cells, Coded)]
    if arrays and {","} in (marks_shown(cells.values.tolist()) for cells in texts):
        changed = list(arrays)
    else:
        changed = [i for i, cells in arrays.items() if _may_be_rounded(cells)]
        whole = [i for i, cells in arrays.items() if _has_whole_number(cells)]
        changed += whole if whole and _has_odd_zero(text, text.offset(line)) else []
    if changed:
        rows = text.rows(line, end, types | dict.fromkeys(changed, object), nan)
    return rows, nan


def _may_be_rounded(cells: np.ndarray) -> bool:
    """A long integer among decimals or missing values."""
    return (
        cells.dtype.kind == "f" and np.isfinite(cells[(cells >= 2**53) | (cells <= -(2**53))]).any()
    )


def _has_whole_number(cells: np.ndarray) -> bool:
    parts = np.array_split(cells, len(cells) // 2**15 + 1)
    return any((part == np.rint(part)).any() for part in parts)


def _has_odd_zero(text: Text, start: int) -> bool:
    """Whether a cell is like 007 or -0, whose zero or sign pandas may have dropped."""
    ends = b"\n\n" + text.data[start : start + 4], text.data[-4:] + b"\n"
    for data in (*ends, memoryview(text.data)[start:]):
        for codes in blocks(data, overlap=3):
            edge = (codes <= ord('"')) | (codes == ord(text.separator))
            digit = codes - np.uint8(ord("0")) < 10
            code = edge[1:-2] & digit[3:]
            signed = edge[:-3] & (codes[1:-2] == ord("-")) & edge[3:]
            if ((codes[2:-1] == ord("0")) & (code | signed)).any():
                return True
    return False


def _checked(rows: Rows, names: list[str], source: Source) -> tuple[list[Cells], Any, np.ndarray]:
    """The columns without empty lines, each row's line, and the rows of separators alone."""
    columns, lines, widths = rows
    width = len(names)
    if widths is None and len(columns) == width:
        return columns, lines, np.empty(0, int)
    lines = np.asarray(lines)
    widths = np.full(len(lines), len(columns)) if widths is None else widths
    blank = np.array([are_blank(cells) for cells in columns])
    is_empty = np.logical_and.reduce(blank)
    gaps = np.flatnonzero(np.trim_zeros(widths, "b") == 0)
    if width == 1 and len(gaps):
        raise source.error(
            "an empty line is ambiguous in a file of one column: it may be a missing value. "
            "Delete the line, or write NA on it.",
            lines[gaps[0]],
        )
    needed = max((i + 1 for i, name in enumerate(names) if name), default=width)
    if (wrong := ~is_empty & ((widths < needed) | ~blank[width:].all(axis=0))).any():
        raise source.error(
            f"the row has {widths[wrong][0]} cell(s) where the table has {width} column(s). "
            "Complete or delete it, and quote cells that contain the separator.",
            lines[wrong][0],
        )
    kept = widths > 0
    empty = np.flatnonzero((is_empty & (np.maximum(widths, width) > 1))[kept])
    return [rows_of(cells, kept) for cells in columns[:width]], lines[kept], empty


def _check_no_totals(columns: list[Cells], lines: Any, empty: np.ndarray, source: Source) -> None:
    row = len(lines) - 1 - int(np.sum(empty == np.arange(len(lines) - len(empty), len(lines))))
    last = [str(expanded(cells[[row]])[0]).strip() for cells in columns]
    for cell, cells in zip(last, columns, strict=True):
        is_once = isinstance(cells, Coded) and np.sum(cells.codes == cells.codes[row]) == 1
        if _TOTAL.fullmatch(cell) and any(map(is_number, last)) and is_once:
            raise source.error(
                "this looks like a row of totals. Delete it, or move it up if it is a record.",
                lines[row],
            )
