"""A dozen mechanisms written without sight of the search. Each docstring gives the truth."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from unseen_case import Case, integer_noise

from dpaudit.privacy.claims import ZCDP, ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import L1, AddRemove, Linf, Local, Replace

CITIES = ["lima", "oslo", "pune", "suva"]
TAGS = ["billing", "login", "refund", "shipping"]
BROWSERS = ["brave", "chrome", "edge", "firefox", "opera", "safari"]
FEATURES = np.random.default_rng(1).normal(size=(2, 600))
UNIT_GRADIENT = (FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True)).ravel()


def city_dashboard(data: np.ndarray, *, rng: Generator) -> dict[str, int]:
    """Broken: the counts are noisy, but the keys come in the order of the true counts."""
    counts = Counter(data.tolist())
    busiest_first = sorted(CITIES, key=lambda city: -counts[city])
    return {city: counts[city] + int(integer_noise(rng, 1)) for city in busiest_first}


def distance_label(data: np.ndarray, *, rng: Generator) -> str:
    """Broken: resampling until in range costs up to ln(2 − 1/e) = 0.49 more at an end."""
    while True:
        noisy = data[0] + rng.laplace()
        if 0 <= noisy <= 10:
            return f"{noisy:.1f} km"


def layerwise_update(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Broken: each of two layers is clipped to norm 1 on its own, so μ = √2."""
    gradients = data[:, None, None] * FEATURES
    gradients /= np.maximum(1, np.linalg.norm(gradients, axis=2, keepdims=True))
    noise = rng.standard_normal((n_runs, FEATURES.size), np.float32)
    return (gradients.sum(axis=0).ravel() + noise).astype(np.float32)


def trending_tags(data: np.ndarray, *, rng: Generator) -> set[str]:
    """Broken: δ = 0.014 needs a count above 4, not at least 4. A lone tag shows 3.6% of times."""
    counts = Counter(data.tolist())
    return {tag for tag in sorted(counts) if counts[tag] + integer_noise(rng, 1) >= 4}


def best_offer(data: np.ndarray, *, rng: Generator) -> tuple[str, int]:
    """Broken: noise is kept by score, so the later of two tied offers can never win."""
    noisy = {score: score + rng.gumbel(scale=2) for score in data.tolist()}
    return "offer", max(range(len(data)), key=lambda index: noisy[data[index]])


@dataclass
class Usage:
    hours: float
    unit: str = "h"


def paged_total(data: np.ndarray, *, rng: Generator) -> Usage:
    """Broken: pages overlap by one, so records 50, 100, … count twice."""
    total = sum(data[start : start + 51].sum() for start in range(0, len(data), 50))
    return Usage(float(total + rng.normal(scale=2)))


def trial_summary(data: np.ndarray, *, rng: Generator) -> pd.Series:
    """Broken: the arms share most of their noise, so their difference has little."""
    totals = np.bincount(data[:, 0].astype(int), data[:, 1], minlength=2)
    noisy = totals + rng.laplace(scale=2) + rng.normal(scale=0.5, size=2)
    return pd.Series(noisy, ["control", "treated"])


def star_total(data: np.ndarray, *, rng: Generator) -> float:
    """Broken: the total is an int exactly when every rating was clipped."""
    total = sum(min(max(round(stars, 0), 1), 5) for stars in data.tolist())
    return total + int(integer_noise(rng, 1 / 5))


def browser_report(data: str, *, rng: Generator) -> bytes:
    """Correct: optimised unary encoding, with odds of 1 on the true bit and 1/e on the others."""
    chances = np.full(len(BROWSERS), 1 / (1 + math.e))
    chances[BROWSERS.index(data)] = 0.5
    return b"v1" + np.packbits(rng.random(len(BROWSERS)) < chances).tobytes()


def synthetic_rows(data: np.ndarray, *, rng: Generator) -> list[list[int]]:
    """Correct: the rows and the exception depend only on a noisy histogram of sensitivity 1."""
    counts = np.bincount(data, minlength=3) + integer_noise(rng, 0.7, 3)
    if counts.max() <= 0:
        raise LookupError("nothing to publish")
    return [[level] * min(count, 6) for level, count in enumerate(counts.tolist()) if count > 0]


def second_moments(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Correct: a row adds Frobenius norm at most 2 against noise of deviation 2, so ρ = ½."""
    noisy = data.T @ data + rng.normal(scale=2, size=(n_runs, 2, 2))
    return (noisy + noisy.transpose(0, 2, 1)) / 2


def winner_and_margin(data: np.ndarray, *, rng: Generator) -> tuple[int | None, float]:
    """Correct: noisy max may release its noisy gap at no further cost; the rest follows from it."""
    noisy = data + rng.laplace(scale=2, size=len(data))
    second, first = np.argsort(noisy)[-2:]
    margin = float(noisy[first] - noisy[second])
    return (int(first), margin) if margin > 1 else (None, math.nan)


CASES: list[Case] = [
    Case(
        "city-dashboard",
        city_dashboard,
        PureDP(1),
        AddRemove(values=CITIES),
        100_000,
        True,
        (
            AddRemove(values=CITIES).array(["lima", "oslo", "oslo"]),
            AddRemove(values=CITIES).array(["lima", "oslo"]),
        ),
        lambda counts: next(iter(counts)) == "oslo",
    ),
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
        "layerwise-update",
        layerwise_update,
        GaussianDP(1, ideal_arithmetic=True),
        AddRemove(domain=(-1, 1)),
        80_000,
        True,
        (np.array([1.0]), np.array([])),
        lambda weights: weights @ UNIT_GRADIENT > 1,
    ),
    Case(
        "trending-tags",
        trending_tags,
        ApproxDP(1, 0.014),
        AddRemove(values=TAGS),
        200_000,
        True,
        (AddRemove(values=TAGS).array(["refund"]), AddRemove(values=TAGS).array([])),
        lambda tags: "refund" in tags,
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
        "paged-total",
        paged_total,
        ZCDP(0.125, ideal_arithmetic=True),
        AddRemove(domain=(0, 1)),
        200_000,
        True,
        (np.append(np.zeros(50), 1), np.zeros(50)),
        lambda usage: usage.hours > 2,
    ),
    Case(
        "trial-summary",
        trial_summary,
        PureDP(1, ideal_arithmetic=True),
        Replace(fields=[[0, 1], (0, 1)]),
        20_000,
        True,
        (np.array([[1.0, 1.0]]), np.array([[0.0, 1.0]])),
        lambda totals: totals["treated"] - totals["control"] > 1.2,
    ),
    Case(
        "star-total",
        star_total,
        PureDP(1),
        AddRemove(domain=(0, 10), min_size=2),
        300_000,
        True,
        (np.array([9.0, 9.0]), np.array([9.0, 9.0, 3.0])),
        lambda total: isinstance(total, int),
    ),
    Case(
        "browser-report",
        browser_report,
        PureDP(1),
        Local(values=BROWSERS),
        200_000,
        False,
        ("brave", "chrome"),
        lambda report: report[2] >> 6 == 0b10,
    ),
    Case(
        "synthetic-rows",
        synthetic_rows,
        PureDP(0.7),
        AddRemove(domain=(0, 2), integers=True),
        100_000,
        False,
        (np.array([0]), np.array([], int)),
        lambda rows: isinstance(rows, list) and rows[0][0] == 0,
    ),
    Case(
        "second-moments",
        second_moments,
        ZCDP(0.5, ideal_arithmetic=True),
        AddRemove(fields=[(-1, 1), (-1, 1)]),
        1_000_000,
        False,
        (np.ones((1, 2)), np.ones((0, 2))),
        lambda matrix: matrix.sum() > 4,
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
]
