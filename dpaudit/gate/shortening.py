"""Fewer digits for a learned event, so that a baseline stays small.

The short event is another event, with nearly the same leak. It is counted afresh, so no bound
depends on how near it is.
"""

import math

import numpy as np
from msgspec.structs import replace

from dpaudit.outputs.events import Event, Linear, Lookup, Rules, Steps

_FEW = 32  # with no more numbers than this, a tie with the threshold could matter
_DIGITS = 4


def shortened(event: Event) -> Event:
    score = event.score
    match score:
        case Linear() if len(score.weights) > _FEW:
            return _short_linear(event, score)
        case Steps() if len(score.heights) > _FEW:
            heights = tuple(tuple(map(_rounded, row)) for row in score.heights)
            return replace(event, score=replace(score, heights=heights))
        case Rules() if score.trees > 1 and len(score.rules) > _FEW:
            rules = tuple(replace(rule, height=_rounded(rule.height)) for rule in score.rules)
            return replace(event, score=replace(score, rules=rules))
        case Lookup() if len(score.cells) > _FEW:
            return _short_table(event, score)
    return event


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")


def _short_linear(event: Event, score: Linear) -> Event:
    """Limits keep digits relative to their span, since outputs may lie far from zero."""
    columns = []
    for weight, *values in zip(score.weights, score.lows, score.highs, score.fills, strict=True):
        span = values[1] - values[0]
        if 0 < span < 1e100:
            places = _DIGITS - math.ceil(math.log10(span))
            columns.append((_rounded(weight), *(round(value, places) for value in values)))
        else:
            columns.append((weight, *values))
    weights, lows, highs, fills = zip(*columns, strict=True)
    centres = np.add(lows, highs) / 2
    shift = np.nansum(np.subtract(weights, score.weights) * centres)
    short = replace(score, weights=weights, lows=lows, highs=highs, fills=fills)
    return replace(event, score=short, threshold=event.threshold + float(shift))


def _short_table(event: Event, score: Lookup) -> Event:
    """Exact: only the cells across the threshold from the unlisted ones need listing."""
    unlisted_above = event.threshold <= 0
    cells = tuple(
        cell
        for cell, height in zip(score.cells, score.heights, strict=True)
        if (height >= event.threshold) != unlisted_above
    )
    if not cells:
        return event
    short = replace(score, cells=cells, heights=(1.0,) * len(cells))
    return Event(short, 1.0, event.above != unlisted_above)
