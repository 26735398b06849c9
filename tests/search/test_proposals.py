"""Which events are proposed, and how runs and α are divided among them."""

import math

import numpy as np
import pytest

from dpaudit import PureDP
from dpaudit.search import proposals
from dpaudit.stats.evidence import Counts


def laplace(value, rng, runs):
    return value + rng.laplace(size=runs)


def coin(chance, rng, runs):
    return rng.random(runs) < chance


def test_the_leakiest_pair_leads_with_its_higher_input_first(raced):
    best = proposals.leading(raced(laplace, [(0, 0.3), (0, 2), (0, 1)]), arms=3)[0]
    assert [data.value for data in best.pair.inputs] == [2, 0]
    assert best.rates[0, best.forecast.rung] > best.rates[1, best.forecast.rung]


def test_weights_add_up_to_one_and_favour_the_main_threshold(raced):
    best = proposals.leading(raced(laplace, [(1, 0)]))[0]
    weights = best.weighted_rungs()
    assert sum(weights.values()) == pytest.approx(1)
    assert min(weights.values()) > 0
    assert weights[best.forecast.rung] > 0.5
    assert (np.diff(best.ladder(list(weights)).thresholds) > 0).all()


def test_the_thresholds_cover_the_trade_off_curve(raced):
    best = proposals.leading(raced(laplace, [(1, 0)]))[0]
    rates = np.sort([0, 1, *best.rates.mean(axis=0)[list(best.weighted_rungs())]])
    assert np.diff(rates).max() < 0.3


def test_a_lone_threshold_gets_all_of_alpha(raced):
    assert proposals.leading(raced(coin, [(0.5, 0.1)]))[0].weighted_rungs() == {0: 1}


@pytest.mark.parametrize(("rate", "loss"), [(0.01, 0.001), (0, 0.015)])
def test_the_split_certifies_nearly_as_much_as_the_best_one(raced, rate, loss):
    def certified(first):
        trials = first, 10**5 - first
        hits = round(0.5 * trials[0]), round(rate * trials[1])
        return Counts(hits=hits, trials=trials, alpha=0.01).bound(PureDP(1))

    race = raced(coin, [(0.5, rate)], runs=50_000)
    first, second = proposals.leading(race)[0].split(10**5, race.forecaster)
    assert first + second == 10**5
    assert certified(first) > (1 - loss) * max(map(certified, range(2000, 10**5, 2000)))
    assert certified(first) > certified(50_000)


def test_constant_outputs_still_give_an_event_to_watch(raced):
    race = raced(lambda value, rng, runs: np.full(runs, 7), [(0, 1)])
    (watched,) = proposals.leading(race)
    assert watched.forecast.value == 0
    assert watched.candidate.thresholds.tolist() == [6.5, 7.5]


@pytest.mark.parametrize(("digits", "kinds"), [(None, ["float-bits"]), (1, [])])
def test_low_bits_are_counted_only_where_they_leak(raced, digits, kinds):
    def mechanism(value, rng, runs):
        outputs = laplace(value, rng, runs)
        return outputs if digits is None else outputs.round(digits) + 0.0

    race = raced(mechanism, [(1, 0)], bits=True)
    assert [each.kind for each in proposals.of_other_kinds(race, proposals.leading(race))] == kinds


def test_only_a_broken_claim_is_worth_an_early_test(raced):
    runs, proposal = proposals.quickest(raced(laplace, [(3, 0)]), 2.5, ())
    assert runs < 100 and proposal.kind == "values"
    assert proposals.quickest(raced(laplace, [(3, 0)]), 2.5, ["values"]) == (math.inf, None)
    assert proposals.quickest(raced(laplace, [(0.3, 0)]), 2.5, ()) == (math.inf, None)
