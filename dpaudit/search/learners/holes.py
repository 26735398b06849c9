"""Learns which floats one input's sampler skips, so that the other input's outputs can show there.

Outputs lie too far apart to outline the holes, so the sampler is guessed: a law, a round centre and
scale, and the size of its uniform. A wrong guess soon meets an output that it could not give.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dpaudit.outputs.features import Derived
from dpaudit.outputs.samplers import Law, Sampler, nearest_output
from dpaudit.privacy.inputs import Input
from dpaudit.search import policy
from dpaudit.search.learners.cuts import DOUBLE, EXACT
from dpaudit.search.learners.single import threshold
from dpaudit.search.learners.study import Learned, Study

_MEAN_DEVIATIONS: dict[Law, float] = {
    "Laplace": 1.0,
    "normal": math.sqrt(2 / math.pi),
    "logistic": 2 * math.log(2),
}
# A finer power of two covers the coarser ones. The others are those of C's `rand` and its kin.
_STEPS = np.array([*2.0 ** np.array([24, 32, 48, 52, 53]), 2**31 - 1, 2**32 - 1])
_TWO_DIGITS = np.arange(10, 100)
_FRACTIONS = np.unique(np.arange(1, 13)[:, None] / np.arange(1, 13))
_TESTED = 64  # outputs
_MOST_STEPS_IN_A_GAP = 4096


def learn(study: Study, inputs: Sequence[Input], epsilon: float) -> Iterator[Learned]:
    """`epsilon` is the claimed one, by which a scale is often divided."""
    table = study.shortlist
    if not len(table) or min(table.splits) < policy.HOLE_RUNS:
        return
    numbers = np.concatenate([[1.0], *map(_statistics, inputs)])
    rows = [row for row in np.argsort(-table.strength, kind="stable") if _is_double(study, row)]
    for row in rows[: policy.HOLE_COLUMNS]:
        sides = table.sides[0][row], table.sides[1][row]
        for side in sides:
            values, counts = np.unique(side[np.isfinite(side)], return_counts=True)
            if len(values) < _TESTED + 2:
                continue
            # An end of the range that repeats is a bound that clips it.
            values = values[int(counts[0] > 1) : len(values) - int(counts[-1] > 1)]
            if sampler := _grid(values) or _quantiles(values, numbers, epsilon):
                feature = Derived("skipped", (str(table.features[row]),), sampler=sampler)
                first, second = map(sampler.missed_by, sides)
                yield threshold(feature, (first, second), EXACT)
                return


def _is_double(study: Study, row: int) -> bool:
    return study.shortlist.tolerances[row].relative == DOUBLE.relative


def _statistics(data: Input) -> np.ndarray:
    """Numbers that noise may have been added to."""
    plain = isinstance(data.data, np.ndarray | int | float)
    if not plain or (array := np.asarray(data.data)).dtype.kind not in "iuf" or not array.size:
        return np.empty(0)
    return np.array([*array.flat[:64], array.sum(), array.mean(), array.size], float)


def _near(candidates: np.ndarray, estimate: float, error: float) -> np.ndarray:
    return np.unique(candidates[np.abs(candidates - estimate) < 4.5 * error])


def _decimal(digits: np.ndarray, power: float) -> np.ndarray:
    """Dividing by 10 rounds as a literal does, and multiplying by 0.1 does not."""
    return digits * 10.0**power if power > 0 else digits / 10.0**-power


def _quantiles(ordered: np.ndarray, numbers: np.ndarray, epsilon: float) -> Sampler | None:
    """The holes are widest far out, so the furthest outputs test each guess."""
    middle = ordered[len(ordered) // 2]
    sizes = np.abs(ordered - middle)
    deviation, noise = sizes.mean(), len(ordered) ** -0.5
    if not 0 < deviation < 1e100:
        return None
    furthest = ordered[np.argsort(-sizes, kind="stable")[:_TESTED]]
    power = np.floor(np.log10(10 * deviation * noise))
    rounded = _decimal(np.round(middle / 10.0**power) + np.arange(-8, 9), power)
    centres = _near(np.append(rounded, numbers), middle, 1.6 * deviation * noise)
    best, most = None, policy.HOLE_EVIDENCE
    for law, unit in _MEAN_DEVIATIONS.items():
        scale = deviation / unit
        power = np.floor(np.log10(scale))
        usual = [_decimal(_TWO_DIGITS, power + shift) for shift in (-2, -1, 0)]
        usual += [_decimal(_FRACTIONS, power + shift) for shift in (0, 1)]
        spans = np.append(np.arange(1, 11), np.abs(numbers))
        scales = _near(np.concatenate([*usual, spans / (epsilon or 1)]), scale, scale * noise)
        guesses = np.array(np.meshgrid(centres, scales, _STEPS)).reshape(3, -1, 1)
        for values in (furthest[:1], furthest[:4], furthest):
            distance, gap = nearest_output(law, values, *guesses)
            fits = (distance < 1).all(axis=1) & (gap[:, 0] > 4)
            guesses, gap = guesses[:, fits], gap[fits]
        # Any other output would fit with probability 2 / gap.
        evidence = np.log(np.maximum(gap / 2, 1)).sum(axis=1)
        if evidence.max(initial=0) > most:
            best, most = Sampler(law, *guesses[:, evidence.argmax(), 0].tolist()), evidence.max()
    return best


def _grid(ordered: np.ndarray) -> Sampler | None:
    """The largest step that divides the narrowest gaps, made exact on ever longer distances."""
    gaps, error = np.sort(np.diff(ordered)), 4 * np.spacing(np.abs(ordered[[0, -1]]).max())
    gaps = gaps[gaps > 64 * error]
    if len(gaps) < _TESTED:
        return None
    steps = gaps[0] / np.arange(1, _MOST_STEPS_IN_A_GAP)
    for gap in gaps[1:16]:
        slack = error * (1 + gap / gaps[0])
        steps = steps[(np.abs(gap - np.round(gap / steps) * steps) < slack) & (steps > 8 * slack)]
    if not len(steps):
        return None
    step, lengths = steps[0], np.sort(np.append(gaps, ordered[1:] - ordered[0]))
    lengths = lengths[lengths >= gaps[0]]
    _, firsts = np.unique(np.floor(np.log2(lengths)), return_index=True)
    for length in lengths[[*firsts, -1]]:
        step = length / np.round(length / step)
    sampler = Sampler("grid", float(ordered[np.abs(ordered).argmax()]), float(step))
    return None if sampler.missed_by(ordered[:: len(ordered) // _TESTED]).any() else sampler
