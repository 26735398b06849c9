"""Each learner finds the kind of leak that it is for, and promises little where there is none."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from dpaudit import PureDP
from dpaudit.outputs.flatten import flatten
from dpaudit.search.forecast import BoundForecaster
from dpaudit.search.learners import candidates, joint
from dpaudit.search.learners.study import Study

RUNS = 5000
FORECASTER = BoundForecaster(PureDP(1), runs=RUNS, z=2.5)


def shift(bit, rng):
    return bit + rng.laplace(scale=0.5, size=RUNS)


def parity(bit, rng):
    return 2 * rng.integers(10**6, size=RUNS) + (bit ^ (rng.random(RUNS) < 0.1))


def equal_tokens(bit, rng):
    first, second = rng.integers(10**9, size=(2, RUNS))
    return np.column_stack([first, np.where(rng.random(RUNS) < 0.1 + 0.8 * bit, first, second)])


def narrower(bit, rng):
    return rng.normal(scale=1 if bit else 9, size=RUNS)


def xor(bit, rng):
    flags = rng.integers(2, size=(RUNS, 3))
    return np.column_stack([flags, (flags.sum(axis=1) + bit + (rng.random(RUNS) < 0.1)) % 2])


def many_spreads(bit, rng):
    return rng.normal(scale=1 + 0.5 * ((np.arange(8) + bit) % 2), size=(RUNS, 8))


def many_shifts(bit, rng):
    return bit * 0.2 * (-1) ** np.arange(40) + rng.normal(size=(RUNS, 40))


def shared_noise(bit, rng):
    return rng.laplace(scale=100, size=(RUNS, 1)) + np.column_stack(
        [shift(bit, rng), shift(0, rng)]
    )


def quadrants(bit, rng):
    points = rng.normal(size=(RUNS, 2))
    points[(points.prod(axis=1) > 0) != (bit ^ (rng.random(RUNS) < 0.1)), 1] *= -1
    return points


def released_or_not(bit, rng):
    """The atom lies next to the tail that leaks, and is as likely on both inputs."""
    values = np.where(rng.random(RUNS) < 0.1 + 0.8 * bit, -1, 1) * rng.exponential(size=RUNS)
    values[(values > 0) & (rng.random(RUNS) < 0.9)] = np.nan
    return np.where(rng.random(RUNS) < 0.5, -np.inf, values)


def low_bits(bit, rng):
    return bit + rng.laplace(scale=2, size=RUNS)


PLANTED = {
    "thresholds": shift,
    "atoms": released_or_not,
    "periodic": parity,
    "equalities": equal_tokens,
    "shapes": narrower,
    "patterns": xor,
    "additive": many_spreads,
    "sums": many_shifts,
    "combined": shared_noise,
    "trees": quadrants,
    "bits": low_bits,
}


def study_of(mechanism, inputs, rng):
    with np.errstate(all="ignore"):
        return Study(tuple(flatten(mechanism(bit, rng)) for bit in inputs), 1, (), 1)


def learned(learner, study):
    with np.errstate(all="ignore"):
        if learner == "trees":
            return candidates.with_trees([], study, FORECASTER)
        if learner == "bits":
            return candidates.on_bits(study, FORECASTER)
        others = frozenset(candidates.LEARNERS) - {learner}
        return candidates.on_values(
            study, FORECASTER, candidates.SkippedLearners(others, math.inf), ()
        )


def test_every_learner_has_a_planted_leak():
    assert set(candidates.LEARNERS) <= set(PLANTED)


@pytest.mark.parametrize("learner", PLANTED)
def test_a_planted_leak_shows_on_fresh_runs(learner):
    """Each mechanism has a common event whose log-ratio is about 2 or more."""
    rng, mechanism = np.random.default_rng(0), PLANTED[learner]
    best = learned(learner, study_of(mechanism, (1, 0), rng))[0]
    threshold, above = best.thresholds[best.forecast.rung], best.forecast.above
    hits = [np.sum((best.score(flatten(mechanism(b, rng))) >= threshold) == above) for b in (1, 0)]
    assert best.forecast.value > 1
    assert max(hits) > math.exp(1.3) * (min(hits) + 1)


@pytest.mark.parametrize("learner", PLANTED)
def test_equal_distributions_promise_next_to_nothing(learner):
    found = learned(learner, study_of(PLANTED[learner], (1, 1), np.random.default_rng(0)))
    assert max((each.forecast.value for each in found), default=0) < 0.05


def test_a_learner_needs_only_its_line_in_the_table(monkeypatch):
    monkeypatch.setitem(candidates.LEARNERS, "new", candidates.LEARNERS["thresholds"])
    assert learned("new", study_of(shift, (1, 0), np.random.default_rng(0)))[0].family == "new"


def test_only_a_clear_leak_lets_other_pairs_skip_a_learner():
    def losers(inputs):
        study = study_of(many_shifts, inputs, np.random.default_rng(0))
        found = candidates.on_values(study, FORECASTER, candidates.SkippedLearners(), ())
        return candidates.learners_to_skip([(found, study.strength)]).losers

    assert not losers((1, 1))
    assert "patterns" in losers((1, 0))
    assert "sums" not in losers((1, 0))


def test_posterior_means_come_close_to_those_of_the_true_prior():
    rng = np.random.default_rng(0)
    z = rng.choice([-4, 0, 4], 2000, p=[0.05, 0.9, 0.05]) + rng.normal(size=2000)
    low, zero, high = 0.05 * norm.pdf(z + 4), 0.9 * norm.pdf(z), 0.05 * norm.pdf(z - 4)
    bayes = 4 * (high - low) / (low + zero + high)
    assert np.sqrt(np.mean((joint.posterior_means(z) - bayes) ** 2)) < 0.15
