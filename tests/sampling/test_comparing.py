import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dpaudit.privacy.inputs import Input
from dpaudit.sampling.calling import Caller, Subject
from dpaudit.sampling.chunks import Chunk
from dpaudit.sampling.comparing import differ_in_distribution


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
