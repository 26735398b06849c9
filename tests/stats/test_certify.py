"""Guarantees 1 and 2, at the one place that grants bounds."""

import numpy as np
import pytest

from dpaudit import PureDP
from dpaudit.errors import Dependent
from dpaudit.outputs.events import Linear
from dpaudit.outputs.flatten import flatten
from dpaudit.privacy.inputs import Input, Pair
from dpaudit.sampling.source import Source
from dpaudit.stats.certify import Certifier, Look
from dpaudit.stats.tallies import Ladder, Request, Tally

PAIR = Pair(Input(0.75), Input(0.25), "another rate")
HEADS = Ladder(Linear(("output",), (1.0,), (0.0,), (1.0,), (0.0,)), (0.5,))


class Coins(Source):
    """Each input is a coin's chance of heads."""

    def __init__(self, flip):
        super().__init__()
        self.flip = flip

    def draw(self, requests):
        return [[self.chunk(r, size) for size in r.chunk_sizes()] for r in requests]

    def chunk(self, request, size):
        tally = Tally.empty(request.ladders)
        tally.add(flatten(self.flip(request.input.data, size)), request.ladders, keep=False)
        return tally


def fair(seed):
    rng = np.random.default_rng(seed)
    return Coins(lambda rate, size: rng.random(size) < rate)


def as_opened(finding):
    return finding.counts if finding.event.above else finding.counts.complement()


def both(runs):
    return [Request(data, runs) for data in PAIR.inputs]


def test_runs_drawn_before_an_event_is_frozen_are_not_counted():
    certifier = Certifier(Coins(lambda rate, size: np.full(size, rate > 0.5)), PureDP(1), 0.1)
    certifier.draw(both(1000))
    certifier.open(PAIR, HEADS, [Look((40, 40), (0.1,))])
    certifier.draw(both(40))
    counts = certifier.certified[0].finding.counts
    assert (counts.hits, counts.trials) == ((40, 0), (40, 40))


def test_a_look_happens_only_at_its_fixed_size():
    certifier = Certifier(fair(0), PureDP(1), 0.1)
    certifier.open(PAIR, HEADS, [Look((100, 100), (0.05,)), Look((300, 300), (0.05,))])
    certifier.draw(both(60))
    assert not certifier.certified
    certifier.draw(both(40))
    assert [c.finding.trials for c in certifier.certified] == [(100, 100)]
    with pytest.raises(AssertionError, match="past its next look"):
        certifier.draw(both(201))


def test_alpha_cannot_be_spent_twice():
    certifier = Certifier(fair(0), PureDP(1), 0.1)
    certifier.open(PAIR, HEADS, [Look((10, 10), (0.04,)), Look((20, 20), (0.04,))])
    with pytest.raises(AssertionError, match="not been spent"):
        certifier.open(PAIR, HEADS, [Look((10, 10), (0.03,))])


@pytest.mark.slow
def test_all_boxes_of_a_series_hold_together():
    alpha, failures, tries = 0.3, 0, 400
    for seed in range(tries):
        certifier = Certifier(fair(seed), PureDP(1), alpha)
        certifier.open(PAIR, HEADS, [Look((n, n), (alpha / 2,)) for n in (200, 400)])
        for _ in range(2):
            certifier.draw(both(200))
        boxes = [as_opened(each.finding).box for each in certifier.certified]
        failures += any(p_low > 0.75 or q_high < 0.25 for p_low, q_high in boxes)
    assert alpha / 3 < failures / tries <= alpha  # valid, and not by being vacuous


def test_the_complement_is_reported_where_it_proves_more():
    pair = Pair(Input(1.0), Input(0.5), "another rate")
    certifier = Certifier(fair(0), PureDP(1), 0.01)
    certifier.open(pair, HEADS, [Look((2000, 2000), (0.01,))])
    certifier.draw([Request(data, 2000) for data in pair.inputs])
    finding = certifier.certified[0].finding
    assert (finding.pair[0].data, finding.event.above) == (0.5, False)
    assert finding.hits[1] == 0
    assert finding.ladder == (finding.counts,)
    assert finding.epsilon_lower > 5


def test_chunks_that_disagree_void_the_look():
    rng = np.random.default_rng(0)
    shared = Coins(lambda rate, size: rng.random(size) < rate + rng.normal(scale=0.1))
    certifier = Certifier(shared, PureDP(1), 0.01)
    certifier.open(PAIR, HEADS, [Look((50_000, 50_000), (0.01,))])
    with pytest.raises(Dependent):
        certifier.draw(both(50_000))
    assert not certifier.certified
