import pytest

from dpaudit.outputs.flatten import flatten
from dpaudit.outputs.names import is_residue, is_structural, split_call, split_membership
from dpaudit.outputs.snapshots import snapshot


def names_of(output):
    columns = flatten([snapshot(output)])
    return {*columns.names, *columns.constants}


def test_structural_columns_are_those_that_hold_no_value():
    assert set(filter(is_structural, names_of([2**70, {"a"}]))) == {
        *("type(output)", "len(output)", "type(output[0])", "type(output[1])", "len(output[1])"),
        *("('a' in output[1])", "len(sorted(output[1]))"),
    }


def test_residues_are_the_digits_of_long_integers():
    assert set(filter(is_residue, names_of({"n mod 2": 2**70}))) == {
        "output['n mod 2'] mod 720720",
        "(|output['n mod 2']| >> 0) mod 2^48",
        "(|output['n mod 2']| >> 48) mod 2^48",
    }


@pytest.mark.parametrize("path", ["output", "output['len(a) in output']", "list(output.keys())[0]"])
def test_a_path_is_taken_whole(path):
    assert split_call(path) == (None, path)
    assert split_call(f"len({path})") == ("len", path)
    assert split_membership(path) is None
    assert split_membership(f"('born in May' in {path})") == ("'born in May'", path)
