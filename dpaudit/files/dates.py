"""Dates, in one spelling whatever the file's."""

import re
from collections.abc import Sequence

import pandas as pd

_DAYS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y"),
]
_TIMES = ["", " %H:%M", " %H:%M:%S", "T%H:%M", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_SAMPLE = 64
_ISO = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?(\.\d+)?(?:Z|\+00(?::?00)?)?)?")


def readings(cells: Sequence[str]) -> dict[str, dict[str, str]]:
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
