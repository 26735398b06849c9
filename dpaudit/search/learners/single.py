"""Learners of events on one feature: thresholds, intervals, categories and periodic patterns."""

from collections.abc import Iterator

import numpy as np

from dpaudit.outputs.events import HUGE, Linear, Steps, bin_of
from dpaudit.outputs.features import Derived, Feature, is_textual
from dpaudit.privacy.bounds import Numbers
from dpaudit.search import policy
from dpaudit.search.forecast import shrunk_log_ratio
from dpaudit.search.learners.cuts import (
    EXACT,
    Tolerance,
    bin_edges,
    cuts_at,
    distinct_ranks,
    tail_ranks,
)
from dpaudit.search.learners.study import FeatureMatrix, Learned, Sides, Study, contrast, sharpness

_MOST_CATEGORIES = 4096
_TAILS = 15
_MODULI = np.array([*range(2, 33), 50, 60, 64, 100, 128, 256, 1000])


def threshold(feature: Feature, values: Sides, tolerance: Tolerance, merit: float = 1.0) -> Learned:
    """The feature is its own score. Nothing is fitted, so no run need be held out."""
    score = Linear((feature,), (1.0,), (-HUGE,), (HUGE,), (-HUGE,))
    first, second = (score.of_table(side[None].copy()) for side in values)
    return Learned(score, (first, second), tolerance, merit)


def log_ratios(
    first: np.ndarray, second: np.ndarray, sizes: tuple[int, ...], gains: Numbers = 1.0
) -> np.ndarray:
    """For each cell of two histograms, shrunk by empirical Bayes. See `FeatureMatrix.gains`."""
    p, q = first / sizes[0], second / sizes[1]
    trials = np.array(sizes, dtype=float)[:, None] * gains
    total = first + second
    chi_squared = ((p - q) ** 2 * sizes[0] * sizes[1] / np.maximum(total, 1)).sum()
    by_chance = (total > 0) / gains
    excess = max(chi_squared - by_chance.sum(), by_chance.max(), 1e-9)
    scale = np.sqrt(excess * (1 / sizes[0] + 1 / sizes[1])) * 2
    return shrunk_log_ratio(p, q, trials, scale) - shrunk_log_ratio(q, p, trials[::-1], scale)


def rounded(values: np.ndarray) -> tuple[float, ...]:
    """To four digits of the largest, which keeps stored events short."""
    largest = np.abs(values).max(initial=0)
    digits = 4 - int(np.floor(np.log10(largest))) if 1e-200 < largest < HUGE else 0
    return tuple((np.round(values, digits) + 0.0).tolist())


def categories(table: FeatureMatrix, row: int, merit: float) -> Learned:
    """A likelihood-ratio table: a cell for each value that repeats, or bins where none does."""
    values = table.sides[0][row], table.sides[1][row]
    training = np.sort(np.concatenate([side[: 2**17] for side in table.training(values)]))
    training = training[: np.searchsorted(training, np.nan)]
    ranks = np.concatenate([[0], distinct_ranks(training)])
    repeats = np.diff(ranks, append=len(training))
    if not len(training):
        edges = np.empty(0)
    elif is_textual(table.features[row]):  # a hash has no neighbours: all else shares one cell
        common = training[ranks[np.argsort(-repeats, kind="stable")[:_MOST_CATEGORIES]]]
        common = common[: max(np.count_nonzero(repeats > 1), 8)]
        edges = np.unique([common, common + 1])
    elif len(ranks) <= min(_MOST_CATEGORIES, len(training) / 4):
        edges = cuts_at(training, ranks, table.tolerances[row])
    else:
        bins = int(np.clip(np.cbrt(len(training)), 3, 28))
        edges = bin_edges(training, bins, table.tolerances[row])
    cells = [bin_of(side, edges) for side in values]
    counts = [np.bincount(side, minlength=len(edges) + 2) for side in table.training(cells)]
    gains = table.gains(cells, len(edges) + 2)
    if is_textual(table.features[row]):
        lows = np.concatenate([[np.nan, -1], edges])
        other = np.flatnonzero(~np.isin(lows, training))[1:]
        for side in counts:
            side[other] = side[other].sum()
        gains[other] = 1
    heights = rounded(log_ratios(counts[0], counts[1], table.splits, gains))
    score = Steps((table.features[row],), (tuple(edges.tolist()),), (heights,))
    first, second = (np.take(heights, side) for side in table.held_out(cells))
    return Learned(score, (first, second), merit=merit)


def intervals(table: FeatureMatrix, row: int) -> Iterator[Learned]:
    """Distances from a centre, whose thresholds are nested intervals and their complements."""
    column, edges = table.features[row], table.edges[row]
    if not isinstance(column, str) or len(edges) < 2:
        return
    below = np.cumsum(table.counts[:, row, 1 : len(edges) + 1], axis=1)
    inside = below[:, None, :] - below[:, :, None]
    sizes = np.array(table.splits)[:, None, None]
    z = np.abs(np.subtract(*(inside / sizes))) / np.sqrt(np.abs(inside).sum(axis=0) + 1)
    low, high = np.unravel_index(z.argmax(), z.shape)
    sides = table.sides[0][row], table.sides[1][row]
    # Where one side is more spread out, the narrower one tells best where the middle is.
    ordered = [np.sort(side[: policy.ESTIMATE_RUNS]) for side in sides]
    quartiles = [side[len(side) * np.arange(1, 4) // 4] for side in ordered]
    narrower = min(quartiles, key=lambda q: q[2] - q[0])
    centres = [(narrower.sum() + narrower[1]) / 4] + (
        [(edges[low] + edges[high]) / 2] if table.splits[0] > 100 else []
    )
    spread = edges[-1] - edges[0]
    for centre in centres:
        if abs(centre) < HUGE:
            digits = 2 - int(np.floor(np.log10(min(spread, narrower[2] - narrower[0] or spread))))
            feature = Derived("distance", (column,), round(float(centre), digits) + 0.0)
            first, second = (np.abs(side - feature.by) for side in sides)
            tolerance = table.tolerances[row]
            tolerance = Tolerance(
                tolerance.relative, tolerance.absolute + tolerance.relative * abs(feature.by)
            )
            yield threshold(feature, (first, second), tolerance, merit=policy.MERIT_SHAPE)


def beside_atoms(table: FeatureMatrix) -> Iterator[Learned]:
    """Tails of the continuous part of a column that also has an atom, such as 0 or −∞ for "none".

    A threshold would take the atom along with the tail on its side.
    """
    ordered = np.sort(table.subsample, axis=1)
    repeats, rises = ordered[:, 1:] == ordered[:, :-1], ordered[:, 1:] > ordered[:, :-1]
    mixed = (repeats.sum(axis=1) > 3) & (rises.sum(axis=1) > 3) & table.tolerance_array.any(axis=1)
    found = []
    for row in np.flatnonzero(mixed).tolist():
        repeated = ordered[row, 1:][repeats[row]]
        if np.mean(repeated == (atom := repeated[len(repeated) // 2])) < 0.9:
            continue  # many values repeat
        around = np.array([-HUGE, HUGE])
        if abs(atom) < HUGE:
            margin = 10.0 ** np.ceil(np.log10(2 * table.tolerances[row].at(atom)))
            around = np.array([-HUGE, atom - margin, atom + margin, HUGE])
        first, second = (bin_of(side[row], around) for side in table.training(table.sides))
        inside = [(side > 0) & (side % 2 == 0) for side in (first, second)]
        differing = np.count_nonzero(inside[0] != inside[1]) if table.paired else None
        hits = np.array([side.sum() for side in inside])
        found.append((float(sharpness(hits, np.array(table.splits), differing)), row, around))
    for _, row, around in sorted(found, key=lambda each: -each[0])[:2]:
        values = np.sort(np.concatenate([side[row, : 2**14] for side in table.sides]))
        values = values[(bin_of(values, around) % 2 == 0) & (values == values)]
        if len(values) < 4:
            continue
        cuts = cuts_at(values, tail_ranks(len(values), _TAILS), table.tolerances[row])
        edges = np.union1d(around, cuts)
        rank = np.append(0, np.arange(len(edges) + 1))
        continuous = np.append(False, bin_of(np.append(-np.inf, edges), around) % 2 == 0)
        cells = [bin_of(side[row], edges) for side in table.sides]
        # An atom at −∞ leaves the upper tail to a threshold.
        for heights in (len(edges) + 1 - rank, rank)[: 1 + (ordered[row, 0] > -HUGE)]:
            heights = heights * continuous.astype(float)
            score = Steps(
                (table.features[row],), (tuple(edges.tolist()),), (tuple(heights.tolist()),)
            )
            yield Learned(
                score, (heights[cells[0]], heights[cells[1]]), EXACT, policy.MERIT_DERIVED
            )


def periodic(study: Study) -> Iterator[Learned]:
    """The residues of integers, and the fractions of numbers that are integers plus a constant."""
    table, found = study.shortlist, []
    for row, column in enumerate(table.features):
        if not isinstance(column, str) or is_textual(column) or len(table.edges[row]) < 3:
            continue
        sides = [side[row, : policy.ESTIMATE_RUNS] for side in table.training(table.sides)]
        sides = [side[np.abs(side) < 2**53] for side in sides]
        if min(map(len, sides)) < 4:
            continue
        if table.tolerances[row] == EXACT:
            found.append((*_best_modulus(sides), column))
        elif len(np.unique(np.round(sides[0][:64] % 1, 6))) <= min(len(sides[0]), 64) / 4:
            found.append((np.inf, 1.0, column))
    if found and max(found)[0] > 3:
        _, modulus, column = max(found)
        yield categories(
            study.derive([Derived("mod", (column,), modulus)]), 0, policy.MERIT_RESIDUE
        )


def _best_modulus(sides: list[np.ndarray]) -> tuple[float, float]:
    whole = [side.astype(np.int64) for side in sides]
    lattices = [int(np.gcd.reduce(side - side[0])) for side in whole]
    span = max(map(np.max, whole)) - min(map(np.min, whole))
    moduli = np.unique([*_MODULI[span // 2 >= _MODULI], *(m for m in lattices if 1 < m <= 2**40)])
    if not len(moduli):
        return 0.0, 2.0
    histograms = []
    for side in whole:
        values, counts = np.unique(side, return_counts=True)
        cells = values % moduli[:, None] % 1009 + 1009 * np.arange(len(moduli))[:, None]
        flat = np.bincount(cells.ravel(), np.tile(counts, len(moduli)), 1009 * len(moduli))
        histograms.append(flat.reshape(-1, 1009))
    strengths = contrast(*histograms)
    return float(strengths.max()), float(moduli[strengths.argmax()])


def learn(table: FeatureMatrix, most: int) -> Iterator[Learned]:
    """Thresholds on the table's most telling features, and tables of their categories."""
    orders = [np.argsort(-merit, kind="stable") for merit in (table.strength, table.sharpness)]
    for rank, row in enumerate(list(dict.fromkeys(np.transpose(orders).ravel().tolist()))[:most]):
        feature = table.features[row]
        if is_textual(feature):
            yield categories(table, row, merit=1.0)
            continue
        values = table.sides[0][row], table.sides[1][row]
        merit = 1 if isinstance(feature, str) else policy.MERIT_DERIVED
        yield threshold(feature, values, table.tolerances[row], merit)
        two_valued = len(table.edges[row]) == 1 and not np.isnan(table.subsample[row]).any()
        if rank == 0 and table.tolerances[row] == EXACT and not two_valued:
            yield categories(table, row, policy.MERIT_FITTED)


def shapes(table: FeatureMatrix) -> Iterator[Learned]:
    """Events on the most telling feature that are not one of its tails."""
    row = int(table.strength.argmax())
    if is_textual(table.features[row]):
        return
    if table.tolerances[row] != EXACT:
        yield categories(table, row, merit=policy.MERIT_SHAPE)
    yield from intervals(table, row)
