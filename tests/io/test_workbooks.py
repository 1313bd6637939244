"""Workbooks as people lay them out."""

import re
import zipfile
from datetime import date, timedelta

import openpyxl
import pytest
from clinic import assert_same_log, clinic, refusal

import tailorplan as tp
from tailorplan.io.files import Dialect, open_file
from tailorplan.io.formats.sheet_xml import scan

FRAME = clinic(12)[["episode", "step", "action", "reward", "x_age", "x_site"]]
CLEAN = tp.read_log(FRAME, "x_*")
NAMES, ROWS = list(FRAME), FRAME.to_numpy().tolist()


@pytest.fixture
def saved(tmp_path):
    def save(rows, merged=(), **cells):
        sheet = (book := openpyxl.Workbook()).active
        for row in rows:
            sheet.append(row)
        for place, value in cells.items():
            sheet[place] = value
        for each in merged:
            sheet.merge_cells(each)
        book.save(path := tmp_path / "log.xlsx")
        return path

    return save


def dated(written):
    days = (date(2024, 1, 1) + timedelta(29 * row[0] + 17 * row[1]) for row in ROWS)
    return [NAMES, *([row[0], written(day), *row[2:]] for row, day in zip(ROWS, days, strict=True))]


@pytest.mark.parametrize("every", [2, 99])
def test_date_cells_may_be_mixed_with_typed_dates(saved, every):
    header, *rows = dated(lambda day: day if day.day % every else f"{day:%d/%m/%Y}")
    log = tp.read_log(saved([header, *rows[::-1]]), "x_*", date_format="%d/%m/%Y")
    assert log.episodes.action.tolist() == CLEAN.episodes.action.tolist()


def test_dates_that_a_spreadsheet_swapped_where_it_could_are_refused(saved):
    rows = dated(lambda day: f"{day:%d/%m/%Y}" if day.day > 12 else date(day.year, day.day, day.month))
    assert "swapped" in refusal(tp.read_log, saved(rows), "x_*", date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    "units", [[None, None, None, "points", None, None], ["id", "week", "arm", "0-1", "years", "-"]]
)
def test_a_row_of_units_is_left_out(saved, units, tmp_path):
    assert_same_log(tp.read_log(saved([NAMES, units, *ROWS]), "x_*"), CLEAN)
    lines = [",".join(str("" if cell is None else cell) for cell in row) for row in (NAMES, units, *ROWS)]
    (path := tmp_path / "log.csv").write_text("\n".join([*lines, "12,0,drug,tbc,1,north"]))
    assert "row 25 (line 27)" in refusal(tp.read_log, path, "x_*")


@pytest.mark.parametrize(
    "first",
    [["P0", "unknown", None], [None, "unknown", "north"], [None, "70 years", None], [None, "NA", None]],
)
def test_a_case_with_a_bad_cell_is_no_row_of_units(saved, first):
    rows = [["id", "age", "site"], first, ["P1", 50, "north"], ["P2", 60, "north"]]
    with open_file(saved(rows), Dialect(), ["age"]) as table:
        assert len(table) == 3


@pytest.mark.parametrize("merged", [["A1:A2", "B1:B2", "C1:C2", "D1:D2", "E1:F1"], []])
@pytest.mark.parametrize("context", ["x_*", ["x_age", "x_site"], []])
def test_a_header_may_have_two_rows(saved, merged, context):
    rows = [[*NAMES[:4], "At entry", None], [None] * 4 + NAMES[4:], *ROWS]
    assert_same_log(tp.read_log(saved(rows, merged), context), tp.read_log(FRAME, context))


@pytest.mark.parametrize("asked", [["id"], ["id", "Week 1 dose"]])
def test_a_repeated_name_follows_its_groups(saved, asked):
    rows = [["id", "Week 1", None, "Week 2", None], [None, "dose", "bp", "dose", "bp"], [1, 2, 3, 4, 5]]
    with open_file(saved(rows, ["A1:A2", "B1:C1", "D1:E1"]), Dialect(), asked) as table:
        assert table.names == ("id", "Week 1 dose", "Week 1 bp", "Week 2 dose", "Week 2 bp")
        assert len(table) == 1


def test_a_far_cell_takes_no_room_and_rows_keep_their_numbers(saved):
    path = saved([NAMES, *ROWS], ["A2:A3"], ZZ20000=" ")
    with path.open("rb") as file:
        sheet = openpyxl.load_workbook(scan(file, 50).file).active
    assert (sheet.max_row, sheet.max_column) == (25 + 51, 6 + 51)
    assert_same_log(tp.read_log(saved([NAMES, *ROWS], ["A2:A3"], XFD1048576=" "), "x_*"), CLEAN)
    with open_file(saved([NAMES, *ROWS], XFD900000="note"), Dialect(), NAMES) as table:
        assert "row 25 (row 900000 of the sheet)" in table.place("step", 24)
    with open_file(saved([["age"], [1]], A99="#N/A", C9000=" "), Dialect(), ["age"], ["age"]) as table:
        assert (table.names, len(table)) == (("age",), 98)


@pytest.mark.parametrize(("result", "read"), [("", None), ("0", None), ("4", 4)])
def test_formulas_with_no_saved_result_are_refused_where_they_are_used(saved, result, read, tmp_path):
    written = saved([[*NAMES, "bmi"], *([*row, "=E2*2"] for row in ROWS)])
    with zipfile.ZipFile(written) as old, zipfile.ZipFile(path := tmp_path / "new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub("<v ?/>|<v></v>", f"<v>{result}</v>", old.read(name).decode()))
    assert_same_log(tp.read_log(path, "x_*"), CLEAN)
    if read:
        assert (tp.read_log(path, "bmi").episodes.contexts == read).all()
        return
    message = refusal(tp.read_log, path, "bmi")
    assert "column 'bmi', row 1 (row 2 of the sheet): this formula has no saved result" in message
    with open_file(path, Dialect(), NAMES) as table:
        assert set(table.cells(6).to_pylist()) == {"=E2*2"} and "'bmi'" in table.source.notes[0]


def test_opendocuments_merged_cells_hold_for_each_row(tmp_path):
    def cell(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    lines = [
        cell("id") + cell("x"),
        cell("a", 'table:number-rows-spanned="2"') + cell("b"),
        "<table:covered-table-cell/>" + cell("c"),
    ]
    rows = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    spaces = (
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("table", "office", "text")
    )
    with zipfile.ZipFile(path := tmp_path / "log.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr(
            "content.xml", f'<table:table {" ".join(spaces)} table:name="data">{rows}</table:table>'
        )
    with open_file(path, Dialect(), ["id"]) as table:
        assert table.cells(0).to_pylist() == ["a", "a"]
