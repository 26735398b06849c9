"""How two sides were saved is no leak, and what the mechanism spelt is not lost."""

import datetime
import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpaudit import UsageError, audit_samples
from dpaudit.files.columns import expanded
from dpaudit.files.matching import match
from dpaudit.files.recordings import load

ROWS = 600
NAN = float("nan")
DAY, LATER = datetime.date(2024, 2, 1), datetime.date(2024, 2, 13)


@pytest.fixture
def audit(tmp_path):
    """Each side is a format and outcomes that are equally likely, and may have one odd output."""

    def run(first, second, odd=None, **keywords):
        sides = []
        for seed, (kind, outcomes) in enumerate([first, second]):
            drawn = np.random.default_rng(seed).integers(len(outcomes), size=ROWS)
            outputs = [outcomes[i] for i in drawn]
            if odd is not None and not seed:
                outputs[ROWS // 2] = odd
            sides.append(saved(tmp_path / f"{seed}.{kind}", outputs))
        return audit_samples(*sides, epsilon=1, seed=0, **keywords)

    return run


def saved(path, outputs):
    if path.suffix == ".list":
        return outputs
    if path.suffix == ".frame":
        return pd.DataFrame({"x": outputs})
    if path.suffix == ".objects":
        return pd.DataFrame({"x": pd.Series(outputs, dtype=object)})
    if path.suffix == ".csv":
        path.write_text("".join(f"{cell}\n" for cell in ["x", *outputs]))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(output) + "\n" for output in outputs))
    elif path.suffix == ".xlsx":
        pd.DataFrame({"x": outputs}).to_excel(path, index=False)
    else:
        cast = "::DOUBLE" * ("nan" in outputs)  # DuckDB takes Python's NaN for NULL
        query = f"SELECT unnest(?){cast} AS x"
        with duckdb.connect() as database:
            database.sql(query, params=[outputs]).write_parquet(str(path))
    return path


@pytest.mark.parametrize("odd", ["error", "NA", '""', "1", "31/02/2024", " TRUE "])
@pytest.mark.parametrize("cells", [["True", "False"], ["01/02/2024", "13/02/2024"]])
def test_one_odd_cell_changes_one_output(audit, cells, odd):
    assert audit(("csv", cells), ("csv", cells), odd).epsilon_lower == 0


@pytest.mark.parametrize("odd", ["007", "NA", "0.5", str(10**30)])
def test_one_odd_cell_among_numbers(audit, odd):
    assert audit(("csv", [1, 2]), ("csv", [1, 2]), odd).epsilon_lower == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("csv", ["TRUE", "FALSE"]), ("csv", ["true", "false"])),
        (("csv", ["True", "False", "NA"]), ("csv", ["1", "0", "NA"])),
        (("csv", ["1", "NA"]), ("csv", ["1.0", '""'])),
        (("csv", ["yes", "NA"]), ("csv", ["yes", "NULL"])),
        (("csv", ["1", "NaN"]), ("csv", ["1", "nan"])),
        (("csv", ["0", "1"]), ("csv", ["-0.0", "0.0", "1.0", "1.0"])),
        (("csv", ["0,5", "-1.234,5"]), ("csv", ["0.5", "-1234.5"])),
        (("csv", ['"1,234.5"', "(2)"]), ("csv", ["1234.5", "-2"])),
        (("csv", ["01.02.2024", "13.02.2024"]), ("csv", [DAY, LATER])),
        (("csv", ["02/01/2024", "02/13/2024"]), ("parquet", [DAY, LATER])),
        (("csv", [f"{DAY}T00:00:00", f"{DAY}T09:30:00"]), ("csv", [DAY, f"{DAY} 09:30"])),
        (("xlsx", [DAY, LATER]), ("list", [DAY, LATER])),
        (("xlsx", [True, "maybe"]), ("csv", ["true", "maybe"])),
        (("xlsx", [1, 0.1]), ("parquet", [1.0, 0.1])),
        (("parquet", [1, None]), ("csv", ["1.0", "nan"])),
        (("parquet", ["a", "true", None]), ("csv", ["a", "true", '""'])),
        (("jsonl", [[1, 0.5], [2, 0.5]]), ("jsonl", [[1.0, 0.5], [2.0, 0.5]])),
        (
            ("jsonl", [{"a": 1, "b": 2}, {"a": 2, "b": 1}]),
            ("jsonl", [{"b": 2, "a": 1}, {"b": 1, "a": 2}]),
        ),
        (("jsonl", [[1], [None]]), ("list", [(1,), np.array([NAN])])),
        (("frame", [1, None]), ("list", [1, None])),
        (("frame", ["a", None]), ("objects", ["a", None])),
        (("frame", pd.to_datetime([DAY, LATER])), ("list", [str(DAY), str(LATER)])),
        (("list", [1, None]), ("list", [1.0, None])),
        (("list", [2**60 + 1, 2**61 + 1, None]), ("frame", [2**60 + 1, 2**61 + 1, None])),
    ],
    ids=str,
)
def test_another_way_of_saving_is_no_leak(audit, first, second):
    assert audit(first, second).epsilon_lower == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("csv", ["1", "None"]), ("csv", ["1", "nan"])),
        (("csv", ["1", '""', "nan"]), ("csv", ["1", "nan", "nan"])),
        (("jsonl", [0.5, None]), ("jsonl", [0.5, NAN])),
        (("list", [0.5, None]), ("list", [0.5, NAN])),
        (("objects", [0.5, None]), ("objects", [0.5, NAN])),
        (("parquet", [0.5, None]), ("parquet", ["0.5", "nan"])),
        (("jsonl", [[1, {"a": None}], 2]), ("jsonl", [[1, {"a": NAN}], 2])),
        (
            ("jsonl", [{"a": 1, "b": 1}, {"b": 2, "a": 2}]),
            ("jsonl", [{"a": 1, "b": 1}, {"a": 2, "b": 2}]),
        ),
        (("csv", ["yes", "yes ", "no", "no"]), ("csv", ["yes", "no"])),
        (("csv", ["yes", " yes", "no", "no"]), ("csv", ["yes", "no"])),
        (("jsonl", ["yes ", "no"]), ("jsonl", ["yes", "no"])),
        (("list", ["a\0b", "c"]), ("list", ["a\0c", "c"])),
        (("csv", [2**60, "NA"]), ("csv", [2**60 + 1, "NA"])),
        (("csv", [10**30, 0.5]), ("csv", [10**30 + 1, 0.5])),
        (("list", [2**60, None]), ("list", [2**60 + 1, None])),
        (
            ("list", [{"a": 2**60, "b": 1}, {"a": 1, "b": 2}]),
            ("list", [{"a": 2**60 + 1, "b": 1}, {"a": 1, "b": 2}]),
        ),
        (("list", [(1,), 2]), ("list", [[1], 2])),
        (("list", [True, 2]), ("list", [1, 2])),
    ],
    ids=str,
)
def test_what_the_mechanism_spelt_is_output(audit, first, second):
    assert audit(first, second).verdict == "violated"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["1", '""'], ["1", "nan"]),
        (["Yes", "No"], ["yes", "no"]),
        (["Zo\xeb", "no"], ["Zoe\u0308", "no"]),
        (["yes", "no "], ["yes", "no"]),
        (["yes", "no"], ["True", "False"]),
        (["True", "true", "False", "False"], ["True", "False"]),
        (["$1", "$2"], ["1", "2"]),
        (["001", "002"], ["1", "2"]),
        (["01/02/2024", "01/03/2024"], ["2024-01-02", "2024-01-03"]),
        (["1.234", "5"], ["1234", "5"]),
        (["2024|02|01", "2024|02|13"], [DAY, LATER]),
    ],
    ids=str,
)
def test_a_difference_that_may_be_either_is_refused_until_vouched_for(audit, first, second):
    sides = ("csv", [f'"{cell}"' if "|" in cell else cell for cell in first]), ("csv", second)
    with pytest.raises(UsageError, match="--as-written"):
        audit(*sides)
    assert audit(*sides, as_written=True).verdict == "violated"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("csv", ["1", "NA"]), ("csv", ["1", "N/A"])),
        (("csv", ["TRUE", "FALSE"]), ("csv", ["true", "false"])),
        (("jsonl", [1, "a"]), ("jsonl", [1.0, "a"])),
        (("jsonl", [1, 2]), ("jsonl", [1.0, 2.0, 2])),
    ],
    ids=str,
)
def test_nothing_is_merged_in_silence(audit, first, second):
    assert audit(first, second).notes
    assert audit(first, second, as_written=True).verdict == "violated"


def test_a_key_that_is_absent_is_not_one_that_is_null(audit):
    sides = [("jsonl", [{"a": 1, "b": 1}, {"a": 2} | last]) for last in ({}, {"b": None})]
    with pytest.raises(UsageError, match="--as-written"):
        audit(*sides)
    assert audit(*sides, as_written=True).verdict == "violated"


def outputs_of(*sides):
    recordings = [load(side, "side") for side in sides]
    [columns] = match(*recordings, [], ideal=False, as_written=False).columns.values()
    return [repr(expanded(cells).tolist()) for cells in columns]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "list"])
def test_zero_keeps_its_sign(tmp_path, kind):
    sides = [saved(tmp_path / f"{z}.{kind}", [z, 0.5, 0.5]) for z in (0.0, -0.0)]
    assert outputs_of(*sides) == ["[0.0, 0.5, 0.5]", "[-0.0, 0.5, 0.5]"]


def test_a_masked_output_is_not_the_number_below_it():
    masked = np.ma.array([1.5, 2.5], mask=[False, True])
    assert outputs_of(masked, masked.data) == ["[1.5, nan]", "[1.5, 2.5]"]


CELLS = ["1", "1.0", "-0", "2.5", "007", "True", "no", " no", "NA", "None", "nan", "13/02/2024"]


@pytest.mark.slow
@settings(max_examples=60)
@given(*[st.lists(st.sampled_from(CELLS), min_size=1, max_size=6)] * 2, st.booleans())
def test_equal_cells_give_equal_outputs(tmp_path_factory, ours, theirs, as_written):
    folder = tmp_path_factory.getbasetemp()
    sides = [*ours, "0.25"], [*theirs, "0.75"]
    recordings = [load(saved(folder / f"{i}.csv", cells), "") for i, cells in enumerate(sides)]
    try:
        [columns] = match(*recordings, ["x"], ideal=False, as_written=as_written).columns.values()
    except UsageError:
        return
    outputs = [repr(output) for cells in columns for output in expanded(cells).tolist()]
    cells = [*sides[0], *sides[1]]
    assert len(set(zip(cells, outputs, strict=True))) == len(set(cells))


def test_runs_that_returned_nothing_are_not_left_out(tmp_path):
    paths = tmp_path / "a.csv", tmp_path / "b.csv"
    rng = np.random.default_rng(0)
    for path, share in zip(paths, (0.5, 0.02), strict=True):
        rows = rng.choice([",", "1,2", "2,1"], ROWS, p=[share, *[(1 - share) / 2] * 2])
        path.write_text("\n".join(["x,y", *rows]))
    assert audit_samples(*paths, epsilon=1, seed=0).verdict == "violated"
    paths[1].write_text("x,y\n" + "1,2\n2,1\n" * ROWS)
    with pytest.raises(UsageError, match="rows with no value at all"):
        audit_samples(*paths, epsilon=1, seed=0)


def test_two_parts_of_one_name_are_refused(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": 1}\n{"a": [{"b": 1, "b": 2}]}\n')
    with pytest.raises(UsageError, match="line 2: an object has one key twice"):
        load(tmp_path / "t.jsonl", "first")
    with pytest.raises(UsageError, match="name of an earlier"):
        load({1: [0.5], "1": [1.5]}, "first")


def test_sixteen_digits_in_a_workbook_are_not_taken_for_a_leak(tmp_path):
    first, second = np.random.default_rng(0).laplace(size=(2, ROWS)).tolist()
    with pytest.raises(UsageError, match="at most 16 digits"):
        audit_samples(saved(tmp_path / "a.xlsx", first), second, epsilon=1)
