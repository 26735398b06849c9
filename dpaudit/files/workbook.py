"""Reads the one filled sheet of an Excel workbook, by the rules for delimited text."""

import csv
import io
import zipfile
from typing import Any

from dpaudit.files.columns import Columns
from dpaudit.files.delimited import columns_of
from dpaudit.files.parsing import Text
from dpaudit.files.source import Source


def read_xlsx(source: Source) -> Columns:
    text = io.StringIO()
    rows = ([] if row == [""] else map(_text, row) for row in _rows(source))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return columns_of(Text(source, text.getvalue().encode(), is_file=False, separator=","))


def _rows(source: Source) -> list[list[Any]]:
    import python_calamine as calamine

    try:
        with zipfile.ZipFile(source.path) as archive:
            source.check_size(sum(member.file_size for member in archive.infolist()))
        with calamine.CalamineWorkbook.from_path(source.path) as book:
            sheets = [
                book.get_sheet_by_name(each.name, load_merged_cells=False)
                for each in book.sheets_metadata
                if each.visible == calamine.SheetVisibleEnum.Visible
            ]
    except (calamine.CalamineError, zipfile.BadZipFile):  # their text may quote the data
        raise source.error(
            "this is not a whole Excel workbook, or it has a password or too many cells. "
            "Save it again, as .xlsx or as CSV."
        ) from None
    filled = [(sheet, sheet.end) for sheet in sheets if sheet.end]
    if len(filled) > 1:
        raise source.error(
            f"the workbook has {len(filled)} sheets with cells. Hide or delete all but the table's."
        )
    for sheet, (row, column) in filled:
        source.check_shape(row + 1, column + 1)
        return sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return []


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell)).replace("\r", "")  # an error has a `value`
    if cell.is_integer() and abs(cell) < 2**53:
        return f"{cell:.0f}"
    return f"{cell:.16e}"  # with every bit, and in no danger of passing for thousands
