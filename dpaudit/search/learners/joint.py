"""Learners that combine features: clipped sums, additive models and tables of patterns."""

from collections.abc import Iterator

import numpy as np

from dpaudit.outputs import events
from dpaudit.outputs.events import Linear, Steps, bin_of, cell_keys
from dpaudit.outputs.features import is_textual
from dpaudit.search import policy
from dpaudit.search.learners.cuts import Tolerance, bin_edges
from dpaudit.search.learners.rounding import as_array
from dpaudit.search.learners.single import log_ratios, rounded
from dpaudit.search.learners.study import FeatureMatrix, Learned, Sides

_MOST_CORRELATED = 48
_MOST_CELLS = 2048


def posterior_means(z: np.ndarray) -> np.ndarray:
    """Of effects seen with unit noise, under the symmetric prior that fits them best.

    This is the nonparametric maximum likelihood prior of Kiefer and Wolfowitz (1956), by EM. It
    silences features that are noise, and evens out those that matter equally.
    """
    size = np.abs(z)
    if size.max() > 30:
        return z * (size > 3)
    grid = np.linspace(0, size.max(), 24)
    toward, away = (np.exp(-((size[:, None] - sign * grid) ** 2) / 2) for sign in (1, -1))
    likelihood = toward + away
    prior = np.where(grid == 0, 8.0, 1.0)
    for _ in range(25):
        prior *= (1 / (likelihood @ prior)) @ likelihood
    means = np.sign(z) * ((toward - away) @ (prior * grid)) / (likelihood @ prior)
    return means * (np.abs(means) > 0.03 * np.abs(means).max())


def _moments(sides: Sides) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The gap between the sides' means, the spread within a side, and some centred runs."""
    means = [side.mean(axis=1) for side in sides]
    runs = max(256, min(policy.ESTIMATE_RUNS, 2**20 // len(sides[0])))
    centred = [side[:, :runs] - mean[:, None] for side, mean in zip(sides, means, strict=True)]
    gap = means[0] - means[1]
    variance = sum(np.einsum("ij,ij->i", side, side) / side.shape[1] for side in centred) / 2
    return gap, np.sqrt(variance + gap**2 * 1e-4) + 1e-300, centred


def _discriminant(gap: np.ndarray, spread: np.ndarray, centred: list[np.ndarray]) -> np.ndarray:
    """Fisher's weights, with a ridge as large as the noise in the correlations."""
    scaled = np.concatenate(centred, axis=1) / spread[:, None]
    correlation = scaled @ scaled.T / scaled.shape[1]
    ridge = len(gap) / scaled.shape[1] + 1e-3
    return np.linalg.solve(correlation + ridge * np.eye(len(gap)), gap / spread) / spread


def linear_score(
    table: FeatureMatrix, window: np.ndarray, weights: np.ndarray, merit: float
) -> Iterator[Learned]:
    """`window` has a row each for the low ends, the high ends and the fills."""
    used = np.flatnonzero(weights)
    if len(used) < 2 or not np.isfinite(weights).all():
        return
    weights = weights[used] / np.abs(weights[used]).max()
    weights = np.array([float(f"{weight:.3g}") for weight in weights])
    features = tuple(table.features[i] for i in used)
    score = Linear(features, *(tuple(row.tolist()) for row in (weights, *window[:, used])))
    first, second = (score.of_table(side[used]) for side in table.held_out(table.sides))
    tolerances = np.array([table.tolerances[i] for i in used])
    floor = np.abs(weights) @ (tolerances[:, 1] + 2.0**-44 * np.abs(window[:2, used]).min(axis=0))
    yield Learned(
        score, (first, second), Tolerance(max(tolerances[:, 0].max(), 2.0**-44), floor), merit
    )


def windows(table: FeatureMatrix, stretch: int) -> list[np.ndarray]:
    """Where to clip. Gaussian noise wants the whole range, Laplace noise only the shift."""
    subsample = np.where(np.abs(table.subsample) < 1e150, table.subsample, np.nan)
    whole = np.nan_to_num([np.fmin.reduce(subsample, axis=1), np.fmax.reduce(subsample, axis=1)])
    runs = max(256, min(2**13, 2**20 // len(table)))
    medians = np.sort([_medians(side[:, :runs]) for side in table.training(table.sides)], axis=0)
    # The real inputs lie in the middle of a stretched pair.
    shift = medians.mean(axis=0) + (medians - medians.mean(axis=0)) / stretch
    continuous = (as_array(table.tolerances)[:, 0] > 0) | (whole[1] - whole[0] > 8)
    usable = continuous & (np.abs(shift) < 1e150).all(axis=0)
    shift[1] = np.maximum(shift[1], shift[0] + (whole[1] - whole[0]) * 1e-4)
    ranges = [whole, np.where(usable, shift, whole)] if usable.any() else [whole]
    return [np.vstack([_tidy(ends), _tidy(ends).mean(axis=0)]) for ends in ranges]


def _medians(rows: np.ndarray) -> np.ndarray:
    present = np.count_nonzero(rows == rows, axis=1)
    return np.sort(rows, axis=1)[np.arange(len(rows)), present // 2]


def _tidy(ends: np.ndarray) -> np.ndarray:
    scale = 10.0 ** np.clip(2 - np.floor(np.log10(ends[1] - ends[0] + 1e-30)), 0, 30)
    return np.round(ends * scale) / scale + 0.0


def _clipped(table: FeatureMatrix, window: np.ndarray) -> Sides:
    lows, highs, fills = window[:, :, None]
    first, second = (np.clip(side, lows, highs) for side in table.training(table.sides))
    for side in (first, second):
        np.copyto(side, fills, where=np.isnan(side))
    return first, second


def _evened(spread: np.ndarray, runs: int) -> np.ndarray:
    """Spreads from few runs, shrunk toward each other by James and Stein's rule on their logs."""
    logs = np.log(spread)
    middle = np.median(logs)
    kept = max(1 - 0.7 / max(runs - 1, 1) / (logs.var() + 1e-300), 0)
    return np.exp(middle + kept * (logs - middle))


def paired_sums(table: FeatureMatrix, stretch: int) -> Iterator[Learned]:
    """Sums in the direction of the paired difference. Additive noise cancels in it, so that a few
    runs give the weights of any number of features."""
    whole, *narrow = windows(table, stretch)
    first, second = _clipped(table, whole)
    gap, spread, _ = _moments((first, second))
    runs = first.shape[1]
    error = (first - second).std(axis=1) / np.sqrt(runs) + 1e-9 * spread
    shift, spread = posterior_means(gap / error) * error, _evened(spread, runs)
    # So few runs do not span a feature's range.
    whole[:2] += np.array([[-1], [1]]) * (whole[1] - whole[0]) * (runs < policy.FEW_RUNS)
    yield from linear_score(table, whole, shift / spread**2, policy.MERIT_PLAIN_SUM)
    for window in narrow:  # the log-likelihood ratio of Laplace noise
        weights = np.sign(shift) / spread * (np.abs(shift) > 0.05 * np.abs(shift).max())
        yield from linear_score(table, window, weights, policy.MERIT_PLAIN_SUM)


def clipped_sums(table: FeatureMatrix, stretch: int) -> Iterator[Learned]:
    if table.paired:
        yield from paired_sums(table, stretch)
    for number, window in enumerate(windows(table, stretch)):
        first, second = _clipped(table, window)
        gap, spread, centred = _moments((first, second))
        z = gap / spread / np.sqrt(1 / first.shape[1] + 1 / second.shape[1])
        effects = posterior_means(z)
        large = np.abs(effects) > 0.45 * np.abs(effects).max()
        # Where the features that matter seem to matter alike, a plain sum has no noise to learn.
        alike = large.any() and np.var(np.abs(z[large])) < 2 + 0.01 * np.mean(z[large] ** 2)
        if alike:
            similar = np.ptp(spread[large]) < 0.3 * spread[large].max()
            signs = np.sign(z) * large / (1 if similar else spread)
            yield from linear_score(table, window, signs, policy.MERIT_PLAIN_SUM)
        if not (alike and np.sum(effects[~large] ** 2) < 0.03 * np.sum(effects**2)):
            yield from linear_score(table, window, effects / spread, policy.MERIT_FITTED)
        if number == 0:  # correlated noise can cancel, even with a feature that shows nothing alone
            best = np.sort(np.argsort(-np.abs(z), kind="stable")[:_MOST_CORRELATED])
            weights = np.zeros(len(table))
            weights[best] = _discriminant(gap[best], spread[best], [c[best] for c in centred])
            yield from linear_score(table, window, weights, policy.MERIT_FITTED)


def additive(table: FeatureMatrix) -> Iterator[Learned]:
    """Each telling feature's log-ratio by bin, weighted so that shared evidence counts once."""
    rows = np.flatnonzero(table.strength > max(1, table.strength.max() / 50))
    if len(rows) < 2:
        return
    first, second = table.counts
    heights = [log_ratios(first[i], second[i], table.splits, table.gains_of(int(i))) for i in rows]

    def looked_up(bins: np.ndarray) -> np.ndarray:
        return np.array([h.take(bins[row]) for h, row in zip(heights, rows, strict=True)])

    first, second = (looked_up(side[:, : 2**16]) for side in table.training(table.bins))
    _, spread, centred = _moments((first, second))
    # A log-ratio's expected gap is its variance, which is far less noisy than the observed gap.
    weights = np.clip(_discriminant(spread**2, spread, centred), -2, 2)
    heights = [np.array(rounded(h * weight)) for h, weight in zip(heights, weights, strict=True)]
    edges = tuple(tuple(table.edges[row].tolist()) for row in rows)
    score = Steps(
        tuple(table.features[row] for row in rows),
        edges,
        tuple(tuple(h[: len(e) + 2].tolist()) for h, e in zip(heights, edges, strict=True)),
    )
    first, second = (looked_up(side).sum(axis=0) for side in table.held_out(table.bins))
    yield Learned(score, (first, second), merit=policy.MERIT_ADDITIVE)


def patterns(table: FeatureMatrix) -> Iterator[Learned]:
    """A likelihood-ratio table on as many features together as the runs can fill."""
    if len(table) < 2:
        return
    order = np.argsort(-table.strength, kind="stable")
    # Continuous features fill too many cells to go in more than a few at a time.
    order = order[: 4 if all(len(each) > 6 for each in table.edges) else None]
    table = table if len(order) == len(table) else table.rows(np.sort(order))
    order = np.argsort(-table.strength, kind="stable")
    edges, bins = list(table.edges), [side.copy() for side in table.bins]
    for row, feature in enumerate(table.features):
        if len(edges[row]) > 6 and table.tolerances[row].relative and not is_textual(feature):
            edges[row] = bin_edges(table.subsample[row], 3, table.tolerances[row])
            for side, values in zip(bins, table.sides, strict=True):
                side[row] = bin_of(values[row], edges[row])
    for count in sorted({min(len(table), most) for most in (24, 8, 4, 2)}, reverse=True):
        rows = np.sort(order[:count])
        few = cell_keys(bins[0][rows, : min(table.splits[0], policy.ESTIMATE_RUNS)])
        if len(np.unique(few)) <= len(few) / 4:
            break
    else:
        return
    keys = [cell_keys(side[rows]) for side in bins]
    training = np.concatenate(table.training(keys))
    known = np.unique(training)
    cell_of = np.searchsorted(known, training)
    sides = np.split(cell_of, table.splits[:1])
    counts, gains = (
        [np.bincount(c, minlength=len(known)) for c in sides],
        table.gains(sides, len(known)),
    )
    heights = np.array(rounded(log_ratios(counts[0], counts[1], table.splits, gains)))
    kept = np.argsort(-np.abs(heights) * (counts[0] + counts[1]), kind="stable")[:_MOST_CELLS]
    example = np.empty(len(known), int)
    example[cell_of] = np.arange(len(cell_of))
    cells = np.concatenate([side[rows] for side in table.training(bins)], axis=1)[:, example[kept]]
    score = events.Lookup(
        tuple(table.features[row] for row in rows),
        tuple(tuple(edges[row].tolist()) for row in rows),
        tuple(map(tuple, cells.T.tolist())),
        tuple(heights[kept].tolist()),
    )
    first, second = (score.of_keys(side) for side in table.held_out(keys))
    yield Learned(score, (first, second), merit=policy.MERIT_FITTED)
