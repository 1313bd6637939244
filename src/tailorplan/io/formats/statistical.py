"""Stata, SPSS and SAS files, read by ReadStat. Their missing codes are gaps, and they have value labels."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailorplan.errors import InputError
from tailorplan.io.formats.source import Request, Source, from_extra, suffix_of

STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
"""pyreadstat's function for each suffix."""


@contextmanager
def read_statistical(path: Path, request: Request) -> Iterator[Source]:
    readstat, dialect = from_extra("pyreadstat", path), request.dialect
    options = {"encoding": dialect.encoding, "output_format": "dict"}
    try:
        read = getattr(readstat, STATISTICAL[suffix_of(path)])
        columns, meta = read(path, **options)
        label_sets = meta.value_labels
        if suffix_of(path) in (".sas7bdat", ".xpt") and (catalog := _catalog(path)):
            label_sets = readstat.read_sas7bcat(catalog, **options)[1].value_labels
    except (readstat.ReadstatError, readstat.PyreadstatError, OverflowError) as error:
        raise InputError(f"Cannot read {path}: {error}. Export it again, or as CSV.") from None
    labels = {
        name: _distinct(label_sets[key]) for name, key in meta.variable_to_label.items() if key in label_sets
    }
    yield Source.of(((name, list(columns.pop(name))) for name in meta.column_names), dialect, labels=labels)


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
