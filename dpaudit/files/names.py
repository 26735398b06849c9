"""Keeps a sensitive table's data out of the names of its columns, which results show."""

import logging
from collections import Counter
from dataclasses import replace

from dpaudit.files.columns import Coded, Columns
from dpaudit.files.header import folded
from dpaudit.files.source import SourceFile

_NEARLY_ALL = 0.9
_FEWEST_LINES = 5  # with an optional key, below which it may be one person's


def without_data_in_names(columns: Columns, source: SourceFile) -> Columns:
    if line := columns.header_in_doubt:
        if source.sensitive:
            raise source.error(
                "this is ambiguous: it may be the header or a row of data, which must not be "
                "shown. Start the file with a header that is written unlike the cells, such as in "
                "capitals. If it has one, naming any column with --unit or --field confirms it.",
                line,
            )
        logging.getLogger(__name__).warning("%s: took line %d for the header.", source.path, line)
    if source.sensitive and columns.key_orders is not None:
        return replace(columns, names=_safe_keys(columns.names, columns.key_orders, source))
    return columns


def _safe_keys(names: list[str], orders: Coded, source: SourceFile) -> list[str]:
    """Most records have a field's key, and few have a person's."""
    counted: Counter[str] = Counter()
    for keys, count in zip(orders.values, orders.counts.tolist(), strict=True):
        counted.update(dict.fromkeys(keys, count))
    counts, lines = list(counted.values()), len(orders)
    fields = sum(count >= max(_NEARLY_ALL * lines, 2) for count in counts)
    if not fields:
        raise source.error(
            "no key is on nearly all lines, so the keys may be data, which results would show as "
            'names of columns. Give every line the same keys, as in {"person": …, "age": …}.'
        )
    optional = sum(2 * count <= lines for count in counts)
    least = min(_FEWEST_LINES if optional <= fields else lines, lines // 2 + 1)
    expected = set(map(folded, source.expected))
    safe = [
        name if count >= least or folded(name) in expected else f"column_{i}"
        for i, (name, count) in enumerate(zip(names, counts, strict=True), 1)
    ]
    if len(set(safe)) < len(safe):
        raise source.error("a key is named like an unnamed column, such as column_2. Rename it.")
    if safe != names:
        logging.getLogger(__name__).warning(
            "%s: keys that few lines have may be data, so their columns are named by number. "
            "To keep a key, give it to every line, with null where it is missing.",
            source.path,
        )
    return safe
