"""The columns of text and bytes: the whole, each character, and the numbers written in it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dpaudit.outputs.collector import LAST_ITEMS, ColumnCollector, padded
from dpaudit.outputs.columns import MAX_COLUMNS
from dpaudit.outputs.low_bits import NUMBER, without_low_bits
from dpaudit.outputs.names import calls, element_names, names_from_end
from dpaudit.outputs.snapshots import EXCERPT

_LAST_CHARACTERS = 32
_LABELLED = re.compile(rf"\b([A-Za-z_]{{1,32}})[ :=\"']{{1,4}}({NUMBER.pattern})", re.ASCII)


def add_texts(
    columns: ColumnCollector,
    path: str,
    runs: np.ndarray,
    values: Sequence[Any],
    read_by_marker: Callable[[str, np.ndarray, list[dict[str, Any]]], None],
) -> None:
    """`read_by_marker` is handed each run's numbers, under the words that precede them."""
    position_of = {text: i for i, text in enumerate(dict.fromkeys(values))}
    of = np.fromiter(map(position_of.__getitem__, values), np.intp, len(values))
    is_text = isinstance(values[0], str)
    written = [text if is_text else text.decode("latin-1") for text in position_of]
    rounded = list(map(without_low_bits, written))

    def add(name: str, numbers: Sequence[float]) -> None:
        columns.table((name,), runs, np.array([numbers], dtype=float), of)

    lengths = list(map(len, rounded))
    add(f"len({path})", lengths)
    columns.note_lengths(lengths)
    if columns.needs(f"text({path})"):
        whole = rounded if is_text else [text.encode("latin-1") for text in rounded]
        add(f"text({path})", [columns.code(repr(text)) for text in whole])
    if max(lengths) > MAX_COLUMNS:
        columns.note_too_large(path, max(lengths))
        kept = [slice(EXCERPT if length > MAX_COLUMNS else None) for length in lengths]
        rounded, written = (list(map(str.__getitem__, t, kept)) for t in (rounded, written))
    longest = max(map(len, rounded))
    if longest > _LAST_CHARACTERS:
        columns.bulk = max(columns.bulk, longest)
    if columns.needs(f"ord({path}[", names := calls("ord", element_names(path, (longest,)))):
        columns.table(names, runs, _code_points(rounded), of)
    if columns.needs_rereading(f"ord({path}[-"):
        last = _code_points([text[: -_LAST_CHARACTERS - 1 : -1] for text in rounded])
        columns.table(calls("ord", names_from_end(path, len(last))), runs, last, of)
    if columns.needs(numbers := f"numbers({path})"):
        found = [list(map(float, NUMBER.findall(text))) for text in written]
        table = padded(found)
        columns.table(element_names(numbers, (len(table),)), runs, table, of)
        if columns.needs_rereading(f"{numbers}[-"):
            last = padded([each[: -LAST_ITEMS - 1 : -1] for each in found])
            columns.table(names_from_end(numbers, len(last)), runs, last, of)
    if columns.needs_rereading(f"labelled({path})"):
        labelled = [{word: float(n) for word, n in _LABELLED.findall(text)} for text in written]
        read_by_marker(f"labelled({path})", runs, [labelled[at] for at in of.tolist()])
    if columns.needs(f"template({path})"):
        add(f"template({path})", [columns.code(repr(NUMBER.sub("#", t))) for t in written])


def _code_points(texts: Sequence[str]) -> np.ndarray:
    joined = "".join(texts).encode("utf-32-le", errors="surrogatepass")
    return padded(texts, np.frombuffer(joined, "<u4"), np.float32)  # exact up to 2²⁴
