"""Stata, SPSS and SAS files, read by ReadStat. Their missing codes are gaps, and they have value labels."""

import math
import mmap
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tailorplan.data.labels import whole
from tailorplan.errors import InputError
from tailorplan.io.formats.display_formats import SAS, SPSS, STATA, Conversion, conversion
from tailorplan.io.formats.source import Request, Source, from_extra, suffix_of

STATISTICAL = {
    ".dta": ("read_dta", STATA),
    ".sav": ("read_sav", SPSS),
    ".zsav": ("read_sav", SPSS),
    ".sas7bdat": ("read_sas7bdat", SAS),
    ".xpt": ("read_xport", SAS),
}
"""pyreadstat's function for each suffix, and the display formats of its dates."""

_RECORD = 80  # bytes; a transport file is a whole number of these
_ROWS_HEADER = re.compile(rb"HEADER RECORD\*{7}OBS(?:   |V8 )  HEADER RECORD!{7}(.{15})", re.DOTALL)
_MEMBER_HEADER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8)  HEADER RECORD!{7}")


@contextmanager
def read_statistical(path: Path, request: Request) -> Iterator[Source]:
    readstat, dialect, suffix = from_extra("pyreadstat", path), request.dialect, suffix_of(path)
    options = {"encoding": dialect.encoding, "output_format": "dict"}
    function, formats = STATISTICAL[suffix]
    try:
        columns, meta = getattr(readstat, function)(path, disable_datetime_conversion=True, **options)
        label_sets = meta.value_labels
        if formats is SAS and (catalog := _catalog(path)):
            label_sets = readstat.read_sas7bcat(catalog, **options)[1].value_labels
    except (readstat.ReadstatError, readstat.PyreadstatError) as error:
        raise InputError(f"Cannot read {path}: {error}. Export it again, or as CSV.") from None
    if suffix == ".xpt":
        rows = max(map(len, columns.values()), default=0)
        _check_transport(path, rows, sum(meta.variable_storage_width.values()))
    labels = {
        name: _distinct(label_sets[key]) for name, key in meta.variable_to_label.items() if key in label_sets
    }

    def cells(name: str) -> Any:
        values, kind = list(columns.pop(name)), meta.readstat_variable_types[name]
        if kind == "string":
            return values
        if convert := conversion(formats, meta.original_variable_types[name]):
            return list(map(cache(partial(_moment, convert, labels.pop(name, {}))), values))
        if formats is SAS and (width := meta.variable_storage_width[name]) < 8:
            return list(map(cache(partial(_restored, width, suffix == ".xpt")), values))
        if kind == "float" and ((singles := np.array(values, np.float32)) % 1 > 0).any():
            return singles
        return values

    yield Source.of(((name, cells(name)) for name in meta.column_names), dialect, labels=labels)


def _moment(convert: Conversion, labels: Mapping[Any, str], count: float | None) -> Any:
    """A count that is labelled or out of range is no date. It is refused only where its column is used."""
    if count is None or count != count:
        return None
    with suppress(OverflowError, ValueError):
        return labels.get(count) or convert(count)
    return f"{whole(count)} (out of range)"


def _restored(width: int, hexadecimal: bool, number: float | None) -> float | None:
    """The shortest decimal that SAS would have cut off to `number`, in a variable of `width` bytes."""
    if number is None or not math.isfinite(number) or number == int(number):
        return number
    exponent = math.frexp(number)[1]
    lost = 4 * math.ceil(exponent / 4) - 8 * (width - 1) if hexadecimal else exponent - (8 * width - 11)
    middle = number + math.copysign(2.0 ** (lost - 1), number)
    decimals = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((each for each in decimals if 0 <= abs(each) - abs(number) < 2.0**lost), number)


def _check_transport(path: Path, rows: int, width: int) -> None:
    """ReadStat takes whatever rows of `width` bytes it finds. Only blanks may follow them."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not (header := _ROWS_HEADER.search(content)):
            return
        start, declared = header.start() + _RECORD, header[1].strip()
        several = bool(_MEMBER_HEADER.search(content, start))
        cut = len(content) % _RECORD or content[start + rows * width :].strip(b" \0")
        cut = cut or (declared.isdigit() and int(declared) * width > len(content) - start)
    if several:
        raise InputError(f"{path} holds several data sets. Export the one that you need by itself.")
    if cut:
        raise InputError(f"Cannot read {path}: it is truncated after {rows:,} rows. Copy or export it again.")


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own, beside the data."""
    return next(
        filter(Path.is_file, [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]), None
    )


def _distinct(labels: Mapping[Any, str]) -> dict[Any, str]:
    """Labels that each stand for one code."""
    labels = {code: label.strip() for code, label in labels.items() if label.strip()}
    times = Counter(labels.values())
    return {
        code: label if times[label] == 1 else f"{label} ({str(code).removesuffix('.0')})"
        for code, label in labels.items()
    }
