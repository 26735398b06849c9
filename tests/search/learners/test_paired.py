"""What the learners gain from paired runs, and from features that are independent."""

import numpy as np
import pytest

from dpaudit.outputs.events import Steps
from dpaudit.outputs.flatten import flatten
from dpaudit.search.learners import joint, recombining
from dpaudit.search.learners.cuts import EXACT
from dpaudit.search.learners.study import Study


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def study_of(first, second, paired):
    return Study((flatten(first), flatten(second)), 1, (), 1, paired)


def test_three_paired_runs_give_the_weights_of_additive_noise():
    rng = np.random.default_rng(0)
    shift, noise = rng.normal(size=2000) / 20, rng.normal(size=(3, 2000))
    (learned,) = joint.clipped_sums(study_of(noise + shift, noise, True).numbers, 1)
    weight_of = dict(zip(learned.score.features, learned.score.weights, strict=True))
    weights = [weight_of.get(f"output[{i}]", 0) for i in range(2000)]
    assert np.corrcoef(weights, shift)[0, 1] > 0.95
    assert len(learned.values[0]) == 3


def test_the_sharpest_feature_is_told_by_the_pairs_that_differ():
    """Log-ratios of 0.1 at a rate of 0.1, and of 0.02 at 0.5: independent runs show neither."""
    uniform = np.random.default_rng(0).random((5000, 6))
    rates = np.array([0.5] * 5 + [0.1])
    raised = rates * np.exp([0.02] * 5 + [0.1])
    table = study_of(uniform < raised, uniform < rates, True).columns
    assert table.sharpness.argmax() == 5
    assert 0.03 < table.sharpness[5] < 0.12


def all_set(count):
    names = tuple(f"output[{i}]" for i in range(count))
    return Steps(names, ((0.5,),) * count, ((0.0, 0.0, 1.0),) * count)


def test_recombined_runs_know_a_corner_better_than_its_own_hits_do():
    rng, errors = np.random.default_rng(0), []
    for _ in range(20):
        sides = [rng.random((1000, 6)) < rate for rate in (0.45, 0.35)]
        _, counts = recombining.recounted(all_set(6), EXACT, 1000, study_of(*sides, False))
        errors.append(counts.rates[0, -1] / 0.45**6 - 1)
    # By the delta method the relative error is 0.11, and that of the corner's 8 hits is 0.35.
    assert np.sqrt(np.mean(np.square(errors))) < 0.35 / 2


def test_dependent_features_keep_their_real_counts():
    rng = np.random.default_rng(0)
    sides = [rng.random((1000, 3)) < rng.random((1000, 1)) * rate for rate in (0.9, 0.7)]
    assert recombining.recounted(all_set(3), EXACT, 1000, study_of(*sides, False)) is None


def test_an_event_that_rests_on_one_rare_value_is_known_no_better():
    rng = np.random.default_rng(0)
    sides = [rng.random((1000, 3)) < rate for rate in (0.006, 0.002)]
    _, counts = recombining.recounted(all_set(3), EXACT, 1000, study_of(*sides, False))
    assert counts.trials[0, 0] < 2000  # the event is that any of them is set
