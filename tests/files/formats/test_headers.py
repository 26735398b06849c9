"""A person's row must not become the names of columns, which results show."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpaudit
from dpaudit.audits.column_use import columns_used
from dpaudit.errors import UsageError
from dpaudit.files.reading import read_table

ILLS, TOWNS = ["gout", "flu", "mumps"], ["Leeds", "York"]
NAMES = [f"{a}{b} {c}son" for a in "BDKMT" for b in ("ia", "om", "en") for c in ("Al", "Ed", "Ol")]
PEOPLE = "".join(f"{name},{ILLS[i % 3]},{TOWNS[i % 2]}\n" for i, name in enumerate(NAMES))
AGES = "".join(f"{name},{ILLS[i % 3]},{20 + i}\n" for i, name in enumerate(NAMES))
MAIL = "".join(f"{name},{name.replace(' ', '.').lower()}@example.org\n" for name in NAMES)


def read(tmp_path, text, name="t.csv", **options):
    if name.endswith(".xlsx"):
        rows = [dict(enumerate(line.split(","))) for line in text.splitlines()]
        pd.DataFrame(rows).to_excel(tmp_path / name, header=False, index=False)
    else:
        (tmp_path / name).write_text(text)
    return read_table(tmp_path / name, **{"sensitive": True} | options)


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    "text",
    [
        "Zoe Quill,flu,Leeds\n" + PEOPLE,
        "Zoe Quill,pox,Leeds\n" + PEOPLE,
        "Zoe Quill,,Leeds\n" + PEOPLE,
        "Zoe Quill,flu,Hull\n" + PEOPLE + "Al Ek,None,NA\n",
        "Zoe Quill,flu,33\n" + AGES,
    ],
    ids=lambda text: text.partition("\n")[0],
)
def test_a_first_row_with_a_cell_that_recurs_is_a_row(tmp_path, text):
    table = read(tmp_path, text)
    assert list(table) == ["column_1", "column_2", "column_3"]
    assert table["column_1"].tolist() == [line.split(",")[0] for line in text.splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        "Zoe Quill,pox,Hull\n" + PEOPLE,
        "Zoe Quill,Pox,Hull\n" + PEOPLE.title(),
        "Zoe Quill,Crohn's,Hull\n" + PEOPLE,
        "Zoe Quill,pox,Hull\n" + PEOPLE * 3,
        "Zoe Quill,zoe.quill@example.org\n" + MAIL,
        "Zoe Quill\n" + "\n".join(NAMES),
        "Zoe van Quill,HIV,New York\n" + PEOPLE,
        "Zoe Quill,Hull\nBo,York\n",
        "Zoe,HIV\nBo Li,flu\nCy Ek,gout\n",
        "Zoe,Pox\n" + "".join(f"{name[:3]}{name[4:]},Flu\n" for name in NAMES),
        "van Quill\nDiaz\nRoy\n",
        "Zoe,Unknown\nAnn,120/80\nBo,135/85\n",
        "okapi\nzebra\nyak\n",
    ],
    ids=lambda text: text.partition("\n")[0],
)
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_words_that_may_be_somebody_stay_a_row(tmp_path, caplog, text, name):
    table = read(tmp_path, text, name)
    assert table.to_numpy().tolist() == [line.split(",") for line in text.splitlines()]
    assert all(column.startswith(("column_", "value")) for column in table)
    assert "line 1 may be data" in caplog.text
    assert "zoe" not in caplog.text.partition(name)[2].lower()


@pytest.mark.parametrize(
    "text",
    [
        "Zoe Quill,flu,unknown\n" + AGES,
        "Zoe Quill,pox,?\n" + AGES,
        "Zoe Quill,pox,33\n" + AGES,
        "Zoe Quill,pox,unknown\n" + AGES,
        "Zoe,pending\nBo,3\nCy,4\n",
        "Zoe,Unknown\nBo,3\nCy,4\n",
        "Zoe,12kg,n.a.\nBo,3,1\nCy,4,2\n",
        "Zoe,pending,declined,33\nBo,3,1,40\n",
        "Zoe,Pending,101\nBo,3,40\n",
        "Ward 3\n\nZoe,Hull\nBo,York\n",
        "Zoe,,\n" + PEOPLE,
        "Zoe 17,unknown\nBo 18,3\nCy 19,4\n",
    ],
    ids=lambda text: text.partition("\n")[0],
)
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_first_row_that_may_be_somebody_is_refused_unquoted(tmp_path, text, name):
    with pytest.raises(UsageError, match=r"line \d: this is ambiguous") as error:
        read(tmp_path, text, name)
    assert "zoe" not in str(error.value).partition(name)[2].lower()


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("name,diagnosis,town", PEOPLE),
        ("Name,Diagnosis,Town", PEOPLE),
        ("FULL NAME,DIAGNOSIS,HOME TOWN", PEOPLE),
        ("Patient,Diagnosis,Town", PEOPLE.title()),
        ("ID,diagnosis,town", PEOPLE),
        ("Full Name,Diagnosis,Age", AGES),
        ("name,email", MAIL),
        ("Name,Email", MAIL),
        ("name,town", "Ann,Leeds\nBo,York\n"),
        ("sex,smoker", "male,yes\nfemale,no\nmale,no\n" * 3),
        ("answer", "yes\nno\n" * 15),
        ("user,colour", "u1,red\nu2,blue\nu3,red\nu4,green\n"),
        ("ward,0-17,18-64", "North,5,6\nSouth,7,8\n"),
        ("Name,Pressure", "Ann,120/80\nBo,135/85\n"),
        ("id,2023,2024", "1,5,6\n2,7,8\n"),
    ],
    ids=lambda text: text[:30].partition("\n")[0],
)
def test_a_header_above_words_is_a_header(tmp_path, header, rows):
    table = read(tmp_path, f"{header}\n{rows}")
    assert (list(table), len(table)) == (header.split(","), rows.count("\n"))


def test_a_header_in_doubt_is_settled_by_a_name_or_by_public_data(tmp_path, caplog):
    text = "Full Name\n" + "\n".join(NAMES)
    assert list(read(tmp_path, text, expected=["full name"])) == ["Full Name"]
    assert not caplog.text
    assert list(read(tmp_path, text, sensitive=False)) == ["Full Name"]
    assert "took line 1 for the header" in caplog.text


def by_key(table):
    return (table["Town"] == "Leeds").sum()


def by_attribute(people):
    return people.Town.nunique()


def by_group(data):
    return data.groupby(["Town"]).size()


def by_parameter(frame, column):
    return frame[column].nunique()


def by_position(rows):
    return (rows.head().iloc[:, 1] == "Town").sum()


@pytest.mark.parametrize("mechanism", [by_key, by_attribute, by_group, by_parameter, by_position])
def test_a_mechanism_that_asks_for_a_column_confirms_the_header(tmp_path, mechanism):
    used = columns_used(mechanism, {"column": "Town"} if mechanism is by_parameter else {})
    table = read(tmp_path, "Head,Town\nAnn,Leeds\nBo,York\n", expected=used)
    names = ["column_1", "column_2"] if mechanism is by_position else ["Head", "Town"]
    assert list(table) == names


@pytest.mark.slow
@settings(max_examples=40)
@given(st.permutations(PEOPLE.splitlines()), st.integers(2, len(NAMES)))
def test_no_order_of_rows_makes_one_of_them_the_header(tmp_path_factory, rows, count):
    try:
        table = read(tmp_path_factory.getbasetemp(), "\n".join(rows[:count]))
    except UsageError as error:
        assert "ambiguous" in str(error)
    else:
        assert (len(table), table.columns[0]) == (count, "column_1")


@pytest.mark.parametrize(
    "records", [[{name: {"age": 30}} for name in NAMES], [dict.fromkeys(NAMES, 30)]]
)
def test_lines_keyed_by_person_are_refused(tmp_path, records):
    with pytest.raises(UsageError, match="keys may be data") as error:
        read(tmp_path, lines_of(records), "t.jsonl")
    assert NAMES[0] not in str(error.value)


def test_rare_keys_are_numbered_and_optional_fields_keep_their_names(tmp_path):
    wide = read(tmp_path, lines_of({"day": 1, name: 2} for name in NAMES * 6), "t.jsonl")
    assert list(wide) == ["day", *(f"column_{i + 2}" for i in range(len(NAMES)))]
    extras = [{}] * 50 + [{"note": "x"}] * 5 + [{NAMES[0]: 1}]
    table = read(tmp_path, lines_of({"id": 1, "age": 30} | each for each in extras), "t.jsonl")
    assert list(table) == ["id", "age", "note", "column_4"]


@pytest.mark.slow
def test_an_audit_has_every_row_and_shows_none(tmp_path):
    sizes = set()

    def count(table, *, rng):
        sizes.add(len(table))
        return int((table["column_2"] == "flu").sum()) + int(rng.geometric(0.5))

    (tmp_path / "t.csv").write_text("Zoe Quill,flu,Hull\n" + PEOPLE)
    options = {"data": tmp_path / "t.csv", "epsilon": 1, "runs": 300, "seed": 0, "jobs": 1}
    result = dpaudit.audit(count, **options)
    assert {len(NAMES), len(NAMES) + 1, len(NAMES) + 2} <= sizes
    with pytest.raises(UsageError) as error:
        dpaudit.audit(count, unit="Zo Quill", **options)
    for word in ("Zoe", "Hull", "'flu'"):
        assert word not in result.to_json() + str(error.value)


def test_a_table_is_read_in_its_encoding(tmp_path):
    seen = set()

    def towns(table, *, rng):
        seen.update(table["town"].dropna())
        return rng.random()

    table = pd.DataFrame({"town": ["Köln", "Liège"], "n": np.arange(2)})
    table.to_csv(tmp_path / "t.csv", index=False, encoding="cp1252")
    dpaudit.audit(towns, data=tmp_path / "t.csv", encoding="cp1252", epsilon=1, runs=50, jobs=1)
    assert {"Köln", "Liège"} <= seen
