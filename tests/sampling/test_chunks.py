import math

import pytest

from dpaudit.privacy.inputs import Input, Pair
from dpaudit.sampling.chunks import ChunkFactory, warm_up
from dpaudit.sampling.clock import CALL_SECONDS, Clock
from dpaudit.sampling.observed import Observed
from dpaudit.sampling.source import Source
from dpaudit.stats.tallies import Request

A, B = Input(0), Input(1)
REQUESTS = [Request(A, 40_000, certifies=True), Request(B, 20_000, certifies=True)]


def factory(seed=1, clock=None, is_program=False, **observed):
    source = Source()
    source.clock = clock or source.clock
    return ChunkFactory(seed, source, Observed(**observed), batched=False, is_program=is_program)


def test_no_run_of_a_round_shares_its_seed_with_any_other():
    chunks = factory()
    counted = [chunk.seed for _ in range(3) for chunk in chunks.next_round(REQUESTS)]
    of_event = chunks.comparisons_of_event(Pair(A, B, ""), None)
    others = [
        *(chunk for runs in (1, 2, 3) for chunk in chunks.examination(A, runs, 0)),
        chunks.timing(A, 8, 0),
        *chunks.pilot(REQUESTS),
        *chunks.comparisons_of_streams(A),
        *of_event,
        *(warm_up(check, copy) for check in of_event for copy in range(16)),
    ]
    assert len(set(counted)) == len(counted)
    assert not set(counted) & {chunk.seed for chunk in others}


def test_a_round_depends_on_the_seed_alone_and_not_on_the_checks_before_it():
    checked = factory()
    checked.pilot(REQUESTS)
    checked.comparisons_of_streams(A)
    assert checked.next_round(REQUESTS) == factory().next_round(REQUESTS)
    assert factory(seed=2).next_round(REQUESTS) != factory().next_round(REQUESTS)


def test_each_request_gets_its_runs_and_all_advance_together():
    sizes = [request.chunk_sizes() for request in REQUESTS]
    done = [0, 0]
    for chunk in factory().next_round(REQUESTS):
        assert (chunk.input, chunk.index) == (REQUESTS[chunk.request].input, done[chunk.request])
        assert chunk.runs == sizes[chunk.request][chunk.index]
        done[chunk.request] += 1
        # Chunk i of n has its place between i/n and (i + 1)/n of the round.
        assert abs(done[0] / len(sizes[0]) - done[1] / len(sizes[1])) <= sum(
            1 / len(each) for each in sizes
        )
    assert done == list(map(len, sizes))


def test_only_the_search_may_be_cut_short():
    requests = [Request(A, 100), Request(B, 100, certifies=True)]
    for chunk in factory(clock=Clock(10)).next_round(requests):
        assert (chunk.allowance == math.inf) == (chunk.input == B)


@pytest.mark.parametrize(
    ("runs", "certifies", "singly"), [(255, True, True), (256, True, False), (255, False, False)]
)
def test_a_small_count_is_made_in_batches_of_one(runs, certifies, singly):
    chunks = factory().next_round([Request(A, runs, certifies=certifies)])
    assert {chunk.singly for chunk in chunks} == {singly}


def test_both_turns_of_an_examination_make_the_same_runs_under_different_entries():
    (first, first_entry), (again, second_entry) = (factory().examination(A, 8, t) for t in (0, 1))
    assert first == again
    assert first_entry.seed != second_entry.seed


def test_a_program_keeps_its_own_timeout_unless_a_time_is_stated():
    assert factory().comparison(A, 1).limit == CALL_SECONDS
    assert factory(is_program=True).comparison(A, 1).limit == math.inf
    stated = factory(is_program=True, clock=Clock(10, stated=True))
    assert stated.comparison(A, 1).limit < CALL_SECONDS


@pytest.mark.parametrize(
    ("seconds", "width", "runs"),
    [(1, 1, 16), (1e-9, 1, 2**11), (1e-9, 2**10, 2**7), (0, 2**20, 16)],
)
def test_comparisons_are_small_for_slow_or_wide_mechanisms(seconds, width, runs):
    chunks = factory(runs=1, seconds=seconds, width=width, varied_on=B).comparisons_of_streams(A)
    assert [(chunk.input, chunk.runs) for chunk in chunks] == [(B, runs), (A, runs)]
