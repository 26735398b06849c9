import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpaudit.gate.shortening import shortened
from dpaudit.outputs.events import Event, Linear, Lookup, Steps


def holds(event, table):
    return (event.score.of_table(table.copy()) >= event.threshold) == event.above


def names(count):
    return tuple(f"output[{i}]" for i in range(count))


@pytest.mark.parametrize("centre", [0, 1e9])
def test_a_long_linear_event_keeps_its_runs_even_far_from_zero(centre):
    rng = np.random.default_rng(0)
    weights, middles = rng.normal(size=500), centre + rng.normal(size=500)
    lists = (tuple(each.tolist()) for each in (weights, middles - 1, middles + 1, middles))
    event = Event(Linear(names(500), *lists), float(weights @ middles))
    table = middles[:, None] + rng.laplace(size=(500, 2000))
    short = shortened(event)
    assert 0.4 < holds(event, table).mean() < 0.6
    assert (holds(event, table) != holds(short, table)).mean() < 0.003
    assert len(msgspec.json.encode(short)) < 0.8 * len(msgspec.json.encode(event))


def test_long_steps_keep_their_runs():
    rng = np.random.default_rng(0)
    heights = tuple(map(tuple, rng.normal(size=(100, 3)).tolist()))
    event, table = (
        Event(Steps(names(100), ((0.0,),) * 100, heights), 0),
        rng.normal(size=(100, 999)),
    )
    assert shortened(event) != event
    assert (holds(event, table) != holds(shortened(event), table)).mean() < 0.003


@given(st.lists(st.integers(-3, 3), min_size=40, max_size=40), st.integers(-3, 3), st.booleans())
def test_a_short_table_is_the_same_event(heights, threshold, above):
    cells = tuple((i,) for i in range(1, 41))
    event = Event(Lookup(names(1), (tuple(range(50)),), cells, tuple(heights)), threshold, above)
    table = np.arange(-1.0, 52)[None]
    assert (holds(event, table) == holds(shortened(event), table)).all()
