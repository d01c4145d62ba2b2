"""A sheet of an Excel or OpenDocument workbook as rows of text. python-calamine reads the file."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from molmill.errors import suggestion
from molmill.formats.headers import Row
from molmill.formats.options import ReadOptions
from molmill.formats.records import library_errors
from molmill.formats.streams import check_expansion
from molmill.record import RecordError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_CELLS = 100_000_000  # from a sheet's first cell to its last, all of which calamine holds in memory
_EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')


def rows_of(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Row]:
    """Yield each row that is not empty, of the sheet that data.sheet names or of the only one with any cells."""
    from python_calamine import CalamineWorkbook

    content = io.BytesIO(stream.read())
    with library_errors("a workbook"):
        if zipfile.is_zipfile(content):
            _check_size(zipfile.ZipFile(content), source)
        content.seek(0)
        sheet = _chosen_sheet(CalamineWorkbook.from_filelike(content), options.sheet)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for line, row in enumerate(rows, 1):
        if any(cells := [cell_text(cell).strip() for cell in row]):
            yield Row(line, cells)


def cell_text(cell: Any) -> str:
    """Write a cell's value as a clean CSV file would have it. A failed formula is its error, such as #DIV/0!."""
    if isinstance(cell, bool) or (isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15):
        return str(int(cell))
    if isinstance(cell, datetime.date):
        return cell.isoformat().removesuffix("T00:00:00")
    return "" if cell is None else str(getattr(cell, "value", cell))


def _check_size(archive: zipfile.ZipFile, source: str) -> None:
    check_expansion(archive, source)
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and (extent := _EXTENT.search(archive.open(name).read(4096))):
            columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(extent[1])))
            if columns * int(extent[2]) > MAX_CELLS:
                corner = (extent[1] + extent[2]).decode()
                raise RecordError(
                    f"a sheet reaches to the cell {corner}; clear what lies beyond the table, or save it as CSV"
                )


def _chosen_sheet(workbook: Any, stated: str | None) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if stated is not None:
        if stated not in workbook.sheet_names:
            raise RecordError(f'data.sheet: it has no sheet "{stated}"{suggestion(stated, workbook.sheet_names)}')
        return workbook.get_sheet_by_name(stated, load_merged_cells=False)
    shown = [
        workbook.get_sheet_by_name(about.name, load_merged_cells=False)
        for about in workbook.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in shown if sheet.height]
    if len(filled) > 1:
        raise RecordError(
            f"it has several sheets; set data.sheet to one of: {', '.join(sheet.name for sheet in filled)}"
        )
    if not filled:
        raise RecordError("the table is empty")
    return filled[0]
