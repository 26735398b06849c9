import json
import math
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dpaudit.outputs.events import Event, Linear, Lookup, Rule, Rules, Steps, bin_of, count_at_least
from dpaudit.outputs.features import Derived, compute, lowest_set_bit
from dpaudit.outputs.flatten import flatten
from dpaudit.support import plain

X, Y = BOTH = ("output[0]", "output[1]")
DERIVED = [
    *(Derived(name, BOTH) for name in ("difference", "sum", "largest", "smallest", "norm")),
    *(Derived(name, (X,), 3.0) for name in ("distance", "mod", "low-bit", "exponent")),
]
numbers = st.floats(-5, 5)
features = st.tuples(*[st.sampled_from([X, Y, "absent", *DERIVED])] * 2)
scores = features.flatmap(
    lambda two: st.sampled_from(
        [
            Linear(two, (1.0, -2.0), (-3.0, -1e300), (3.0, 1e300), (0.5, 0.0)),
            Steps(two, ((0.0,), (-1.0, math.inf)), ((1.0, 2.0, 3.0), (0.0, -1.0, -2.0, 4.0))),
            Lookup(two, ((0.0,), (1.0,)), ((1, 1), (2, 0)), (1.0, -1.0)),
            Rules(two, (Rule(((0, 0.0, True), (1, 1.0, False)), 2.0),)),
        ]
    )
)
events = st.builds(Event, scores, numbers, st.booleans())
batches = arrays(float, (4, 2), elements=numbers | st.floats())


@given(events, batches)
def test_an_event_and_its_complement_partition_the_outputs(event, batch):
    outputs = flatten(batch)
    assert not np.isnan(event.score(outputs)).any()
    assert (event.holds(outputs) != event.complement().holds(outputs)).all()


@given(events, batches)
def test_an_event_judges_each_run_alone_and_changes_none(event, batch):
    before = batch.tobytes()
    alone = [event.holds(flatten(row[None]))[0] for row in batch]
    assert event.holds(flatten(batch)).tolist() == alone
    assert batch.tobytes() == before


@given(events)
def test_an_event_survives_strict_json(event):
    text = json.dumps(plain.tag_floats(msgspec.to_builtins(event)), allow_nan=False)
    assert msgspec.convert(plain.decode(json.loads(text)), Event) == event


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (Linear(BOTH, (1, -2), (0, 0), (2, 2), (9, 9)), [0, 0, 5]),
        (Steps((X,), ((0.0,),), ((7, 8, 9),)), [8, 9, 7]),
        (Lookup(BOTH, ((0.0,), (1.0,)), ((2, 2), (0, 2)), (4, 5)), [0, 4, 5]),
        (Rules(BOTH, (Rule(((0, 0.0, False), (1, 1.0, True)), 3.0),)), [0, 0, 3]),
    ],
)
def test_scores_match_those_worked_by_hand(score, expected):
    assert score(flatten(np.array([[-1, 0], [4, 1], [math.nan, 2]]))).tolist() == expected


def test_derived_features_match_those_worked_by_hand():
    table = compute(tuple(DERIVED), flatten(np.array([[-4.0, 3.0]])))
    assert table[:, 0].tolist() == [-7, -1, 3, -4, 5, 7, 2, 2, 3]


@given(st.floats(allow_nan=False, allow_infinity=False).filter(bool))
def test_a_float_is_an_odd_multiple_of_its_lowest_set_bit(number):
    bit = int(lowest_set_bit(np.array([number]))[0])
    assert Fraction(number) / Fraction(2) ** bit % 2 == 1


@pytest.mark.parametrize("cuts", [3, 100])
def test_few_and_many_cuts_count_ties_alike(cuts):
    values, edges = np.arange(-2.0, 103), np.arange(float(cuts))
    reached = values[:, None] >= edges
    assert bin_of(np.append(values, math.nan), edges).tolist() == [*(reached.sum(axis=1) + 1), 0]
    assert count_at_least(values, edges).tolist() == reached.sum(axis=0).tolist()
