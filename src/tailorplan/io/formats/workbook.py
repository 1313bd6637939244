"""Excel and OpenDocument workbooks, read by calamine."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailorplan.data.cells import is_value
from tailorplan.data.labels import listed, suggestion, unguarded, whole
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.io.formats.sheet_xml import Merge, Package, Scanned, scan
from tailorplan.io.formats.source import HEAD_LINES, Request, Source, empty, from_extra, is_units

_UNSAVED = (
    "this formula has no saved result. Open the workbook in a spreadsheet program, and save it there so that "
    "its formulas are worked out."
)


@dataclass(frozen=True)
class _Sheet:
    cells: Any  # calamine's sheet
    merges: list[Merge]
    scanned: Scanned
    header: int  # the header's last row, from 0
    names: list[str]


@contextmanager
def read_workbook(path: Path, request: Request) -> Iterator[Source]:
    """One sheet, from its header down. A formula gives its last result, and an error such as #N/A a gap."""
    calamine = from_extra("python_calamine", path)
    try:
        with path.open("rb") as file:
            package = scan(file, (request.dialect.skip or 0) + HEAD_LINES)
            with calamine.CalamineWorkbook.from_filelike(package.file) as book:
                sheet = _chosen(path, book, package, request)
                rows = sheet.cells.to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it as .xlsx with no password, or as CSV."
        ) from None
    _fill_down(rows, [merge for merge in sheet.merges if merge[0][0] > sheet.header])
    kept = [i for i in range(sheet.header + 1, len(rows)) if any(str(cell).strip() for cell in rows[i])]
    title, number, notes = f", sheet {sheet.cells.name!r}", sheet.scanned.row_number, []
    first, head = sheet.header + 1, [list(map(_name, rows[i])) for i in kept[:HEAD_LINES]]
    if kept[:1] == [first] and is_units(head[0], head[1:]):
        notes.append(f"{path}{title}: row {number(first)} was taken for a row of units, and left out.")
        first, kept = first + 1, kept[1:]
    used = [j for j, name in enumerate(sheet.names) if name or any(str(rows[i][j]).strip() for i in kept)]
    if request.keeps_empty_rows([sheet.names[j] for j in used]):
        kept = _with_empty_rows(sheet, first)
    columns = {j: [rows[i][j] if i < len(rows) else "" for i in kept] for j in used}
    unusable: dict[str, tuple[int, str]] = {}
    position = {i: row for row, i in enumerate(kept)}
    for (i, j), formula in sheet.scanned.unsaved.items():
        if i in position and j in columns:
            columns[j][position[i]] = formula
            unusable.setdefault(sheet.names[j], (position[i], _UNSAVED))
    if unusable:
        notes.append(
            f"{path}{title}: formulas in {listed(unusable)} have no saved result, and are kept as text."
        )
    rows.clear()
    yield Source.of(
        ((sheet.names[j], columns.pop(j)) for j in used),
        request.dialect,
        part=title,
        header_in_doubt=not request.found(sheet.names),
        untyped=True,
        locate=lambda row: f" (row {number(kept[row])} of the sheet)",
        unusable=unusable,
        notes=tuple(notes),
    )


def _with_empty_rows(sheet: _Sheet, first: int) -> list[int]:
    """The rows down to the last that holds anything but spaces, with those that `scan` took out."""
    rows, scanned = sheet.cells.to_python(skip_empty_area=False, preserve_errors=True), sheet.scanned
    filled = (i for i, row in enumerate(rows) if any(str(cell).strip() for cell in row))
    last = max([*filled, *(i for i, _ in scanned.unsaved)])
    return list(map(scanned.rows.moved, range(first, scanned.row_number(last))))


def _chosen(path: Path, book: Any, package: Package, request: Request) -> _Sheet:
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
    found = (
        _headed(*_cells(path, book, title), package.sheets.get(title, Scanned()), request) for title in titles
    )
    if not (sheets := [sheet for sheet in found if sheet]):
        raise empty(path)
    most = max(request.found(sheet.names) for sheet in sheets)
    if len(best := [sheet for sheet in sheets if request.found(sheet.names) == most]) > 1:
        raise InputError(
            f"{path} has several sheets that could be the table: {listed(s.cells.name for s in best)}. "
            "Name one with `sheet` (--sheet)."
        )
    return best[0]


def _cells(path: Path, book: Any, title: str) -> tuple[Any, list[Merge]]:
    """A sheet, and its merged cells unless it is OpenDocument."""
    try:
        cells = book.get_sheet_by_name(title, load_merged_cells=True)
        return cells, cells.merged_cell_ranges
    except from_extra("python_calamine", path).MergedCellsNotSupported:
        return book.get_sheet_by_name(title, load_merged_cells=False), []


def _headed(cells: Any, merges: list[Merge], scanned: Scanned, request: Request) -> _Sheet | None:
    skip, merges = request.dialect.skip or 0, merges or scanned.merges
    head = [list(map(_name, row)) for row in cells.to_python(skip_empty_area=False, nrows=skip + HEAD_LINES)]
    if not (filled := {i: row for i, row in enumerate(head) if i >= skip and any(row)}):
        return None
    header = request.header_among(filled)
    names = list(head[header])
    _fill_down(head, merges)
    ends = [end for (top, j), (end, _) in merges if top <= header < end < len(head) and any(names[j : j + 1])]
    names = head[header := max(ends, default=header)]
    # A header takes a second row where that names more of the columns, or tells apart those of one name.
    options = [(header, names)]
    for i in (header, header + 1):
        if skip < i < len(head) and (i == header or not any(map(is_value, filter(None, head[i])))):
            options.append((i, _stacked(head[i - 1], head[i], request)))

    def fit(option: tuple[int, list[str]]) -> tuple[int, int]:
        named = [name for name in option[1] if name]
        return request.found(named), (len(set(named)) - len(named) if option[0] == header else -len(names))

    return _Sheet(cells, merges, scanned, *max(options, key=fit))


def _stacked(upper: list[str], lower: list[str], request: Request) -> list[str]:
    """The names in a header of two rows. One that is repeated, or asked for so, follows its group's."""
    names, group, times = [], "", Counter(lower)
    for above, name in zip(upper, lower, strict=True):
        group = "" if name in ("", above) else above or group
        full = f"{group} {name}".strip()
        names.append((full if times[name] > 1 or request.found([full]) else name) or above)
    return names


def _name(cell: Any) -> str:
    return unguarded(str(whole(cell)).strip())


def _fill_down(rows: list[list[Any]], merges: list[Merge]) -> None:
    """A cell that is merged over several rows, as a case's id often is, holds for each of them."""
    for (top, left), (bottom, _) in merges:
        if top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
