"""Writes CSV in which no text can become a spreadsheet formula."""

import re

import pandas as pd

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A spreadsheet may split on semicolons or tabs, and then ignores the quotes around a cell.
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "]*[-+=@＝＋－＠])|^(?=[\t\r\n])')


def to_csv(frame: pd.DataFrame) -> str:
    """The frame without its index. Text that could start a formula gets a leading apostrophe."""
    safe = frame.astype(object).map(_escaped).rename(columns=_escaped)
    return safe.to_csv(index=False, lineterminator="\n")


def _escaped(cell: object) -> object:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    text = str(cell).replace("\r\n", "\n").replace("\r", "\n")
    if pd.api.types.is_float(cell) or _NUMBER.fullmatch(text):
        return text
    return _FORMULA_START.sub("'", text)
