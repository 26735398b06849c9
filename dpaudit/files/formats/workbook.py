"""Reads the table in an Excel workbook, by the rules for delimited text."""

import csv
import io
import zipfile
from typing import Any

from dpaudit.files.columns import Columns
from dpaudit.files.formats.delimited import columns_of
from dpaudit.files.formats.parsing import Text
from dpaudit.files.source import SourceFile

_NOTE_ROWS = 10


def read_xlsx(source: SourceFile) -> Columns:
    text = io.StringIO()
    rows = ([] if row == [""] else map(_text, row) for row in _rows(source))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return columns_of(Text(source, text.getvalue().encode(), separator=","))


def _rows(source: SourceFile) -> list[list[Any]]:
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
    filled = sorted((sheet for sheet in sheets if sheet.end), key=lambda sheet: -sheet.height)
    if not filled:
        return []
    table, *others = filled
    if not all(_is_note(sheet, table) for sheet in others):
        raise source.error(
            f"the workbook has {len(filled)} sheets with cells. Hide or delete all but the table's."
        )
    if others:
        source.warn("read only the longest sheet.")
    source.check_shape(table.total_height + 1, table.total_width + 1)
    return table.to_python(skip_empty_area=False, preserve_errors=True)


def _is_note(sheet: Any, table: Any) -> bool:
    """A few lines, which cannot be more rows of the table."""
    return sheet.height <= min(_NOTE_ROWS, table.height // 2) and sheet.width != table.width


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell)).replace("\r", "")  # an error has a `value`
    if cell.is_integer() and abs(cell) < 2**53:
        return f"{cell:.0f}"
    return f"{cell:.16e}"  # with every bit, and in no danger of passing for thousands
