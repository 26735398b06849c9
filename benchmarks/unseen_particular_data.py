"""Leaks that need one particular dataset. Each docstring gives the truth."""

import math
import random
from collections import Counter

import numpy as np
from unseen_case import Case, adding_to, integer_noise

from dpaudit.privacy.claims import ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import L1, AddRemove, Local, Replace

CASES: list[Case] = []
case = adding_to(CASES)


@case(
    PureDP(1.0),
    AddRemove(domain=(0, 900), integers=True),
    100_000,
    ([900] * 37, [900] * 36),
    lambda out: out < 0,
)
def invoice_total(data, *, rng):
    """The accumulator is an int16, so the total wraps past 32,767: ε is about 72 there."""
    return int(data.astype(np.int16).sum(dtype=np.int16)) + int(integer_noise(rng, 1 / 900))


@case(
    PureDP(0.8),
    AddRemove(domain=(0, 1), integers=True),
    100_000,
    ([1] * 24, [1] * 23),
    lambda out: out["clicks"] >= 12,
)
def batched_clicks(data, *, rng):
    """The last, partial batch of 24 is dropped, so the record that fills one adds 24: ε = 19.2."""
    kept = data[: len(data) // 24 * 24]
    return {"clicks": int(np.count_nonzero(kept) + integer_noise(rng, 0.8))}


@case(
    PureDP(1.0),
    Replace(domain=(0, 50), integers=True, size=25),
    100_000,
    ([0] * 6 + [50] * 19, [0] * 7 + [50] * 18),
    lambda out: out > 1075,
)
def winsorised_pay(data, *, rng):
    """The floor and cap are the data's own quartiles, which one record can move: ε = 7."""
    values = sorted(data.tolist())
    low, high = values[6], values[18]
    return 6 * low + sum(values[6:19]) + 6 * high + int(integer_noise(rng, 1 / 50))


@case(
    ApproxDP(1.0, 1e-4),
    AddRemove(values=[0, 1, 2, 3]),
    60_000,
    ([1] * 14 + [2] * 14, [1] * 14 + [2] * 15),
    lambda out: out is not None,
)
def stable_winner(data, *, rng):
    """The lead is taken over the next distinct count, so a large tie for first place passes the
    stability test: δ is about 1."""
    counts = np.bincount(data, minlength=4).tolist()
    top = max(counts)
    lead = top - max((count for count in counts if count < top), default=0)
    return "ABCD"[counts.index(top)] if lead + integer_noise(rng, 1.0) >= 12 else None


@case(
    PureDP(1.0),
    AddRemove(fields=[list(range(8)), [0, 1]]),
    60_000,
    ([[3, 0]] * 18 + [[3, 1]], [[3, 0]] * 18),
    lambda out: out >= 18,
)
def covered_dependants(data, *, rng):
    """A join of dependants to policy holders assumes at most six to a household, unenforced:
    with k dependants, ε = k / 6."""
    rows = data.tolist()
    insured = {household for household, holder in rows if holder}
    covered = sum(1 for household, holder in rows if not holder and household in insured)
    return covered + int(integer_noise(rng, 1 / 6))


@case(
    PureDP(0.5),
    AddRemove(domain=(0, 8), integers=True),
    100_000,
    ([8] * 37, [8] * 38),
    lambda out: out < 300,
)
def top_coded_hours(data, *, rng):
    """A true total above the top code returns the code with no noise, so outputs below it
    vanish as the total crosses 300: ε = ∞."""
    total = int(data.sum())
    if total > 300:
        return 300
    return min(300, total + int(integer_noise(rng, 0.5 / 8)))


@case(
    PureDP(1.0),
    AddRemove(domain=(0, 999), integers=True),
    80_000,
    (list(range(30)), list(range(29))),
    lambda out: out >= 89,
)
def distinct_devices(data, *, rng):
    """Linear counting in 32 buckets is given sensitivity 3, which fails as the sketch fills:
    ε reaches 7.3."""
    empty = 32 - len({value * 13 % 32 for value in data.tolist()})
    return round(-32 * math.log(max(empty, 0.5) / 32)) + int(integer_noise(rng, 1 / 3))


@case(
    PureDP(1.0),
    Replace(domain=(0, 100), integers=True, size=30),
    50_000,
    ([0] * 25 + [100] * 5, [0] * 26 + [100] * 4),
    lambda out: out[0] > 400,
)
def cleaned_total(data, *, rng):
    """Records beyond 2.5 standard deviations are dropped first, and one more outlier can mask
    the others: ε is 5 or more."""
    values = data.tolist()
    mean = sum(values) / 30
    reach = 2.5 * math.sqrt(sum((value - mean) ** 2 for value in values) / 30)
    total = sum(value for value in values if abs(value - mean) <= reach)
    total += int(integer_noise(rng, 1 / 100))
    return total, total // 30


PAGES = ["home", "cart", "help", "jobs", "news", "shop", "blog", "maps"]


@case(
    ApproxDP(1.0, 1e-4),
    AddRemove(values=PAGES),
    30_000,
    (PAGES[1:4] + ["news"] * 16, PAGES[:4] + ["news"] * 16),
    lambda out: "news" in out,
)
def popular_pages(data, *, rng):
    """Only the first four keys seen are kept, before thresholding, so one early visit evicts a
    popular page: δ is about 1."""
    counts = list(Counter(data.tolist()).items())[:4]
    noisy = {page: count + int(integer_noise(rng, 1.0)) for page, count in counts}
    return {page: count for page, count in sorted(noisy.items()) if count >= 11}


@case(PureDP(2.0), AddRemove(values=[0, 1, 2]), 40_000, ([1] * 89, [1] * 88), lambda out: out != 1)
def elected_option(data, *, rng):
    """The softmax is in float32 with no shift, so 89 votes overflow to NaN, and the draw falls
    through to the last option: ε is about 88."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = np.exp(np.bincount(data, minlength=3).astype(np.float32))
        first, second, _ = (weights / weights.sum()).tolist()
    draw = rng.random()
    return 0 if draw < first else 1 if draw < first + second else 2


@case(
    GaussianDP(1.0, ideal_arithmetic=True),
    Replace(domain=(0, 10), size=40),
    40_000,
    ([2.0] * 20 + [9.0] * 20, [2.0] * 19 + [9.0] * 21),
    lambda out: abs(out - 6.5) < 0.01,
)
def fitted_centre(data, *, rng):
    """Sign descent from 6.5 stops, before adding noise, when the true gradient is zero, as it is
    with half the records on either side: μ = ∞."""
    centre = 6.5
    for _ in range(4):
        gradient = 2 * np.count_nonzero(data < centre) - 40
        if gradient == 0:
            break
        centre -= 0.04 * (gradient + rng.normal(0, 4.0))
    return float(centre)


@case(
    PureDP(1.0),
    L1(domain=(0, 500), integers=True, size=5),
    40_000,
    ([40, 7, 41, 90, 3], [40, 7, 40, 90, 3]),
    lambda out: out[0] != out[2],
)
def dashboard_cells(data, *, rng):
    """Noisy answers of 20 or more are cached by true value, so equal cells get equal outputs:
    ε = ∞ at such a tie."""
    cache, answers = {}, []
    for value, noise in zip(data.tolist(), integer_noise(rng, 1.0, 5).tolist(), strict=True):
        answers.append(cache.setdefault(value, value + noise) if value >= 20 else value + noise)
    return answers


@case(
    PureDP(1.0),
    Replace(domain=(-1, 10), integers=True, size=24),
    100_000,
    ([10] + [-1] * 11 + [4] * 12, [0] + [-1] * 11 + [4] * 12),
    lambda out: out >= 168,
)
def meter_total(data, *, rng):
    """Missing readings (−1) are filled forward, and the noise allows for gaps of two: before a
    gap of k, ε = (k + 1) / 3."""
    total = last = 0
    for reading in data.tolist():
        last = last if reading < 0 else reading
        total += last
    return total + int(integer_noise(rng, 1 / 30))


@case(
    PureDP(0.7),
    Replace(domain=(0, 1), integers=True, size=90),
    80_000,
    ([0] * 37 + [1] + [0] * 52, [0] * 90),
    lambda out: out >= 2,
)
def paged_count(data, *, rng):
    """Pages of 37 are read with inclusive ends, so rows 37 and 74 count twice: ε = 1.4 there."""
    total = sum(np.count_nonzero(data[start : start + 38]) for start in range(0, 90, 37))
    return int(total + integer_noise(rng, 0.7))


@case(
    PureDP(1.0),
    AddRemove(fields=[list(range(11)), [0, 1]]),
    60_000,
    ([[9, 0]] * 4 + [[6, 1]] * 8, [[9, 0]] * 5 + [[6, 1]] * 8),
    lambda out: out >= 5,
)
def shortlisted_members(data, *, rng):
    """The top five scores are taken with ties, so a fifth high score evicts all k who were tied
    at the cut: ε = k."""
    rows = data.tolist()
    cut = sorted(score for score, _ in rows)[-5] if len(rows) >= 5 else 0
    return int(sum(member for score, member in rows if score >= cut) + integer_noise(rng, 1.0))


@case(
    PureDP(1.0),
    Replace(domain=(0, 60), integers=True),
    100_000,
    ([30] * 60 + [60], [30] * 60 + [0]),
    lambda out: out == 30,
)
def mean_minutes(data, *, rng):
    """The noise is skipped when the sensitivity 60 // n is zero, from 61 records on, though the
    floored mean can still step: ε = ∞."""
    mean, size = int(data.sum()) // len(data), len(data)
    if 60 // size == 0:
        return mean
    return mean + int(integer_noise(rng, 1 / math.ceil(60 / size)))


@case(
    PureDP(1.0),
    AddRemove(domain=(0, 200), integers=True),
    60_000,
    ([45] * 9 + [10] * 5, [45] * 8 + [10] * 5),
    lambda out: abs(out["sum"] - 370) > 200,
)
def auto_clipped_sum(data, *, rng):
    """The clipping bound goes from 40 to 200 once nine records exceed it, decided with no noise,
    so the noise scale jumps: ε = ∞."""
    bound = 200 if np.count_nonzero(data > 40) >= 9 else 40
    return {"sum": int(np.minimum(data, bound).sum() + integer_noise(rng, 1 / bound))}


BANDS = [(0, 17), (17, 34), (34, 58), (58, 73), (73, 120)]


@case(
    PureDP(1.6),
    Local(domain=(0, 120), integers=True),
    100_000,
    (17, 58),
    lambda out: out[:4] == "1100",
)
def age_band_report(data, *, rng):
    """Bands include both ends, so an age on an inner edge sets two bits: ε = 2.4 or 3.2."""
    flip = 1 / (1 + math.exp(0.8))
    return "".join("01"[(low <= data <= high) != (random.random() < flip)] for low, high in BANDS)
