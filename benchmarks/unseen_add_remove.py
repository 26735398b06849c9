"""Mechanisms on a dataset that gains or loses one record. Each docstring gives the truth."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from unseen_case import Case, integer_noise

from dpaudit.privacy.claims import ZCDP, ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import AddRemove

CITIES = ["lima", "oslo", "pune", "suva"]
TAGS = ["billing", "login", "refund", "shipping"]
FEATURES = np.random.default_rng(1).normal(size=(2, 600))
UNIT_GRADIENT = (FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True)).ravel()
WIDTH = 1_500
DIRECTION = np.random.default_rng(2).normal(0.1, 1, WIDTH)
DIRECTION /= np.linalg.norm(DIRECTION)
PRODUCTS = [f"sku-{number:03}" for number in range(150)]
BY_PRODUCT = AddRemove(values=PRODUCTS)
SHELF_PLACES = {product: [place] for place, product in enumerate(PRODUCTS)} | {"sku-083": [83, 83]}
BY_PAGE = AddRemove(values=["cart", "home", "search"])


def city_dashboard(data: np.ndarray, *, rng: Generator) -> dict[str, int]:
    """Broken: the counts are noisy, but the keys come in the order of the true counts."""
    counts = Counter(data.tolist())
    busiest_first = sorted(CITIES, key=lambda city: -counts[city])
    return {city: counts[city] + int(integer_noise(rng, 1)) for city in busiest_first}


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


@dataclass
class Usage:
    hours: float
    unit: str = "h"


def paged_total(data: np.ndarray, *, rng: Generator) -> Usage:
    """Broken: pages overlap by one, so records 50, 100, … count twice."""
    total = sum(data[start : start + 51].sum() for start in range(0, len(data), 50))
    return Usage(float(total + rng.normal(scale=2)))


def star_total(data: np.ndarray, *, rng: Generator) -> float:
    """Broken: the total is an int exactly when every rating was clipped."""
    total = sum(min(max(round(stars, 0), 1), 5) for stars in data.tolist())
    return total + int(integer_noise(rng, 1 / 5))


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


def featured_product(data: np.ndarray, *, rng: Generator) -> str:
    """Broken: one product of 150 is listed twice, so its purchases count twice and ε = 2."""
    scores = rng.gumbel(size=len(PRODUCTS))
    for product in data.tolist():
        for place in SHELF_PLACES[product]:
            scores[place] += 1
    return PRODUCTS[scores.argmax()]


class Visits(NamedTuple):
    estimate: float
    reliable: bool


def page_visits(data: np.ndarray, *, rng: Generator) -> Visits:
    """Broken: a click inside a run of another page makes two more visits, so μ = 1."""
    noisy = sum(1 for _ in groupby(data.tolist())) + rng.normal(scale=2)
    return Visits(noisy, noisy > 6)


def blinded_ranking(data: np.ndarray, *, rng: Generator) -> np.ndarray:
    """Broken: ages 60 to 65 are seniors twice. Only the order of three random keys shows it."""
    ages = data.tolist()
    counts = [
        sum(age < 18 for age in ages),
        sum(18 <= age < 60 for age in ages),
        sum(60 <= age <= 65 for age in ages) + sum(age >= 60 for age in ages),
    ]
    ranks = (counts + rng.laplace(size=3)).argsort().argsort()
    return (rng.integers(10**9) + rng.integers(1, 1_000, 3).cumsum())[ranks]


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


def averaged_replicas(data: np.ndarray, *, rng: Generator) -> bytes:
    """Correct: two counts at ε = ½ each. Rounding their mean favours even numbers, at no cost."""
    replicas = np.count_nonzero(data > 0) + integer_noise(rng, 0.5, 2)
    return round(int(replicas.sum()) / 2).to_bytes(4, "little", signed=True)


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
        "featured-product",
        featured_product,
        PureDP(1),
        BY_PRODUCT,
        300_000,
        True,
        (BY_PRODUCT.array(["sku-083"]), BY_PRODUCT.array([])),
        lambda product: product == "sku-083",
    ),
    Case(
        "page-visits",
        page_visits,
        GaussianDP(0.5, ideal_arithmetic=True),
        BY_PAGE,
        300_000,
        True,
        (BY_PAGE.array(["home", "cart", "home"]), BY_PAGE.array(["home", "home"])),
        lambda visits: visits.estimate > 2,
    ),
    Case(
        "blinded-ranking",
        blinded_ranking,
        PureDP(1),
        AddRemove(domain=(0, 120)),
        100_000,
        True,
        (np.array([5.0, 5, 30, 30, 62]), np.array([5.0, 5, 30, 30])),
        lambda keys: keys.argmax() == 2,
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
        "averaged-replicas",
        averaged_replicas,
        PureDP(1),
        AddRemove(),
        200_000,
        False,
        (np.array([1.0]), np.array([])),
        lambda packed: int.from_bytes(packed, "little", signed=True) >= 4,
    ),
]
