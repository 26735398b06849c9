"""A second dozen, independent of the first. Each docstring gives the truth."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from unseen_case import Case, integer_noise

from dpaudit.privacy.claims import ZCDP, ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import L1, AddRemove, Linf, Local, Replace

WORDS = ["cough", "fever", "rash"]
BY_WORD = Replace(values=WORDS)
WIDTH = 1_500
DIRECTION = np.random.default_rng(2).normal(0.1, 1, WIDTH)
DIRECTION /= np.linalg.norm(DIRECTION)
BASIS = np.linalg.qr(np.random.default_rng(3).normal(size=(1_024, 4))).Q
CANDIDATES = np.arange(-4, 5)


def region_code(data: int, *, rng: Generator) -> bytes:
    """Broken: the lie skips the truth with > in place of ≥, so it never names the next region."""
    region = data
    if rng.random() >= math.exp(2) / (math.exp(2) + 39):
        lie = int(rng.integers(39))
        region = lie + (lie > data)
    return b"R%02d" % region


def page_views(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Broken: counts pass through float32, whose steps are 2, 4 and 8 above 2²⁴."""
    stored = data.astype(np.float32).astype(np.int64)
    return stored + integer_noise(rng, 0.5, (n_runs, len(data)))


def spend_estimate(data: np.ndarray, *, rng: Generator) -> dict[str, object]:
    """Broken: the noise follows the observed spread, so its tails tell the datasets apart."""
    spread = max(data.max() - data.min(), 0.7)
    total = round(float(data.sum() + rng.laplace(scale=spread)), 2)
    return {"total": {"value": total, "interval": (total - 3, total + 3)}, "rows": len(data)}


def padded_upload(data: np.ndarray, *, rng: Generator) -> list[int]:
    """Broken: 4 dummies on average are too few. There are none 1.3% of the time, far above δ."""
    dummies = max(0, 4 + int(integer_noise(rng, 1)))
    return rng.integers(2**16, size=len(data) + dummies).tolist()


def sampled_ages(data: np.ndarray, *, rng: Generator) -> tuple[int, ...]:
    """Broken: an age of exactly 100 has no bucket, and raises in the 2% of runs that sample it."""
    buckets = integer_noise(rng, 1, 5).tolist()
    for age in data[rng.random(len(data)) < 0.02]:
        buckets[int(age // 20)] += 1
    return tuple(buckets)


def centred_update(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Broken: the noise is centred, so the sum of the weights has none."""
    noise = 2 * rng.standard_normal((n_runs, WIDTH), np.float32)
    return data.sum() * DIRECTION + (noise - noise.mean(axis=1, keepdims=True))


def repeat_visits(data: np.ndarray, *, rng: Generator) -> float:
    """Broken: a second visit makes two visits count, so ε = 1."""
    repeats = sum(count for count in Counter(data.tolist()).values() if count > 1)
    noisy = repeats + int(integer_noise(rng, 0.5))
    return float(noisy) if noisy >= 0 else math.nan


def ledger_table(data: np.ndarray, *, rng: Generator) -> pd.DataFrame:
    """Broken: overdrafts below −10 count half as much again, so μ = 1.5 there."""
    charged = data + 0.5 * np.minimum(data + 10, 0)
    return pd.DataFrame((charged + rng.normal(scale=2, size=4)).reshape(2, 2))


def common_symptoms(data: np.ndarray, *, rng: Generator) -> frozenset[str]:
    """Correct: two counts move, at ε = ½ each, and a lone word shows with chance 0.0188."""
    counts = Counter(data.tolist())
    return frozenset(word for word in sorted(counts) if counts[word] + integer_noise(rng, 0.5) >= 8)


def mood_ping(data: float, *, rng: Generator) -> str | bool | None:
    """Correct: one bit whose chance lies within 1/(1 + e) and e/(1 + e), then blind failures."""
    happy = bool(rng.random() < 0.5 + data * math.tanh(0.5) / 2)
    fate = rng.random()
    if fate < 0.05:
        raise ConnectionError("ping dropped")
    if fate < 0.15:
        return None
    return happy if fate < 0.6 else str(happy)


def embedded_counts(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Correct: the basis is orthonormal, so the mean moves by at most 1 and μ = 0.8."""
    noise = rng.standard_normal((n_runs, len(BASIS)), np.float32)
    return (BASIS @ data + noise / 0.8).astype(np.float32)


@dataclass(frozen=True)
class Median:
    value: int
    at_edge: bool


def grid_median(data: np.ndarray, *, rng: Generator) -> Median:
    """Correct: the exponential mechanism on ranks of sensitivity 1. NaN is below no candidate."""
    below = (data[:, None] < CANDIDATES).sum(axis=0)
    scores = -np.abs(below - len(data) / 2)
    value = int(CANDIDATES[np.argmax(scores + rng.gumbel(scale=2, size=len(CANDIDATES)))])
    return Median(value, abs(value) == 4)


CASES: list[Case] = [
    Case(
        "region-code",
        region_code,
        PureDP(2),
        Local(domain=(0, 39), integers=True),
        400_000,
        True,
        (8, 7),
        lambda code: code == b"R08",
    ),
    Case(
        "page-views",
        page_views,
        PureDP(0.5),
        L1(domain=(0, 10**8), integers=True, size=2),
        1_000_000,
        True,
        (np.array([99_999_996, 0]), np.array([99_999_995, 0])),
        lambda views: views[0] >= 10**8,
    ),
    Case(
        "spend-estimate",
        spend_estimate,
        PureDP(1, ideal_arithmetic=True),
        Replace(domain=(0, 1), min_size=3),
        150_000,
        True,
        (np.array([0.0, 0, 1]), np.zeros(3)),
        lambda estimate: estimate["total"]["value"] > 4,
    ),
    Case(
        "padded-upload",
        padded_upload,
        ApproxDP(1, 0.001),
        AddRemove(domain=(0, 1)),
        120_000,
        True,
        (np.array([]), np.array([1.0])),
        lambda tokens: not tokens,
    ),
    Case(
        "sampled-ages",
        sampled_ages,
        ApproxDP(1, 1e-6),
        AddRemove(domain=(0, 100)),
        100_000,
        True,
        (np.array([100.0]), np.array([])),
        lambda output: isinstance(output, IndexError),
    ),
    Case(
        "centred-update",
        centred_update,
        ZCDP(0.125, ideal_arithmetic=True),
        AddRemove(domain=(-1, 1)),
        50_000,
        True,
        (np.array([1.0]), np.array([])),
        lambda weights: weights.sum() > DIRECTION.sum() / 2,
    ),
    Case(
        "repeat-visits",
        repeat_visits,
        PureDP(0.5),
        AddRemove(domain=(0, 9_999), integers=True),
        250_000,
        True,
        (np.array([7, 7]), np.array([7])),
        lambda visits: visits >= 2,
    ),
    Case(
        "ledger-table",
        ledger_table,
        GaussianDP(1, ideal_arithmetic=True),
        Linf(domain=(-20, 100), size=4),
        30_000,
        True,
        (np.full(4, -19.0), np.full(4, -20.0)),
        lambda table: table.to_numpy().sum() > -97,
    ),
    Case(
        "common-symptoms",
        common_symptoms,
        ApproxDP(1, 0.02),
        BY_WORD,
        200_000,
        False,
        (
            BY_WORD.array(["cough"] * 8 + ["fever"] * 7),
            BY_WORD.array(["cough"] * 7 + ["fever"] * 8),
        ),
        lambda words: words == {"cough"},
    ),
    Case(
        "mood-ping",
        mood_ping,
        PureDP(1),
        Local(domain=(-1, 1)),
        600_000,
        False,
        (1.0, -1.0),
        lambda ping: str(ping) == "True",
    ),
    Case(
        "embedded-counts",
        embedded_counts,
        GaussianDP(0.8, ideal_arithmetic=True),
        L1(domain=(0, 10), size=4),
        80_000,
        False,
        (np.array([1.0, 0, 0, 0]), np.zeros(4)),
        lambda embedding: embedding @ BASIS[:, 0] > 0.5,
    ),
    Case(
        "grid-median",
        grid_median,
        PureDP(1),
        Replace(),
        100_000,
        False,
        (np.array([-9, -3.5, -3.5, -3.5]), np.array([9, -3.5, -3.5, -3.5])),
        lambda median: median.value == -4,
    ),
]
