import datetime

import openpyxl
import pytest

from dpaudit.errors import UsageError
from dpaudit.files.reading import read_table


def saved(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_is_read_as_its_csv_would_be(tmp_path):
    rows = [
        ["Visits"],
        [],
        ["id", "n", "x", "ok", "day", "note"],
        ["007", 1, 1.234, True, datetime.date(2024, 2, 1), 'a, "b"\nc'],
        [],
        ["012", 2, None, False, datetime.date(2024, 2, 13), "d;e"],
    ]
    table = read_table(saved(tmp_path / "t.XLSX", [["Notes"], ["Exported by the ward"]], rows))
    assert repr(table.to_dict("list")) == repr(
        {
            "id": ["007", "012"],
            "n": [1, 2],
            "x": [1.234, float("nan")],
            "ok": [True, False],
            "day": ["2024-02-01", "2024-02-13"],
            "note": ['a, "b"\nc', "d;e"],
        }
    )


def test_a_decimal_comma_in_text_does_not_change_a_stored_number(tmp_path):
    table = read_table(saved(tmp_path / "t.xlsx", [["a", "b"], [1.234, "0,5"]]))
    assert table.to_dict("list") == {"a": [1.234], "b": [0.5]}


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["x"], [1]], [["x"], [2]]], "2 sheets"),
        ([[["x"], [1], ["#DIV/0!"], [2]]], "line 3: .* text among numbers"),
        ([[["x"], [1], [None], [2]]], "line 3: an empty line"),
        ([], "no rows"),
    ],
)
def test_refusals(tmp_path, sheets, message):
    with pytest.raises(UsageError, match=message):
        read_table(saved(tmp_path / "t.xlsx", *sheets))


def test_one_far_cell_does_not_fill_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UsageError, match="too many cells"):
        read_table(tmp_path / "t.xlsx")
