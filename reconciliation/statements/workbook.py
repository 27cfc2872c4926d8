"""A statement's cells as text, from an .xlsx workbook."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

from ledger.errors import BadInput
from reconciliation.statements.cells import DATE_MARK, TextTable, rows_below
from reconciliation.statements.headers import TITLE_ROWS_MAX, find_header
from reconciliation.statements.mapping import StatementMapping

# All that a spreadsheet keeps of a number. The rest is noise from its binary form.
_DIGITS = 15


def read_workbook(path: Path, mapping: StatementMapping) -> TextTable:
    sheets = _sheets(path)
    tops = {
        name: [[_text(cell, mapping) for cell in row] for row in rows[:TITLE_ROWS_MAX]]
        for name, rows in sheets.items()
    }
    header = find_header(tops.values(), mapping)
    first, *others = (name for name, top in tops.items() if header.names in top)
    if others:
        raise BadInput(
            f"the sheets {first!r} and {others[0]!r} both have the header: save each by itself"
        )
    rows = sheets[first]
    # The library gives midnight as a bare date, which would change a row's id.
    timed = {n for row in rows for n, cell in enumerate(row) if isinstance(cell, datetime)}
    texts = ([_text(cell, mapping, n in timed) for n, cell in enumerate(row)] for row in rows)
    below = rows_below(header, enumerate(texts, 1), mapping, separator="")
    return TextTable(header.names, below, has_date_cells=True)


def _sheets(path: Path) -> Mapping[str, Sequence[Sequence[object]]]:
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = (
            book.get_sheet_by_name(each.name, load_merged_cells=False)
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet
        )
        return {
            sheet.name: sheet.to_python(skip_empty_area=False, preserve_errors=True)
            for sheet in sheets
        }
    except CalamineError as error:
        raise BadInput(f"it cannot be read as a workbook ({error}): save it as CSV") from None


def _text(cell: object, mapping: StatementMapping, has_time: bool = False) -> str:
    match cell:
        case bool():
            return str(cell).lower()
        case int() | float():
            number = Decimal(f"{cell:.{_DIGITS}g}")
            # A longer one has lost digits. With an exponent, it is refused wherever it matters.
            text = f"{number:f}" if number.adjusted() < _DIGITS else f"{number:E}"
            return text.replace(".", mapping.decimal or ".")
        case datetime():
            return f"{DATE_MARK}{cell}"
        case date():
            return f"{DATE_MARK}{datetime.combine(cell, time()) if has_time else cell}"
        case CellError():
            return cell.value
        case _:
            return str(cell)
