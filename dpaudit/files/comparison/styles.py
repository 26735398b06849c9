"""Finds text that one recording writes in a style of its own, which would pass for a leak."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from dpaudit.files.cells import folded, is_value
from dpaudit.files.columns import Coded

FEW_ROWS = 8  # rows, fewer than which cannot certify a leak
_SAMPLE = 4096

Sample = list[tuple[Any, int]]  # values, each with its number of rows


def difference(sides: tuple[Coded, Coded], *, exact: bool) -> str | None:
    """`exact` says that both are in one format, which keeps a string to its last space."""
    first, second = map(_sample, sides)
    ours, theirs = (common_kinds(tally(each, _form)) for each in (first, second))
    are_disjoint = ours and theirs and not ours & theirs
    if are_disjoint and (_stands_for(first, second, exact) or _stands_for(second, first, exact)):
        return "holds numbers, dates or truth values as text, in a form that one file lacks"
    if not exact and _differ_in_case_or_spaces(first, second):
        return "has its words in another case or spacing in each file"
    return None


def common_kinds(counts: Counter[Any]) -> set[Any]:
    """Without the rare ones, which show nothing of a file's conventions."""
    least = min(max(3, counts.total() / 100), max(counts.values(), default=0))
    return {kind for kind, count in counts.items() if count >= least}


def _stands_for(one: Sample, other: Sample, exact: bool) -> bool:
    """Whether the texts of one side may stand for the values of the other."""
    texts = [value for value, _ in one if type(value) is str]
    kinds = {_form(value) for value, _ in other} - {None}
    if exact:
        return any(map(is_value, texts)) and not any(type(value) is str for value, _ in other)
    return any(re.search(r"\d", text) for text in texts) or (bool(texts) and kinds == {bool})


def _differ_in_case_or_spaces(first: Sample, second: Sample) -> bool:
    ours: dict[str, Counter[str]] = defaultdict(Counter)
    theirs: dict[str, Counter[str]] = defaultdict(Counter)
    padded = []
    for sample, spellings in ((first, ours), (second, theirs)):
        words = [(value, count) for value, count in sample if type(value) is str]
        padded.append(common_kinds(tally(words, lambda word: word != word.strip())))
        for word, count in words:
            spellings[folded(word)][word] += count
    rows = sum(
        min(ours[word].total(), theirs[word].total())
        for word in ours.keys() & theirs.keys()
        if not common_kinds(ours[word]) & common_kinds(theirs[word])
    )
    return rows >= FEW_ROWS or (all(padded) and not padded[0] & padded[1])


def _sample(side: Coded) -> Sample:
    if len(side.values) > _SAMPLE:
        side = side[:: len(side) // _SAMPLE + 1].compact()
    return list(zip(side.values.tolist(), side.counts.tolist(), strict=True))


def tally(sample: Iterable[tuple[Any, int]], key: Callable[[Any], Any]) -> Counter[Any]:
    """The rows of each kind but None."""
    found: Counter[Any] = Counter()
    for value, count in sample:
        if (kind := key(value)) is not None:
            found[kind] += count
    return found


def _form(value: Any) -> Any:
    """What kind of thing a value is; for text with digits, its punctuation."""
    if value is None or (type(value) is float and math.isnan(value)):
        return None
    if type(value) is not str:
        return "number" if type(value) in (int, float) else type(value)
    value = value[:200].strip()
    return frozenset(re.findall(r"\W", value)) if re.search(r"\d", value) else str
