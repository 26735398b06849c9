"""Claimed beside certified, for many audits in one plot."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dpaudit.report import canvas
from dpaudit.report.canvas import ALLOWED, BLUE, CLAIM_LINE, GREY, RED, Plot
from dpaudit.report.entries import Sweep
from dpaudit.result import Result, words

_MOST_NAMED = 20  # more audits are drawn as a cloud, and named by the table alone
_MARKS = {
    "violated": ("X", RED, 8),
    "no_violation_found": ("o", BLUE, 6),
    "inconclusive": ("s", GREY, 5),
}
_TITLE = "Claimed beside certified"


def comparison(
    names: Sequence[str], results: Sequence[Result], baselines: Sequence[float | None]
) -> Plot:
    claimed, certified = _numbers(results)
    before = np.array(baselines, float)
    both = np.r_[claimed, certified]
    measure = _measure(results)
    if len(results) <= _MOST_NAMED:
        axes, scaled = canvas.labelled_rows(measure, names), "x"
        rows = np.arange(len(results))
        axes.barh(rows, claimed, 0.34, color=ALLOWED)
        axes.plot(claimed, rows, "|", color=canvas.INK, mew=2, markersize=12, label="claimed")
        points, earlier = (certified, rows), (before, rows)
        reading = "A mark to the right of its row's claim is a violation."
    else:
        axes, scaled = canvas.new_axes(f"claimed {measure}", "certified", height=2.8), "xy"
        diagonal = np.r_[0, np.geomspace(1e-6, 1.5 * both.max() + 1, 200)]
        axes.fill_between(diagonal, 0, diagonal, color=ALLOWED, label="the claim allows")
        axes.plot(diagonal, diagonal, **CLAIM_LINE)
        points, earlier = (claimed, certified), (claimed, before)
        reading = "A mark above the dashed line is a violation."
    if np.isfinite(before).any():
        axes.plot(*earlier, "d", color="#98a2b3", markersize=10, mew=0, label="at the baseline")
    _mark_verdicts(axes, *points, results)
    for which in scaled:
        _scale(axes, which, np.r_[both, before[np.isfinite(before)]])
    reading = f"Each mark is the least that one mechanism was shown to leak. {reading}"
    return Plot(_TITLE, "Certified", reading, canvas.svg_url(axes))


def sweep_axes(sweep: Sweep, results: Sequence[Result]) -> Axes:
    axes = canvas.new_axes(sweep.name, _measure(results))
    claimed, certified = _numbers(results)
    if all(type(v) in (int, float) and abs(v) < canvas.LARGEST for v in sweep.values):
        places = np.array(sweep.values, float)
        if 0 < 30 * places.min() < places.max():
            canvas.logarithmic(axes, "x", places.min(), places.max() * 1.3)
            axes.set_xlim(left=places.min() / 1.3)
        elif all(type(v) is int for v in sweep.values):
            axes.locator_params("x", integer=True)
    else:
        places = np.arange(len(results))
        ticks = places[:: 1 + (len(places) - 1) // 6]
        axes.set(xticks=ticks, xlim=(-0.5, len(places) - 0.5))
        width = 42 // len(ticks)
        axes.set_xticklabels([canvas.one_line(str(sweep.values[i]), width) for i in ticks])
    order = np.argsort(places)
    axes.plot(places[order], claimed[order], marker="_", ms=10, label="claimed", **CLAIM_LINE)
    axes.plot(places[order], certified[order], color=GREY, linewidth=1, label="certified")
    _mark_verdicts(axes, places, certified, results)
    _scale(axes, "y", np.r_[claimed, certified])
    return axes


def sweep_plot(sweep: Sweep, results: Sequence[Result]) -> Plot:
    reading = (
        "Each mark is the certified lower bound at one value of the parameter. "
        "A mark above the dashed line is a violation."
    )
    return Plot(_TITLE, "Certified", reading, canvas.svg_url(sweep_axes(sweep, results)))


def _numbers(results: Sequence[Result]) -> np.ndarray:
    pairs = [(r.claim.limit, r.deciding_bound) for r in results]
    return np.array(pairs).T.clip(0, canvas.LARGEST)


def _measure(results: Sequence[Result]) -> str:
    return " or ".join(sorted({result.claim.label for result in results}))


def _mark_verdicts(axes: Axes, x: np.ndarray, y: np.ndarray, results: Sequence[Result]) -> None:
    for verdict, (marker, colour, size) in _MARKS.items():
        chosen = np.array([result.verdict == verdict for result in results])
        if chosen.any():
            label = words.VERDICTS[verdict].lower()
            axes.plot(x[chosen], y[chosen], marker, c=colour, ms=size, mew=0, label=label)


def _scale(axes: Axes, which: str, numbers: np.ndarray) -> None:
    positive = numbers[numbers > 0]
    top = positive.max() if positive.size else 1
    if positive.size and top > 30 * positive.min():
        canvas.logarithmic(axes, which, max(positive.min(), top / 1e4), 1.4 * top, zero=True)
    else:
        axes.set(**{f"{which}lim": (-0.03 * top, 1.06 * top)})
