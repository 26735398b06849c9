"""The summary tells what was tried, and what was not tested."""

import numpy as np
import pytest

from dpaudit.search.summary import summarise


def laplace(value, rng, runs):
    return value + rng.laplace(size=runs)


def test_eliminated_pairs_count_as_tried(raced):
    race = raced(laplace, [(2, 0), (0.3, 0), (1, 0)])
    race.narrow({"values": 1, "stretched": 1})
    summary = summarise(race)
    assert [each.pair.first.value for each in summary.tried] == [0.3, 1, 2]
    assert [each.estimate for each in summary.tried] == pytest.approx([0.3, 1, 2], rel=0.3)
    assert [pair.first.value for pair in summary.remaining] == [2]
    assert (summary.pair_count, summary.required, summary.kinds) == (3, 3, ("values",))


def test_a_leak_through_low_bits_is_another_entry_for_the_same_pair(raced):
    summary = summarise(raced(laplace, [(1, 0)], bits=True))
    assert [each.pair.kind for each in summary.tried] == ["values", "float-bits"]
    assert (summary.pair_count, summary.kinds) == (1, ("values", "float-bits"))


@pytest.mark.parametrize(("width", "runs"), [(1, 2500), (3, 2000)])
def test_validation_counts_as_search_only_for_one_column(raced, width, runs):
    race = raced(lambda value, rng, runs: laplace(value, rng, (runs, width)), [(1, 0)])
    summary = summarise(race, validated=500)
    assert (summary.varying, summary.runs, summary.capped) == (width, runs, False)


def test_the_stretch_is_stated(raced):
    race = raced(lambda data, rng, runs: laplace(data[0], rng, runs), stretch=5)
    assert summarise(race).stretch == 5


def test_a_counter_is_named_as_drifting(raced):
    def counting(value, rng, runs):
        return np.column_stack([laplace(value, rng, runs), np.arange(runs)])

    assert summarise(raced(counting, [(1, 0)])).drifting == ("output[1]",)


def test_an_output_that_varies_only_by_rounding_is_marked(raced):
    def residue(value, rng, runs):
        noise = rng.random(runs)
        return 1 + noise - noise

    assert summarise(raced(residue, [(1, 0)])).only_rounding
    assert not summarise(raced(laplace, [(1, 0)])).only_rounding
