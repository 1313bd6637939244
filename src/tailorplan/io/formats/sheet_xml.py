"""What calamine needs done to a workbook's XML before it reads it.

It fills the whole rectangle around a sheet's cells, so one far cell can take gigabytes. It also takes a
formula that was never worked out for an empty cell, and does not tell OpenDocument's merged cells.
"""

import html
import io
import re
import zipfile
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from typing import IO
from xml.etree import ElementTree

Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged cell's top left corner, and of its bottom right."""

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>""")
_UNPLACED = re.compile(rb"<(?:\w+:)?c(?=[\s>/])(?![^>]*\sr=)")
_FORMULA = re.compile(
    _CELL.pattern
    + rb"\s*<(?:\w+:)?f\b[^>]*?(?:/>|>([^<]*)</[\w:]+>)\s*(?:<(?:\w+:)?v\b[^>]*?(?:/>|>([^<]*)))?"
)
_REFERENCE = re.compile(rb"""(<(?:\w+:)?(?:c|row|mergeCell|dimension)\s[^>]*?\br(?:ef)?=["'])([A-Z\d:]+)""")
_ADDRESS = re.compile(rb"([A-Z]*)(\d+)")


@dataclass(frozen=True)
class _Axis:
    """Rows or columns, from 0. Each of those in `old` moves to its place in `new`; those between stay so."""

    old: tuple[int, ...] = (-1,)
    new: tuple[int, ...] = (-1,)

    @classmethod
    def closing_gaps(cls, used: set[int], longest: int) -> "_Axis":
        old = (-1, *sorted(used))
        return cls(old, tuple(accumulate((min(b - a, longest + 1) for a, b in pairwise(old)), initial=-1)))

    def moved(self, place: int) -> int:
        i = bisect_right(self.old, place) - 1
        moved = self.new[i] + place - self.old[i]
        return moved if i + 1 == len(self.new) else min(moved, self.new[i + 1] - 1)


@dataclass(frozen=True)
class Scanned:
    """One sheet, in the rows and columns that calamine will see."""

    unsaved: dict[tuple[int, int], str] = field(default_factory=dict)  # the formulas that have no result
    rows: _Axis = _Axis()
    merges: list[Merge] = field(default_factory=list)  # only OpenDocument's, and only down a column

    def row_number(self, row: int) -> int:
        """As the user sees it."""
        return _Axis(self.rows.new, self.rows.old).moved(row) + 1


@dataclass(frozen=True)
class Package:
    file: IO[bytes]  # for calamine to read
    sheets: dict[str, Scanned] = field(default_factory=dict)


def scan(file: IO[bytes], longest: int) -> Package:
    """The workbook. If it is .xlsx, no run of empty rows or columns in it is over `longest`."""
    package = Package(file)
    # calamine tells what is wrong with a damaged file.
    with suppress(zipfile.BadZipFile, KeyError, RuntimeError, ValueError, ElementTree.ParseError):
        if "content.xml" in (archive := zipfile.ZipFile(file)).namelist():
            package = Package(file, _open_document(archive.read("content.xml")))
        else:
            package = _scanned(archive, package, longest)
    package.file.seek(0)
    return package


def _open_document(xml: bytes) -> dict[str, Scanned]:
    sheets = {}
    for table in ElementTree.fromstring(xml).iter(f"{_TABLE}table") if b"rows-spanned" in xml else ():
        merges, i = [], 0
        for row in table.iter(f"{_TABLE}table-row"):
            j = 0
            for cell in row:
                if (height := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    merges.append(((i, j), (i + height - 1, j)))
                j += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            i += int(row.get(f"{_TABLE}number-rows-repeated", 1))
        sheets[table.get(f"{_TABLE}name", "")] = Scanned(merges=merges)
    return sheets


def _scanned(archive: zipfile.ZipFile, package: Package, longest: int) -> Package:
    book, links = (
        ElementTree.fromstring(archive.read(f"xl/{name}"))
        for name in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    targets = {link.get("Id"): link.get("Target", "").lstrip("/").removeprefix("xl/") for link in links}
    stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    changed = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        xml = archive.read(part := f"xl/{targets[link]}")
        rows, columns = _axes(xml, longest)
        if rows.old != rows.new or columns.old != columns.new:
            xml = changed[part] = _rewritten(xml, rows, columns)
        package.sheets[sheet.get("name", "")] = Scanned(_unsaved(xml, stale), rows)
    if not changed:
        return package
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for name in dict.fromkeys(archive.namelist()):
            target.writestr(name, changed.get(name) or archive.read(name))
    return Package(copy, package.sheets)


def _axes(xml: bytes, longest: int) -> tuple[_Axis, _Axis]:
    """Cells that do not say where they are cannot be moved."""
    rows, columns = set(), set()
    for cell in () if _UNPLACED.search(xml) else _CELL.finditer(xml):
        columns.add(cell[1])
        rows.add(cell[2])
    return (
        _Axis.closing_gaps({int(row) - 1 for row in rows}, longest),
        _Axis.closing_gaps(set(map(_column, columns)), longest),
    )


def _rewritten(xml: bytes, rows: _Axis, columns: _Axis) -> bytes:
    @cache
    def letters(old: bytes) -> bytes:
        return old and _letters(columns.moved(_column(old)))

    def address(match: re.Match) -> bytes:
        return b"%s%d" % (letters(match[1]), rows.moved(int(match[2]) - 1) + 1)

    return _REFERENCE.sub(lambda match: match[1] + _ADDRESS.sub(address, match[2]), xml)


def _unsaved(xml: bytes, stale: bool) -> dict[tuple[int, int], str]:
    """stale: the workbook asks to be worked out anew. Some programs then write 0 for every result."""
    formulas = list(_FORMULA.finditer(xml)) if re.search(rb"[<:]f[\s>/]", xml) else []
    stale = stale and all(formula[4] in (None, b"", b"0") for formula in formulas)
    return {
        (int(formula[2]) - 1, _column(formula[1])): "=" + html.unescape((formula[3] or b"").decode())
        for formula in formulas
        if stale or not (formula[4] or re.search(rb"""\st=["']str["']""", formula[0]))  # text may be empty
    }


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _letters(column: int) -> bytes:
    return b"" if column < 0 else _letters(column // 26 - 1) + bytes([65 + column % 26])
