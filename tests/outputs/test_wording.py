import math
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpaudit.outputs.columns import code_of
from dpaudit.outputs.events import HUGE, Event, Linear, Lookup, Rule, Rules, Steps
from dpaudit.outputs.features import ZERO_BIT, Derived, Operation
from dpaudit.outputs.flatten import flatten
from dpaudit.outputs.samplers import Law, Sampler
from dpaudit.outputs.snapshots import raised, snapshot
from dpaudit.outputs.wording import Wording, axis_name, name_of

X, Y = BOTH = ("output[0]", "output[1]")
ITEMS = tuple(f"output[{i}]" for i in range(12))
REALS = np.random.default_rng(0).normal(size=(60, 12))
COUNTS = np.random.default_rng(1).integers(5, size=(60, 12))
FLAGS = COUNTS > 1


def words(event, outputs):
    batch = outputs if isinstance(outputs, np.ndarray) else list(map(snapshot, outputs))
    return Wording([flatten(batch)]).event(event)


def both_ways(event, outputs):
    return words(event, outputs), words(event.complement(), outputs)


def at_least(feature, threshold):
    return Event(Linear((feature,), (1.0,), (-HUGE,), (HUGE,), (-HUGE,)), threshold)


def weighted(features, weights, threshold, low=-HUGE, high=HUGE):
    lows, highs = ((end,) * len(features) for end in (low, high))
    return Event(Linear(features, weights, lows, highs, lows), threshold)


def steps(feature, edges, heights):
    return Event(Steps((feature,), (edges,), (heights,)), 0.5)


def one_of(feature, texts):
    edges = tuple(sorted(code_of(text) + step for text in texts for step in (0, 1)))
    return steps(feature, edges, (0.0, 0.0, *(1.0, 0.0) * len(texts)))


@pytest.mark.parametrize(
    ("outputs", "threshold", "expected"),
    [
        (REALS, 0.25, ("output[0] ≥ 0.25", "output[0] < 0.25")),
        (COUNTS, 1.5, ("output[0] ≥ 2", "output[0] ≤ 1")),
        (FLAGS, 0.5, ("output[0] is True", "output[0] is False")),
        (FLAGS.astype(int), 0.5, ("output[0] = 1", "output[0] = 0")),
    ],
)
def test_a_threshold_suits_the_type_of_the_values(outputs, threshold, expected):
    assert both_ways(at_least(X, threshold), outputs) == expected


def test_a_missing_value_is_named_on_the_side_that_has_it():
    outputs = np.vstack([REALS, np.full(12, math.nan)])
    assert both_ways(at_least(X, 0.0), outputs) == (
        "output[0] ≥ 0",
        "output[0] < 0 or output[0] is missing or NaN",
    )


@pytest.mark.parametrize(
    ("feature", "item", "expected"),
    [
        (X, 1.5, ("output[0] is a number", "output[0] is missing or NaN")),
        (f"type({X})", 1.5, ("output[0] is present", "output[0] is missing")),
        (f"text({X})", "a", ("output[0] is present", "output[0] is missing")),
        (f"len({X})", "a", ("len(output[0]) is present", "len(output[0]) is missing")),
    ],
)
def test_only_a_number_can_be_nan(feature, item, expected):
    assert both_ways(at_least(feature, 0.0), [[item], []]) == expected


def test_steps_of_one_feature_are_ranges():
    event = steps(X, (-1.0, 0.0, 1.0), (0.0, 1.0, 0.0, 0.0, 1.0))
    assert both_ways(event, REALS) == ("output[0] < -1 or output[0] ≥ 1", "-1 ≤ output[0] < 1")


def test_a_distance_is_told_as_ranges_of_its_column():
    event = at_least(Derived("distance", (X,), 0.5), 1.0)
    assert both_ways(event, REALS) == (
        "output[0] < -0.5 or output[0] ≥ 1.5",
        "-0.5 ≤ output[0] < 1.5",
    )


def test_steps_that_must_all_be_taken_are_a_corner():
    score = Steps(BOTH, ((0.0,), (1.0,)), ((0.0, 0.0, 1.0), (0.0, 2.0, 0.0)))
    assert words(Event(score, 2.5), REALS) == "output[0] ≥ 0 and output[1] < 1"


def test_steps_of_several_features_name_the_steepest_first():
    score = Steps(BOTH, ((0.0,), (-1.0, 1.0)), ((0.0, 0.0, 1.0), (0.0, 3.0, 0.0, 3.0)))
    assert words(Event(score, 2.0), REALS) == (
        "a score of 2 parts is ≥ 2; the chief signs are "
        "(output[1] < -1 or output[1] ≥ 1) and output[0] ≥ 0"
    )


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (weighted(BOTH, (1.0, -0.5), 2.0), "output[0] − 0.5·output[1] ≥ 2"),
        (weighted(BOTH, (1.0, -2.0), 2.0).complement(), "− 2·output[1] + output[0] < 2"),
        (weighted((X,), (2.0,), 1.0, 0.0, 1.0), "2·clip(output[0], 0, 1) ≥ 1"),
        (weighted((Derived("difference", BOTH),), (2.0,), 1.0), "2·(output[0] − output[1]) ≥ 1"),
        (weighted((Derived("sum", BOTH),), (2.0,), 1.0), "2·sum(output[0], output[1]) ≥ 1"),
        (weighted((f"{X} mod 720720",), (2.0,), 1.0), "2·(output[0] mod 720720) ≥ 1"),
        (
            weighted(ITEMS, (1.0,) * 12, 0.0),
            "output[0] + output[1] + output[2] + output[3] + 8 more terms ≥ 0",
        ),
    ],
)
def test_a_weighted_sum(event, expected):
    assert words(event, REALS) == expected


def test_a_sum_of_flags_at_its_extreme_is_a_conjunction():
    event = weighted(BOTH, (1.0, -1.0), 1.0, 0.0, 1.0)
    assert words(event, FLAGS) == "output[0] is True and output[1] is False"


def patterns(width, *cells):
    return Event(Lookup(ITEMS[:width], ((0.5,),) * width, cells, (1.0,) * len(cells)), 0.5)


def test_a_table_lists_its_patterns_and_its_complement_denies_them():
    pattern = "output[0] is True and output[1] is False"
    assert both_ways(patterns(2, (2, 1)), FLAGS) == (pattern, f"none of: {pattern}")
    assert words(patterns(2, (2, 1), (1, 1), (1, 2), (2, 2)), FLAGS) == (
        f"({pattern}) or (output[0] is False and output[1] is False) or 2 more patterns"
    )


@pytest.mark.parametrize(
    ("outputs", "values"),
    [(FLAGS, "True, False, False, True, True"), (FLAGS.astype(int), "1, 0, 0, 1, 1")],
)
def test_a_pattern_of_the_first_items_is_a_list(outputs, values):
    assert words(patterns(5, (2, 1, 1, 2, 2)), outputs) == f"output[:5] = [{values}]"


def test_a_long_pattern_of_ranges_is_cut_short():
    shown = " and ".join(f"{name} ≥ 0.5" for name in ITEMS[:8])
    assert words(patterns(12, (2,) * 12), REALS) == f"{shown} and 4 more conditions"


def test_rules_join_their_conditions_on_one_feature():
    rules = (
        Rule(((0, 0.0, True), (0, 1.0, False), (1, 0.5, True)), 2.0),
        Rule(((0, 1.0, True),), 1.0),
        Rule(((0, 0.0, False),), -1.0),
    )
    first = "0 ≤ output[0] < 1 and output[1] ≥ 0.5"
    assert both_ways(Event(Rules(BOTH, rules), 0.5), REALS) == (
        f"({first}) or (output[0] ≥ 1)",
        "output[0] < 0",
    )
    assert words(Event(Rules(BOTH, rules, trees=3), 0.5), REALS) == (
        f"the score of 3 boosted trees is ≥ 0.5; the chief sign is {first}"
    )


def test_texts_are_listed_or_denied_whichever_is_shorter():
    event = one_of("text(output)", ["'a'", "'b'"])
    assert both_ways(event, "abcde") == ("output is 'a' or 'b'", "output is not 'a' or 'b'")


def test_a_long_list_of_texts_is_cut_short():
    event = one_of("text(output)", list(map(repr, "abcdefgh")))
    assert words(event, "abcdefghijklmnopq") == (
        "output is 'a' or 'b' or 'c' or 'd' or 'e' or 'f' or 2 more values"
    )


def test_an_event_that_the_type_settles_is_told_by_the_type():
    outputs = [1.0, 2, raised(KeyError())] * 5
    assert both_ways(at_least("output", 0.0), outputs) == (
        "the mechanism does not raise KeyError",
        "the mechanism raises KeyError",
    )


@pytest.mark.parametrize("member", ["a", "made in Peru"])
def test_a_member_of_a_set(member):
    assert both_ways(at_least(f"({member!r} in output)", 1.0), [{member}, {"b"}]) == (
        f"{member!r} is in output",
        f"{member!r} is not in output",
    )


@pytest.mark.parametrize("key", ["rows in output", "this or that", "it is missing"])
def test_the_words_in_a_key_change_nothing_else(key):
    name = f"output[{key!r}]"
    event = Event(Rules((name,), (Rule(((0, 0.5, True),), 1.0),)), 0.5)
    assert words(event, [{key: value} for value in REALS[:, 0].tolist()]) == f"{name} ≥ 0.5"


def test_low_bits_are_powers_of_two():
    feature, name = Derived("low-bit", (X,)), "the lowest set bit of output[0]"
    assert words(at_least(feature, -52.0).complement(), REALS) == f"{name} ≤ 2^-53"
    negative_zero = at_least(feature, ZERO_BIT + 1.0)
    assert words(negative_zero, np.array([[0.0], [-0.0]])) == f"{name} = that of −0.0"
    assert (axis_name(feature), axis_name(X)) == (f"log₂ of {name}", X)


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (Derived("distance", (X,), 2.0), "|output[0] − 2|"),
        (Derived("distance", (X,), -2.0), "|output[0] + 2|"),
        (Derived("distance", (X,)), "|output[0]|"),
        (Derived("equal", (f"text({X})", f"text({Y})")), "(output[0] == output[1])"),
        (Derived("largest", ITEMS), "max(output[0], …, output[11])"),
    ],
)
def test_names_of_derived_features(feature, expected):
    assert name_of(feature) == expected


COLUMNS = ["output", X, Y, "type(output)", "text(output)", "len(output)", "('a' in output)"]
columns = st.sampled_from(COLUMNS)
features = columns | st.builds(
    Derived,
    st.sampled_from([each for each in get_args(Operation) if each != "skipped"]),
    st.tuples(columns, columns),
    st.sampled_from([0.0, 1.0, -2.5]),
)
samplers = st.builds(Sampler, st.sampled_from(get_args(Law)), st.just(0.5), st.just(2.0))
features |= st.builds(Derived, st.just("skipped"), st.tuples(columns), sampler=samplers)
small = st.floats(-3, 3)
cuts = small | st.sampled_from([-math.inf, -HUGE, HUGE, math.inf, code_of("float")])
leaves = st.floats() | st.integers(-2, 2) | st.booleans() | st.none() | st.text("ab", max_size=2)
samples = st.lists(
    leaves | st.lists(leaves, max_size=2) | st.sampled_from([{"a"}, raised(KeyError())]),
    min_size=1,
    max_size=8,
)


@st.composite
def events(draw):
    def several(strategy, count):
        return tuple(draw(strategy) for _ in range(count))

    count = draw(st.integers(1, 6))
    chosen, kind = several(features, count), draw(st.sampled_from([Linear, Steps, Lookup, Rules]))
    edges = several(st.lists(cuts, max_size=3).map(sorted).map(tuple), count)
    if kind is Linear:
        lows, highs = (several(st.sampled_from([end, end * HUGE]), count) for end in (-1.0, 1.0))
        score = Linear(chosen, several(st.just(1.0) | small, count), lows, highs, lows)
    elif kind is Steps:
        score = Steps(chosen, edges, tuple(several(small, len(each) + 2) for each in edges))
    elif kind is Lookup:
        cell = st.tuples(*(st.integers(0, len(each) + 1) for each in edges))
        cells = several(cell, draw(st.integers(1, 5)))
        score = Lookup(chosen, edges, cells, several(small, len(cells)))
    else:
        condition = st.tuples(st.integers(0, count - 1), cuts, st.booleans())
        rule = st.builds(Rule, st.lists(condition, max_size=3).map(tuple), small)
        score = Rules(chosen, several(rule, draw(st.integers(0, 4))), draw(st.integers(1, 2)))
    return Event(score, draw(cuts), draw(st.booleans()))


@pytest.mark.slow
@settings(max_examples=150)
@given(events(), samples)
def test_any_event_has_words_on_one_line(event, outputs):
    assert words(event, outputs).isprintable()
