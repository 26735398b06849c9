import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dpaudit.privacy.inputs import Input
from dpaudit.sampling.calling import Caller, Subject
from dpaudit.sampling.chunks import Chunk
from dpaudit.sampling.comparing import alike, differ_in_distribution, identical, replay_each_other


def drawn(runs, rate, seed, shift=0):
    def release(data, *, rng):
        return [rng.normal(shift), rng.random() < rate, np.nan if rng.random() < rate else 1.0]

    return Caller(Subject(release, {})).run(Chunk(Input(0), runs, (seed,), keep=True))


@settings(max_examples=40)
@given(st.integers(1, 300), st.floats(0, 1), st.integers(0, 2**32))
def test_two_chunks_of_one_mechanism_do_not_differ(runs, rate, seed):
    assert not differ_in_distribution(drawn(runs, rate, seed), drawn(runs, rate, seed + 1))


def test_a_change_in_one_column_shows():
    # The rates below the pooled median are 0.31 and 0.69, which is 12 standard errors apart.
    assert differ_in_distribution(drawn(500, 0.5, 1), drawn(500, 0.5, 2, shift=1))


def tally_of(rows):
    rows = np.array(rows, float)
    subject = Subject(lambda data, n_runs: rows, {})
    return Caller(subject).run(Chunk(Input(0), len(rows), (0,), keep=True))


def test_rounding_is_alike_but_not_identical():
    exact, rounded, other = ([tally_of([0.1, last])] for last in (0.3, 0.1 + 0.2, 0.3001))
    assert alike(exact, rounded) and not identical(exact, rounded)
    assert not alike(exact, other)
    assert not alike([tally_of([2.0**50])], [tally_of([2.0**50 + 1])])  # counts are not rounded


def test_one_shared_column_is_a_replay():
    a, b, c, d = np.random.default_rng(0).random((4, 16))
    first, sharing, separate = ([tally_of(np.c_[x, y])] for x, y in ((a, b), (a, c), (c, d)))
    assert replay_each_other([first, sharing])
    assert not replay_each_other([first, separate])


def test_constant_outputs_are_no_evidence_of_separate_streams():
    constant = tally_of([1] * 16)
    first, second = map(tally_of, np.random.default_rng(0).random((2, 16)))
    assert replay_each_other([[constant], [constant]])
    assert not replay_each_other([[constant, first], [constant, second]])
