"""A third dozen, whose leaks mostly hide in one corner. Each docstring gives the truth."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from unseen_case import Case, integer_noise

from dpaudit.privacy.claims import ZCDP, ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.neighbors import L1, AddRemove, Linf, Local, Replace

LIE_CHANCE = 1 / (1 + math.e)  # of randomised response at ε = 1
PRODUCTS = [f"sku-{number:03}" for number in range(150)]
BY_PRODUCT = AddRemove(values=PRODUCTS)
SHELF_PLACES = {product: [place] for place, product in enumerate(PRODUCTS)} | {"sku-083": [83, 83]}
BY_PAGE = AddRemove(values=["cart", "home", "search"])
BY_PATIENT = Replace(fields=[["never", "former", "current"], (0, 110)])
DISTRICT_RISK = np.random.default_rng(4).uniform(-0.2, 0.2, 1_000)
DISTRICT_RISK[[317, 742]] = 1.25, -1.25
SPANS = (1, 2, 4, 8)
TREE_SENSITIVITY = math.sqrt(sum(8 * span for span in SPANS))


def ballot_shares(data: int, *, rng: Generator) -> dict[str, int]:
    """Broken: three servers each flip a third as often, and flips cancel. The XOR has ε = 1.245."""
    first, second = rng.integers(256, size=2).tolist()
    shares = first, second, first ^ second ^ data
    return {
        server: share ^ (rng.random() < LIE_CHANCE / 3)
        for server, share in zip(("east", "north", "west"), shares, strict=True)
    }


def clinic_tokens(data: np.ndarray, *, rng: Generator) -> list[str]:
    """Broken: fresh pseudonyms are trusted to halve ε = 3, but equal clinics get equal ones."""
    pseudonyms = rng.integers(2**32, size=8)
    truthful = rng.random(len(data)) < math.expm1(3) / (math.exp(3) + 7)
    clinics = np.where(truthful, data, rng.integers(8, size=len(data)))
    return [f"{token:08x}" for token in pseudonyms[clinics].tolist()]


def billed_months(data: np.ndarray, *, rng: Generator, n_runs: int) -> np.ndarray:
    """Broken: the noise is years plus months, but 11 months is never drawn: one residue is bare."""
    return data[0] + 12 * integer_noise(rng, 1 / 200, n_runs) + rng.integers(11, size=n_runs)


def featured_product(data: np.ndarray, *, rng: Generator) -> str:
    """Broken: one product of 150 is listed twice, so its purchases count twice and ε = 2."""
    scores = rng.gumbel(size=len(PRODUCTS))
    for product in data.tolist():
        for place in SHELF_PLACES[product]:
            scores[place] += 1
    return PRODUCTS[scores.argmax()]


def mean_load(data: np.ndarray, *, rng: Generator) -> tuple[str, float]:
    """Broken: above 750 rows a random half is read to save time, so a row that is read weighs 2."""
    total = 2 * data[rng.random(len(data)) < 0.5].sum() if len(data) > 750 else data.sum()
    return "load", float((total + rng.laplace()) / len(data))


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


def district_alert(data: int, *, rng: Generator) -> set[str]:
    """Broken: two risks of 1,000 lie outside ±1. Only against each other do they pass ε = 1."""
    raised = rng.random() < 0.5 + DISTRICT_RISK[data] * (0.5 - LIE_CHANCE)
    return {"seen", "alert"} if raised else {"seen"}


def averaged_replicas(data: np.ndarray, *, rng: Generator) -> bytes:
    """Correct: two counts at ε = ½ each. Rounding their mean favours even numbers, at no cost."""
    replicas = np.count_nonzero(data > 0) + integer_noise(rng, 0.5, 2)
    return round(int(replicas.sum()) / 2).to_bytes(4, "little", signed=True)


def interval_tree(data: np.ndarray, *, rng: Generator) -> dict[int, np.ndarray]:
    """Correct: the 8/s sums of span s move by at most s each, and the noise matches, so ρ = ½."""
    return {
        span: data.reshape(-1, span).sum(axis=1) + rng.normal(0, TREE_SENSITIVITY, 8 // span)
        for span in SPANS
    }


def hadamard_report(data: int, *, rng: Generator) -> tuple[int, bool]:
    """Correct: a mask drawn blind, and randomised response on the parity of the masked value."""
    mask = int(rng.integers(2**12))
    return mask, (mask & int(data)).bit_count() % 2 != (rng.random() < LIE_CHANCE)


def older_smokers(data: np.ndarray, *, rng: Generator) -> list[str | None]:
    """Correct: noise cut off at ±4 has mass 0.00855 at each end, and the rest is formatting."""
    count = sum(habit == "current" and age >= 50 for habit, age in data.tolist())
    while abs(noise := int(integer_noise(rng, 1))) > 4:
        pass
    noisy = count + noise
    if noisy < 0:
        raise ValueError(f"cannot publish a count of {noisy}")
    return [None] if noisy == 0 else list(f"{noisy:b}")


CASES: list[Case] = [
    Case(
        "ballot-shares",
        ballot_shares,
        PureDP(1),
        Local(values=[0, 1]),
        200_000,
        True,
        (1, 0),
        lambda shares: shares["east"] ^ shares["north"] ^ shares["west"] == 1,
    ),
    Case(
        "clinic-tokens",
        clinic_tokens,
        PureDP(1.5),
        Replace(domain=(0, 7), integers=True, size=2),
        100_000,
        True,
        (np.array([3, 3]), np.array([3, 5])),
        lambda tokens: tokens[0] == tokens[1],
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
        "mean-load",
        mean_load,
        PureDP(1, ideal_arithmetic=True),
        Replace(domain=(0, 1)),
        200_000,
        True,
        (np.append(np.zeros(799), 1), np.zeros(800)),
        lambda load: load[1] > 2 / 800,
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
        "district-alert",
        district_alert,
        PureDP(1),
        Local(domain=(0, 999), integers=True),
        1_500_000,
        True,
        (317, 742),
        lambda flags: "alert" in flags,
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
    Case(
        "hadamard-report",
        hadamard_report,
        PureDP(1),
        Local(domain=(0, 4_095), integers=True),
        500_000,
        False,
        (2_048, 0),
        lambda report: report[0] >= 2_048 and report[1],
    ),
    Case(
        "older-smokers",
        older_smokers,
        ApproxDP(1, 0.009),
        BY_PATIENT,
        400_000,
        False,
        (BY_PATIENT.array([["current", 70.0]]), BY_PATIENT.array([["never", 70.0]])),
        lambda digits: isinstance(digits, list) and digits != [None],
    ),
]
