"""Mechanisms on a vector of query answers. Each docstring gives the truth."""

import math

import numpy as np
import pandas as pd
from numpy.random import Generator
from unseen_case import Case, integer_noise

from dpaudit.privacy.claims import ZCDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import L1, Linf

BASIS = np.linalg.qr(np.random.default_rng(3).normal(size=(1_024, 4))).Q
SPANS = (1, 2, 4, 8)
TREE_SENSITIVITY = math.sqrt(sum(8 * span for span in SPANS))


def distance_label(data: np.ndarray, *, rng: Generator) -> str:
    """Broken: resampling until in range costs up to ln(2 − 1/e) = 0.49 more at an end."""
    while True:
        noisy = data[0] + rng.laplace()
        if 0 <= noisy <= 10:
            return f"{noisy:.1f} km"


def best_offer(data: np.ndarray, *, rng: Generator) -> tuple[str, int]:
    """Broken: noise is kept by score, so the later of two tied offers can never win."""
    noisy = {score: score + rng.gumbel(scale=2) for score in data.tolist()}
    return "offer", max(range(len(data)), key=lambda index: noisy[data[index]])


def page_views(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Broken: counts pass through float32, whose steps are 2, 4 and 8 above 2²⁴."""
    stored = data.astype(np.float32).astype(np.int64)
    return stored + integer_noise(rng, 0.5, (n_runs, len(data)))


def ledger_table(data: np.ndarray, *, rng: Generator) -> pd.DataFrame:
    """Broken: overdrafts below −10 count half as much again, so μ = 1.5 there."""
    charged = data + 0.5 * np.minimum(data + 10, 0)
    return pd.DataFrame((charged + rng.normal(scale=2, size=4)).reshape(2, 2))


def billed_months(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Broken: the noise is years plus months, but 11 months is never drawn: one residue is bare."""
    return data[0] + 12 * integer_noise(rng, 1 / 200, n_runs) + rng.integers(11, size=n_runs)


def winner_and_margin(data: np.ndarray, *, rng: Generator) -> tuple[int | None, float]:
    """Correct: noisy max may release its noisy gap at no further cost; the rest follows from it."""
    noisy = data + rng.laplace(scale=2, size=len(data))
    second, first = np.argsort(noisy)[-2:]
    margin = float(noisy[first] - noisy[second])
    return (int(first), margin) if margin > 1 else (None, math.nan)


def embedded_counts(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Correct: the basis is orthonormal, so the mean moves by at most 1 and μ = 0.8."""
    noise = rng.standard_normal((n_runs, len(BASIS)), np.float32)
    return (BASIS @ data + noise / 0.8).astype(np.float32)


def interval_tree(data: np.ndarray, *, rng: Generator) -> dict[int, np.ndarray]:
    """Correct: the 8/s sums of span s move by at most s each, and the noise matches, so ρ = ½."""
    return {
        span: data.reshape(-1, span).sum(axis=1) + rng.normal(0, TREE_SENSITIVITY, 8 // span)
        for span in SPANS
    }


CASES: list[Case] = [
    Case(
        "distance-label",
        distance_label,
        PureDP(1),
        L1(domain=(0, 10), size=1),
        400_000,
        True,
        (np.array([0.0]), np.array([1.0])),
        lambda label: label == "0.0 km",
    ),
    Case(
        "best-offer",
        best_offer,
        PureDP(1),
        Linf(domain=(0, 100), size=5),
        150_000,
        True,
        (np.array([50.0, 51, 0, 0, 0]), np.array([50.0, 50, 0, 0, 0])),
        lambda choice: choice[1] == 1,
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
        "billed-months",
        billed_months,
        PureDP(1),
        L1(domain=(0, 10**6), integers=True, size=1, distance=2_400),
        200_000,
        True,
        (np.array([1]), np.array([0])),
        lambda months: months % 12 == 11,
    ),
    Case(
        "winner-and-margin",
        winner_and_margin,
        PureDP(1, ideal_arithmetic=True),
        Linf(domain=(0, 20), size=4),
        150_000,
        False,
        (np.array([10.0, 10, 10, 10]), np.array([9.0, 11, 11, 11])),
        lambda result: result[0] == 0,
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
        "interval-tree",
        interval_tree,
        ZCDP(0.5, ideal_arithmetic=True),
        Linf(domain=(0, 50), size=8),
        100_000,
        False,
        (np.ones(8), np.zeros(8)),
        lambda tree: sum(span * sums.sum() for span, sums in tree.items()) > 60,
    ),
]
