"""Leaks by an odd event or a narrow margin, and correct look-alikes. Each docstring says which."""

import math
import random
from collections import Counter

import numpy as np
from unseen_case import Case, adding_to, integer_noise

from dpaudit.privacy.claims import ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import L1, AddRemove, Linf, Local, Replace

CASES: list[Case] = []
case = adding_to(CASES)


@case(
    ApproxDP(1.0, 1e-6),
    AddRemove(domain=(0, 1), integers=True),
    200_000,
    ([1, 0, 1], [1, 0]),
    lambda out: out >= 9,
)
def tamed_count(data, *, rng, n_runs):
    """The noise is clipped to ±6 to avoid wild answers, so the support moves: δ is about 2e-3."""
    return len(data) + np.clip(integer_noise(rng, 1.0, n_runs), -6, 6)


@case(
    PureDP(1.0),
    AddRemove(domain=(0, 23), integers=True),
    50_000,
    ([5, 9], [9]),
    lambda out: out[5] - out[21] == 1,
)
def hourly_visits(data, *, rng):
    """A noise buffer of 16 is cycled over 24 bins, so bins 16 apart share their noise: ε = ∞."""
    return np.bincount(data, minlength=24) + integer_noise(rng, 1.0, 16)[np.arange(24) % 16]


@case(
    PureDP(2.0),
    AddRemove(domain=(0, 63), integers=True),
    200_000,
    ([0, 63], [0, 63, 63]),
    lambda out: out == 0,
)
def bisected_median(data, *, rng, n_runs):
    """The budget is split over int(ln 64) = 4 comparisons, but bisection makes six: ε = 3."""
    balance = 2 * np.cumsum(np.bincount(data, minlength=64)) - len(data)
    low = np.zeros(n_runs, int)
    for width in (32, 16, 8, 4, 2, 1):
        noise = integer_noise(rng, 2.0 / int(math.log(64)), n_runs)
        low += width * (balance[low + width - 1] + noise < 0)
    return low


BROWSERS = ["chrome", "edge", "firefox", "opera", "safari", "other"]


@case(PureDP(1.5), Local(values=BROWSERS), 200_000, ("edge", "opera"), lambda out: out == "edge")
def browser_ping(data, *, rng):
    """The lie is drawn from all six values, the true one too: ε = 1.85."""
    if random.random() < math.exp(1.5) / (math.exp(1.5) + 5):
        return data
    return random.choice(BROWSERS)


@case(
    PureDP(1.0),
    Linf(domain=(0, 30), integers=True, size=7),
    200_000,
    ([6] * 7, [5] + [7] * 6),
    lambda out: out == 0,
)
def best_candidate(data, *, rng, n_runs):
    """Gumbel noise is scaled for monotone scores, but these can move apart: ε is up to 2."""
    return np.argmax(data + rng.gumbel(size=(n_runs, 7)), axis=1)


@case(
    GaussianDP(1.0, ideal_arithmetic=True),
    AddRemove(domain=(-1, 1)),
    200_000,
    ([0.2, 1.0], [0.2]),
    lambda out: out[0] > 0.7,
)
def federated_sum(data, *, rng, n_runs):
    """Ten servers each add a tenth of the variance, but each is down with probability 0.25 and
    nobody makes up its share: μ is about 1.17 or more."""
    alive = 1 + rng.binomial(9, 0.75, n_runs)
    total = data.sum() + rng.normal(size=n_runs) * np.sqrt(alive / 10)
    return np.column_stack([total, alive])


@case(
    PureDP(1.0),
    AddRemove(domain=(0, 900), integers=True),
    100_000,
    ([900] * 37, [900] * 36),
    lambda out: out >= 33_300,
    broken=False,
)
def receipt_total(data, *, rng):
    """Correct: int16 records are summed in an int64 accumulator. ε = 1 exactly."""
    return int(data.astype(np.int16).sum(dtype=np.int64)) + int(integer_noise(rng, 1 / 900))


@case(
    PureDP(1.5),
    Local(values=BROWSERS),
    200_000,
    ("edge", "opera"),
    lambda out: out == "edge",
    broken=False,
)
def browser_survey(data, *, rng):
    """Correct: the chance of truth allows for a uniform draw that hits it. ε = 1.5 exactly."""
    if random.random() < math.expm1(1.5) / (math.exp(1.5) + 5):
        return data
    return random.choice(BROWSERS)


PAGES = ["home", "cart", "help", "jobs", "news", "shop", "blog", "maps"]


@case(
    PureDP(0.5),
    AddRemove(domain=(0, 37), integers=True),
    100_000,
    ([11, 20], [11]),
    lambda out: out % 37 == 31,
)
def weekly_units(data, *, rng):
    """Unit integer noise is multiplied by the sensitivity, so the total mod 37 is exact: ε = ∞."""
    return int(data.sum() + 37 * integer_noise(rng, 0.5))


@case(
    PureDP(0.6),
    AddRemove(domain=(0, 1), integers=True),
    200_000,
    ([0, 1, 1], [0, 1]),
    lambda out: out >= 2,
)
def sampled_positives(data, *, rng, n_runs):
    """Sampling at rate 0.4 is credited as qε, where it gives ln(1 + q(e^ε − 1)): ε = 0.87."""
    return rng.binomial(int(data.sum()), 0.4, n_runs) + integer_noise(rng, 1.5, n_runs)


@case(
    PureDP(2.0),
    Local(domain=(0, 199), integers=True),
    60_000,
    (0, 1),
    lambda out: out[3] and out[29] and not out[10] and not out[40],
)
def bloom_report(data, *, rng):
    """Two hashes set two of 48 bits, but the flips are calibrated for one: ε = 4."""
    bits = np.zeros(48, bool)
    bits[(7 * data + 3) % 48] = bits[(11 * data + 29) % 47] = True
    return bits ^ (rng.random(48) < 1 / (1 + math.e))


@case(
    PureDP(0.1),
    AddRemove(domain=(0, 1), integers=True),
    100_000,
    ([1, 1, 0], [1, 1]),
    lambda out: out == "3 rows",
)
def row_count(data, *, rng):
    """A sign times a magnitude, with −0 not rejected, doubles the mass at zero: ε = 0.79, on
    the true count alone."""
    magnitude = np.random.geometric(-math.expm1(-0.1)) - 1
    return f"{len(data) + (magnitude if np.random.random() < 0.5 else -magnitude)} rows"


@case(
    PureDP(1.5),
    Linf(domain=(0, 100), integers=True, size=64),
    100_000,
    ([11] * 64, [10] * 64),
    lambda out: np.count_nonzero(out >= 11) >= 40,
)
def query_workload(data, *, rng, n_runs):
    """The budget is divided by √64, as for Gaussian noise, under a pure claim: ε = 12, spread
    thinly over all answers."""
    return data + integer_noise(rng, 1.5 / 8, (n_runs, 64))


def tree_counts(data):
    leaves = np.bincount(data, minlength=8)
    return np.concatenate([leaves.reshape(nodes, -1).sum(axis=1) for nodes in (1, 2, 4, 8)])


def whole_path(out):
    return out[0] >= 2 and out[1] >= 1 and out[3] >= 1 and out[7] >= 1


@case(PureDP(1.5), AddRemove(domain=(0, 7), integers=True), 200_000, ([0, 6], [6]), whole_path)
def range_tree(data, *, rng, n_runs):
    """The budget is split over log₂ 8 = 3 levels of a tree that has four: ε = 2."""
    return tree_counts(data) + integer_noise(rng, 1.5 / 3, (n_runs, 15))


@case(
    PureDP(1.5),
    AddRemove(domain=(0, 7), integers=True),
    200_000,
    ([0, 6], [6]),
    whole_path,
    broken=False,
)
def interval_counts(data, *, rng, n_runs):
    """Correct: the budget is split over all four levels. ε = 1.5 exactly."""
    return tree_counts(data) + integer_noise(rng, 1.5 / 4, (n_runs, 15))


@case(
    ApproxDP(1.0, 1e-4),
    AddRemove(values=PAGES),
    30_000,
    (["news"] * 11, ["news"] * 10),
    lambda out: "news" in out,
    broken=False,
)
def frequent_pages(data, *, rng):
    """Correct: the cut to four keys comes after noise and threshold. ε = 1 at δ = 3.3e-5."""
    counts = Counter(data.tolist()).items()
    noisy = {page: count + int(integer_noise(rng, 1.0)) for page, count in counts}
    return dict([(page, count) for page, count in sorted(noisy.items()) if count >= 11][:4])


ALARM_PAIR = ([2] * 11 + [5], [3] * 11 + [4])


@case(
    PureDP(1.0),
    Linf(domain=(0, 10), integers=True, size=12),
    200_000,
    ALARM_PAIR,
    lambda out: out == 11,
)
def first_alarm(data, *, rng, n_runs):
    """AboveThreshold with no noise on the threshold, so every quiet answer leaks: ε is up to 6."""
    above = data + integer_noise(rng, 0.5, (n_runs, 12)) >= 5
    return np.where(above.any(axis=1), above.argmax(axis=1), -1)


POOL = integer_noise(np.random.default_rng(2718), 0.4, (1024, 6))


POOL_ROWS = set(map(tuple, POOL.tolist()))


@case(
    PureDP(0.4),
    L1(domain=(0, 50), integers=True, size=6),
    100_000,
    ([4] * 6, [5] + [4] * 5),
    lambda out: tuple(value - 4 for value in out) in POOL_ROWS,
)
def regional_counts(data, *, rng):
    """The noise comes from a 10-bit seed, so only 1,024 vectors occur for an input: ε = ∞."""
    return tuple((data + POOL[rng.integers(1024)]).tolist())


@case(
    GaussianDP(0.3, ideal_arithmetic=True),
    AddRemove(domain=(0, 39), integers=True),
    50_000,
    ([3, 17, 30], [3, 17]),
    lambda out: out.sum() > 2.5,
)
def balanced_table(data, *, rng):
    """The noise is centred so that the 5 × 8 table is 'unbiased': its total is exact, μ = ∞."""
    noise = rng.normal(0, 1 / 0.3, 40)
    return (np.bincount(data, minlength=40) + noise - noise.sum() / 40).reshape(5, 8)


@case(
    PureDP(0.6),
    Replace(domain=(0, 1), integers=True, size=12),
    100_000,
    ([1] * 7 + [0] * 5, [1] * 8 + [0] * 4),
    lambda out: out["correct"] <= 7,
)
def best_validation_score(data, *, rng):
    """The best of three noisy scores is charged as one, and the lower tail shows all: ε = 1.8."""
    scores = np.random.geometric(-math.expm1(-0.6), 6).tolist()
    best = max(scores[trial] - scores[trial + 3] for trial in range(3))
    return {"correct": int(np.count_nonzero(data)) + best, "of": 12}


ROWS = AddRemove(fields=[(-1, 1), (-4, 4)])


ROW_PAIR = ([[1.0, 4.0]], [])


def train(data, rng, n_runs, clip):
    """Four steps of linear regression, each with noise for μ = 0.5 at a gradient norm of 1."""
    features = np.column_stack([data[:, 0], np.ones(len(data))])
    model = np.zeros((n_runs, 2))
    for _ in range(4):
        gradients = (model @ features.T - data[:, 1])[:, :, None] * features
        model -= 0.05 * (clip(gradients).sum(axis=1) + rng.normal(0, 2.0, (n_runs, 2)))
    return model


@case(GaussianDP(1.0, ideal_arithmetic=True), ROWS, 100_000, ROW_PAIR, lambda out: out.sum() > 0.2)
def line_fit(data, *, rng, n_runs):
    """Weight and bias are each clipped to 1, but the noise is for a joint norm of 1: μ = 1.41."""
    return train(data, rng, n_runs, lambda gradients: np.clip(gradients, -1, 1))


TERMS = ["asthma", "cough", "fever", "gout", "rash"]


@case(
    ApproxDP(1.0, 1e-5),
    AddRemove(values=TERMS),
    100_000,
    (["cough", "gout"], ["cough"]),
    lambda out: "gout" in out,
)
def released_terms(data, *, rng):
    """The selection threshold takes log₁₀(1/δ) for ln(1/δ): a lone term shows at δ = 5e-3."""
    threshold = 1 + round(math.log10(1 / 1e-5))
    counts = sorted(Counter(data.tolist()).items())
    return [term for term, count in counts if count + integer_noise(rng, 1.0) >= threshold]


@case(
    GaussianDP(1.0, ideal_arithmetic=True),
    ROWS,
    100_000,
    ROW_PAIR,
    lambda out: out.sum() > 0.14,
    broken=False,
)
def slope_fit(data, *, rng, n_runs):
    """Correct: each record's whole gradient is clipped to norm 1. μ = 1."""

    def clip(gradients):
        return gradients / np.maximum(1, np.linalg.norm(gradients, axis=2, keepdims=True))

    return train(data, rng, n_runs, clip)


@case(
    PureDP(1.0),
    Linf(domain=(0, 10), integers=True, size=12),
    200_000,
    ALARM_PAIR,
    lambda out: out == 11,
    broken=False,
)
def first_alert(data, *, rng, n_runs):
    """Correct: AboveThreshold, with noise of scale 2 on the threshold and 4 on answers. ε ≤ 1."""
    threshold = 5 + integer_noise(rng, 0.5, (n_runs, 1))
    above = data + integer_noise(rng, 0.25, (n_runs, 12)) >= threshold
    return np.where(above.any(axis=1), above.argmax(axis=1), -1)
