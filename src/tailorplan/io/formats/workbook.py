"""Excel and OpenDocument workbooks, read by calamine."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailorplan.data.labels import listed, suggestion, unguarded, whole
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.io.formats.source import HEAD_LINES, Request, Source, empty, from_extra


@dataclass(frozen=True)
class _Sheet:
    cells: Any  # calamine's sheet
    header: int  # the header's row, from 0
    names: list[str]


@contextmanager
def read_workbook(path: Path, request: Request) -> Iterator[Source]:
    """One sheet, from its header down. A formula gives its last result, and an error such as #N/A a gap."""
    calamine = from_extra("python_calamine", path)
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheet = _chosen(path, book, request)
            rows = sheet.cells.to_python(skip_empty_area=False)
            with suppress(calamine.MergedCellsNotSupported):
                _fill_down(rows, sheet)
    except calamine.CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it as .xlsx with no password, or as CSV."
        ) from None
    body = range(sheet.header + 1, len(rows))
    used = [j for j, name in enumerate(sheet.names) if name or any(rows[i][j] != "" for i in body)]
    keep_empty = request.keeps_empty_rows([sheet.names[j] for j in used])
    kept = [i for i in body if keep_empty or any(str(cell).strip() for cell in rows[i])]
    source = Source.of(
        ((sheet.names[j], [rows[i][j] for i in kept]) for j in used),
        request.dialect,
        part=f", sheet {sheet.cells.name!r}",
        header_in_doubt=not request.found(sheet.names),
        untyped=True,
        locate=lambda row: f" (row {kept[row] + 1} of the sheet)",
    )
    rows.clear()
    yield source


def _chosen(path: Path, book: Any, request: Request) -> _Sheet:
    """The sheet that was named, or else the one visible sheet that has most of the columns asked for."""
    if (named := request.dialect.sheet) is not None:
        if not (titles := [title for title in book.sheet_names if folded(title) == folded(str(named))]):
            raise InputError(
                f"{path} has no sheet {named!r}.{suggestion(named, book.sheet_names)} "
                f"Give `sheet` (--sheet) one of these names: {listed(book.sheet_names, 30)}."
            )
        titles = [named] if named in titles else titles
    else:
        titles = [sheet.name for sheet in book.sheets_metadata if str(sheet.visible).endswith(".Visible")]
    found = (_headed(_cells(path, book, title), request) for title in titles)
    if not (sheets := [sheet for sheet in found if sheet]):
        raise empty(path)
    most = max(request.found(sheet.names) for sheet in sheets)
    if len(best := [sheet for sheet in sheets if request.found(sheet.names) == most]) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table: {listed(s.cells.name for s in best)}. "
            "Name one with `sheet` (--sheet)."
        )
    return best[0]


def _cells(path: Path, book: Any, title: str) -> Any:
    """A sheet, with its merged cells unless it is OpenDocument."""
    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except from_extra("python_calamine", path).MergedCellsNotSupported:
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _headed(cells: Any, request: Request) -> _Sheet | None:
    skip = request.dialect.skip or 0
    head = cells.to_python(skip_empty_area=False, nrows=skip + HEAD_LINES)
    rows = {i: list(map(_name, row)) for i, row in enumerate(head) if i >= skip}
    if not (filled := {i: row for i, row in rows.items() if any(row)}):
        return None
    return _Sheet(cells, header := request.header_among(filled), filled[header])


def _name(cell: Any) -> str:
    return unguarded(str(whole(cell)).strip())


def _fill_down(rows: list[list[Any]], sheet: _Sheet) -> None:
    """A cell that is merged over several rows, as a case's id often is, holds for each of them."""
    for (top, left), (bottom, _) in sheet.cells.merged_cell_ranges:
        if sheet.header < top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
