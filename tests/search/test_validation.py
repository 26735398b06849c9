"""Finalists are ranked again on fresh counts."""

import numpy as np
import pytest

from dpaudit.outputs.flatten import flatten
from dpaudit.search import proposals
from dpaudit.search.validation import Validation
from dpaudit.stats.tallies import Tally


def laplace(value, rng, runs):
    return value + rng.laplace(size=runs)


def outcome(validation, mechanism, runs):
    rng, tallies = np.random.default_rng(1), []
    for request in validation.requests(runs):
        tally = Tally.empty(request.ladders)
        tally.add(flatten(mechanism(request.input.value, rng, runs)), request.ladders, keep=False)
        tallies.append([tally])
    return validation.outcome(tallies)


def test_fresh_runs_overrule_a_lead_that_was_luck(raced):
    def lucky(value, rng, runs):
        return laplace({0.8: 1.2}.get(value, value), rng, runs)

    race = raced(lucky, [(0.8, 0), (1.1, 0)])
    found = proposals.leading(race, arms=2)
    best = outcome(Validation(race, found, real=True), laplace, 50_000)[0]
    assert (found[0].pair.first.value, best.pair.first.value) == (0.8, 1.1)
    assert best.forecast.value == pytest.approx(1.1, abs=0.1)


def test_an_input_of_several_finalists_is_run_once_and_no_output_is_kept(raced):
    race = raced(laplace, [(1, 0), (1.01, 0)])
    requests = Validation(race, proposals.leading(race, arms=2), real=True).requests(100)
    assert {each.input.value: len(each.ladders) for each in requests} == {0: 2, 1: 1, 1.01: 1}
    assert not any(each.keep for each in requests)


@pytest.mark.parametrize(("real", "distance"), [(False, 5), (True, 1)])
def test_a_stretched_pair_comes_closer_to_its_neighbours(raced, real, distance):
    def faint(data, rng, runs):
        return laplace(data[0] / 10, rng, runs)

    race = raced(faint, stretch=15)
    validation = Validation(race, proposals.leading(race), real=real)
    first, second = (each.input.value[0] for each in validation.requests(1))
    assert abs(first - second) == distance
    assert outcome(validation, faint, 100_000)[0].forecast.value == pytest.approx(0.085, abs=0.02)


def test_the_ranking_stands_if_time_ran_out(raced):
    race = raced(laplace, [(1, 0), (1.01, 0)])
    found = proposals.leading(race, arms=2)
    ranked = Validation(race, found, real=True).outcome([[], [], []])
    assert [id(each) for each in ranked] == [id(each) for each in found]
