import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpaudit.files.columns import Coded, objects
from dpaudit.outputs.events import Linear
from dpaudit.privacy.inputs import Input
from dpaudit.sampling.recorded import RecordedRuns
from dpaudit.stats.tallies import Ladder, Request

SIDE = Input("a")
VALUE = Linear(("output",), (1.0,), (-1e9,), (1e9,), (0.0,))


def numbered(count, seed=0):
    return RecordedRuns({SIDE: {"value": np.arange(count)}}, seed)


def rows(source, count):
    return source.draw([Request(SIDE, count, keep=True)])[0][0].outputs.values[0]


@pytest.mark.slow
@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 100))
def test_each_row_is_handed_out_once(sizes, seed):
    source = numbered(sum(sizes), seed)
    seen = np.concatenate([rows(source, size) for size in sizes])
    assert sorted(seen) == list(range(sum(sizes)))
    assert (source.available(SIDE), source.drawn) == (0, sum(sizes))
    with pytest.raises(AssertionError):
        rows(source, 1)


def test_the_last_round_counts_exactly_the_rows_that_the_search_did_not_see():
    source = numbered(200_000)
    rest = np.setdiff1d(np.arange(200_000), [rows(source, 3000), rows(source, 3000)])
    [[tally]] = source.draw([Request(SIDE, 194_000, (Ladder(VALUE, (500.0, 70_000.0)),))])
    assert tally.runs == 194_000
    assert tally.hits[0].tolist() == [np.sum(rest >= 500), np.sum(rest >= 70_000)]


def test_any_part_of_a_draw_from_a_sorted_file_is_a_fair_sample():
    source = numbered(100_000)
    for part in np.split(np.concatenate([rows(source, 20_000), rows(source, 20_000)]), 8):
        assert part.mean() == pytest.approx(50_000, abs=5 * 100_000 / np.sqrt(12 * 5000))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_counting_distinct_outputs_once_gives_the_counts_of_all(rows):
    codes, numbers = map(np.array, zip(*rows, strict=True))
    words = Coded(codes, objects(["", "a", "bb", "ccc"]))
    for columns, name in [({"w": words}, "output"), ({"w": words, "n": numbers}, "output['w']")]:
        ladder = Ladder(Linear((f"len({name})",), (1.0,), (-9.0,), (9.0,), (0.0,)), (1.0, 3.0))
        [[tally]] = RecordedRuns({SIDE: columns}, 0).draw([Request(SIDE, len(rows), (ladder,))])
        assert tally.runs == len(rows)
        assert tally.hits[0].tolist() == [np.sum(codes >= 1), np.sum(codes >= 3)]
