"""Matches the columns of two recordings, so that how they were saved cannot pass for a leak."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dpaudit.errors import UsageError
from dpaudit.files.cells import folded
from dpaudit.files.columns import Cells, Coded, expanded, objects
from dpaudit.files.comparison import bookkeeping, precision
from dpaudit.files.comparison.spellings import MERGED, Comparison
from dpaudit.files.comparison.styles import FEW_ROWS
from dpaudit.files.names import UNNAMED, find_name, listed
from dpaudit.files.recordings import Recording, read_recording

Recordings = tuple[Recording, Recording]
Sides = tuple[Cells, Cells]


class Matched(NamedTuple):
    columns: dict[str, Sides]
    shown: list[str]  # those of their names that cannot be data
    notes: list[str]


def match(
    first: Recording, second: Recording, named: Sequence[str], *, ideal: bool, as_written: bool
) -> Matched:
    """The output columns. `ideal` exempts low bits; `as_written` says both were saved alike."""
    both = f"{first.name} and {second.name}"
    matched = Matched({}, [], [])
    recordings = _with_first_rows_as_runs((first, second))
    recordings = first, second = _without_padding(recordings, as_written, matched.notes)
    shown = _names_to_show(recordings, named)
    pairs = _paired_names(recordings, named, shown)
    cells = [dict(zip(each.columns.names, each.columns.cells, strict=True)) for each in recordings]
    numbers = {name: i for i, name in enumerate(first.columns.names, 1)}
    for name, other in pairs:
        label = repr(name) if name in shown else str(numbers[name])
        same_format = first.storage[name] == second.storage[other]
        comparison = Comparison(recordings, label, same_format, as_written, matched.notes)
        sides = comparison.unified(cells[0][name], cells[1][other])
        if any(map(bookkeeping.is_counter, sides)):
            looks: str | None = "a row number"
        else:
            looks = None if named or len(pairs) == 1 else bookkeeping.why_not_output(name, *sides)
        if looks:
            raise UsageError(
                f"{both}: column {label} looks like {looks}. Name the columns that the mechanism "
                "returned, each with --column NAME. The columns are "
                f"{listed(first.columns.names, shown)}."
            )
        if not as_written:
            comparison.check_precision(*sides, ideal)
        matched.columns[name] = sides
        matched.shown.extend([name] if name in shown else [])
    if not named and (orders := _key_orders(recordings, as_written, matched.notes)):
        matched.columns[" order of keys"] = orders  # no column's name starts with a space
    if first.sha256 == second.sha256 or all(_is_copy(*s) for s in matched.columns.values()):
        raise UsageError(
            f"{both} hold the same outputs. Give the runs on one input, and those on its neighbour."
        )
    return matched


def _with_first_rows_as_runs(recordings: Recordings) -> Recordings:
    """A first row that may be the header is a run, unless the other file starts with it too."""
    ours, theirs = ({folded(name) for name in each.columns.names} for each in recordings)
    if ours & theirs:
        return recordings
    first, second = (
        read_recording(replace(each.source, keeps_first_row=True))
        if each.columns.header_in_doubt
        else each
        for each in recordings
    )
    return first, second


def _without_padding(recordings: Recordings, as_written: bool, notes: list[str]) -> Recordings:
    """A row of separators alone is a spreadsheet's padding, or a run that returned nothing."""
    empty = [each.columns.empty_rows for each in recordings]
    if as_written or not any(map(len, empty)):
        return recordings
    if max(map(len, empty)) < FEW_ROWS:
        notes.append(f"{sum(map(len, empty))} row(s) with no value at all were left out.")
        first, second = (replace(r, columns=r.columns.without_empty_rows()) for r in recordings)
        return first, second
    for recording, rows in zip(recordings, empty, strict=True):
        if not len(rows) or rows[0] + len(rows) == len(recording.columns.cells[0]):
            raise UsageError(
                f"{recordings[0].name} and {recordings[1].name} have {len(empty[0]):,} and "
                f"{len(empty[1]):,} rows with no value at all. If those are padding, delete them. "
                "If they are runs that returned nothing, add --as-written."
            )
    return recordings


def _names_to_show(recordings: Recordings, named: Sequence[str]) -> set[str]:
    """The names that cannot be output, as keys are, or a first row that only one file has."""
    first, second = (each.columns for each in recordings)
    names = {*first.names, *second.names}
    if not recordings[0].sensitive:
        return names
    safe = {*named, UNNAMED, *(f"column_{i + 1}" for i in range(len(names)))}
    if not any(each.key_orders is not None or each.header_in_doubt for each in (first, second)):
        safe |= set(map(folded, first.names)) & set(map(folded, second.names))
    safe = set(map(folded, safe))
    return {name for name in names if folded(name) in safe}


def _paired_names(
    recordings: Recordings, named: Sequence[str], shown: set[str]
) -> list[tuple[str, str]]:
    def find(recording: Recording, name: str) -> str:
        return find_name(recording.columns.names, name, recording.source.path, shown=shown)

    first, second = recordings
    if named:
        return list(dict.fromkeys((find(first, name), find(second, name)) for name in named))
    ours, theirs = first.columns.names, second.columns.names
    doubts = [each for each in recordings if each.columns.header_in_doubt]
    if doubts and set(map(folded, ours)) != set(map(folded, theirs)):
        raise doubts[0].source.error(
            "this is ambiguous: it may be the header or a run. Give both files the same header.",
            doubts[0].columns.header_in_doubt,
        )
    if len(ours) == len(theirs) == 1 and UNNAMED in ours + theirs:
        return [(ours[0], theirs[0])]
    try:
        pairs = [(name, find(second, name)) for name in ours]
    except UsageError:
        pairs = []
    if sorted(other for _, other in pairs) != sorted(theirs):
        raise UsageError(
            f"The columns differ: those of {first.name} are {listed(ours, shown)}, and those of "
            f"{second.name} are {listed(theirs, shown)}. Give both the same names, or choose with "
            "--column NAME."
        )
    return pairs


def _key_orders(recordings: Recordings, as_written: bool, notes: list[str]) -> Sides | None:
    """The order of a record's keys is output, unless each file has a single one."""
    first, second = (each.columns.key_orders for each in recordings)
    if first is None or second is None or _has_one_order([*first.values, *second.values]):
        return None
    if not as_written and _has_one_order(first.values) and _has_one_order(second.values):
        notes.append(f"The two files have their keys in different orders. {MERGED}")
        return None
    ours, theirs = (
        replace(each, values=objects(map(repr, each.values))) for each in (first, second)
    )
    return ours, theirs


def _has_one_order(orders: Any) -> bool:
    return len(set(map(frozenset, orders))) == len(set(orders))


def _is_copy(first: Any, second: Any) -> bool:
    """Whether the cells are equal; in any order, if they are too varied for that to be chance."""
    if len(first) != len(second):
        return False
    if isinstance(first, Coded):
        return all(
            repr(expanded(first[rows]).tolist()) == repr(expanded(second[rows]).tolist())
            for rows in (slice(start, start + 1024) for start in range(0, len(first), 1024))
        )
    if first.dtype.kind == "f" and first.max() == second.max():
        ordered = np.sort(first)
        if len(np.unique(ordered)) >= precision.MANY_VALUES:
            first, second = ordered, np.sort(second)
    return first[:1024].tobytes() == second[:1024].tobytes() and first.tobytes() == second.tobytes()
