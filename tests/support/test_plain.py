import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dpaudit.support import plain

keys = st.sampled_from(["a", "$float", "$tuple", 1, None, (1, "b")])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | keys
values = st.recursive(
    leaves, lambda some: st.lists(some) | st.tuples(some, some) | st.dictionaries(keys, some)
)


def round_trip(value):
    return plain.decode(json.loads(json.dumps(plain.encode(value), allow_nan=False)))


@pytest.mark.slow
@given(values)
def test_values_survive_strict_json(value):
    assert repr(round_trip(value)) == repr(value)


@given(
    arrays.arrays(
        st.sampled_from(["bool", "int8", "int64", "uint64", "float32", "float64"]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    )
)
def test_arrays_keep_their_type_and_shape(array):
    np.testing.assert_array_equal(round_trip(array), array, strict=True)


def test_sets_mixed_rows_and_tables_survive():
    assert round_trip({1, "a"}) == {1, "a"}
    assert round_trip(np.array([[0.5, "a"]], object)).tolist() == [[0.5, "a"]]
    table = pd.DataFrame({"n": [1, 2], "x": [np.nan, np.inf], "s": ["a", "b"]})
    pd.testing.assert_frame_equal(round_trip(table), table)


@pytest.mark.parametrize(
    "value",
    [np.arange(10**5), np.ones((300, 2)), ["a b"] * 999, pd.Series([1, 2]), (np.eye(2), 1), {1: 2}],
)
def test_any_input_is_shown_in_one_short_line_with_both_its_ends(value):
    whole = repr(value.tolist() if isinstance(value, np.ndarray) else value)
    shown = plain.show(value)
    assert len(shown) < 100 and "\n" not in shown
    assert shown.startswith(whole[:4]) and whole[-4:] in shown


def test_other_objects_come_back_as_text():
    assert round_trip(1j) == plain.Opaque("1j")


@pytest.mark.parametrize(("dtype", "shape"), [("U999999999", [1]), ("float64", [10**12])])
def test_a_short_text_cannot_ask_for_much_memory(dtype, shape):
    with pytest.raises((ValueError, TypeError)):
        plain.decode({"$array": [0], "dtype": dtype, "shape": shape})
