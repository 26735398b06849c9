"""Mechanisms on a dataset in which one record is replaced. Each docstring gives the truth."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from unseen_case import Case, integer_noise

from dpaudit.privacy.claims import ApproxDP, PureDP
from dpaudit.privacy.neighbors import Replace

WORDS = ["cough", "fever", "rash"]
BY_WORD = Replace(values=WORDS)
CANDIDATES = np.arange(-4, 5)
BY_PATIENT = Replace(fields=[["never", "former", "current"], (0, 110)])


def trial_summary(data: np.ndarray, *, rng: Generator) -> pd.Series:
    """Broken: the arms share most of their noise, so their difference has little."""
    totals = np.bincount(data[:, 0].astype(int), data[:, 1], minlength=2)
    noisy = totals + rng.laplace(scale=2) + rng.normal(scale=0.5, size=2)
    return pd.Series(noisy, ["control", "treated"])


def spend_estimate(data: np.ndarray, *, rng: Generator) -> dict[str, object]:
    """Broken: the noise follows the observed spread, so its tails tell the datasets apart."""
    spread = max(data.max() - data.min(), 0.7)
    total = round(float(data.sum() + rng.laplace(scale=spread)), 2)
    return {"total": {"value": total, "interval": (total - 3, total + 3)}, "rows": len(data)}


def clinic_tokens(data: np.ndarray, *, rng: Generator) -> list[str]:
    """Broken: fresh pseudonyms are trusted to halve ε = 3, but equal clinics get equal ones."""
    pseudonyms = rng.integers(2**32, size=8)
    truthful = rng.random(len(data)) < math.expm1(3) / (math.exp(3) + 7)
    clinics = np.where(truthful, data, rng.integers(8, size=len(data)))
    return [f"{token:08x}" for token in pseudonyms[clinics].tolist()]


def mean_load(data: np.ndarray, *, rng: Generator) -> tuple[str, float]:
    """Broken: above 750 rows a random half is read to save time, so a row that is read weighs 2."""
    total = 2 * data[rng.random(len(data)) < 0.5].sum() if len(data) > 750 else data.sum()
    return "load", float((total + rng.laplace()) / len(data))


def common_symptoms(data: np.ndarray, *, rng: Generator) -> frozenset[str]:
    """Correct: two counts move, at ε = ½ each, and a lone word shows with chance 0.0188."""
    counts = Counter(data.tolist())
    return frozenset(word for word in sorted(counts) if counts[word] + integer_noise(rng, 0.5) >= 8)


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
        "grid-median",
        grid_median,
        PureDP(1),
        Replace(),
        100_000,
        False,
        (np.array([-9, -3.5, -3.5, -3.5]), np.array([9, -3.5, -3.5, -3.5])),
        lambda median: median.value == -4,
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
