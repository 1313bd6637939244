"""The answer on one screen: the verdict, the few numbers behind it, and what could undo it."""

from collections import Counter
from typing import Any

from tailorplan._runtime.display import Sheet, Table, short
from tailorplan.evaluation.analyses.secondary_outcomes import Change
from tailorplan.evaluation.comparison import Compared
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.report import sentences, tables
from tailorplan.report.naming import (
    baseline_of,
    capitalised,
    difference_of,
    distinct,
    is_baseline,
    measure_of,
)
from tailorplan.report.rounding import cells, ranged

MOST_LINES = 20
_NAME = 26  # characters, for a table's first column
_ANSWER, _ROW, _CAUTION = "answer", "row", "caution"
Item = tuple[str, Any]
"""A sentence or a table's row, after the part that it belongs in."""


def summary(found: Findings | Compared) -> Sheet:
    """At most `MOST_LINES` lines. It says how much did not fit."""
    return _of_comparison(found) if isinstance(found, Compared) else _of_estimate(found)


def _of_estimate(estimate: Findings) -> Sheet:
    (headline, *said), schema = sentences.verdict(estimate), estimand_of(estimate).schema
    main = Change(estimate.worth, estimate.baseline, difference_of(estimate), estimate.worth)
    rows = [(short(measure_of(estimate), _NAME), *tables.change_cells(main))]
    if estimate.worth.known:
        if schema.follow_up:
            rows.append((f"% with event by {schema.follow_up:g}", *_percent(estimate.risk(schema.follow_up))))
        names, guarded = distinct(estimate.other_outcomes, _NAME), estimand_of(estimate).subject.guardrails
        for name in sorted(names, key=lambda name: name not in [rail.outcome for rail in guarded]):
            rows.append((names[name], *tables.change_cells(estimate.other_outcomes[name])))
        said[1:1] = sentences.guardrails(estimate)
    first, *cautions = sentences.cautions(estimate)
    items = [
        *_as(_ANSWER, said[:1]),
        *_as(_ROW, rows[:2]),
        (_CAUTION, first),
        *_as(_ANSWER, [*said[1:], *sentences.single_action(estimate), *sentences.meaning(estimate)]),
        *_as(_CAUTION, cautions),
        *_as(_ROW, rows[2:]),
    ]
    header = ("Per case", *tables.sides(estimate), "Difference (95% interval)")
    return _fitted(headline, header, items, "outcomes", estimate)


def _of_comparison(comparison: Compared) -> Sheet:
    ranked = tables.by_name(comparison)
    best = next(iter(ranked.values()))
    end = estimand_of(best).schema.follow_up
    names = distinct(comparison, width := _NAME - 6 * bool(end))
    quoted = {name: text if isinstance(name, str) else name for name, text in names.items()}
    headline, *said = sentences.comparison_verdict(comparison, quoted, most=2)

    def risk(estimate: Findings, side: str) -> list[str]:
        if not end:
            return []
        return [cells(getattr(estimate.risk(end), side).times(100), best.risk(end).policy.times(100))[0]]

    rows = [
        (names[name], *risk(each, "policy"), cells(each.worth, best.worth)[0], *tables.standing(each))
        for name, each in ranked.items()
    ]
    if not any(map(is_baseline, ranked.values())):
        name = short(capitalised(baseline_of(best)), width)
        rows.append((name, *risk(best, "logged"), cells(best.baseline, best.worth)[0], "baseline", ""))
    first, *cautions = sentences.cautions(best)
    items = [
        *_as(_ANSWER, said[:2]),
        *_as(_ROW, rows[:2]),
        (_CAUTION, first),
        *_as(_ANSWER, [*said[2:], *sentences.guardrails(best)]),
        *_as(_ROW, rows[2:]),
        *_as(_ANSWER, [*sentences.meaning(best), *sentences.single_action(best, valued=False)]),
        *_as(_CAUTION, cautions),
    ]
    header = (
        "Per case",
        *["% event"] * bool(end),
        short(measure_of(best), 14 + width - max(len("Per case"), *(len(row[0]) for row in rows))),
        "Difference (95% interval)",
        "",
    )
    return _fitted(headline, header, items, "strategies", best)


def _percent(risk: Change) -> tuple[str, ...]:
    both = (cells(side.times(100), risk.difference.times(100))[0] for side in (risk.policy, risk.logged))
    return *both, ranged(risk.difference.times(100), "")


def _as(part: str, contents: list) -> list[Item]:
    return [(part, each) for each in contents]


def _fitted(title: str, header: tuple[str, ...], items: list[Item], rows: str, estimate: Findings) -> Sheet:
    """As many of the items as fit, in their order. A table stops at its first row that does not."""
    counts = Counter(part for part, _ in items)

    def sheet(kept: list[Item]) -> Sheet:
        answer, shown, cautions = ([x for part, x in kept if part == of] for of in (_ANSWER, _ROW, _CAUTION))
        missing = {
            rows: counts[_ROW] - len(shown),
            "remarks": len(items) - len(kept) - counts[_ROW] + len(shown),
        }
        cut = " and ".join(f"{count:,} of the {things}" for things, count in missing.items() if count)
        more = f"Not shown: {cut}. See" if cut else "For more, see"
        footer = f"From {estimand_of(estimate).episodes:,} cases. {more} --details, or to_text(details=True)."
        return tables.sheet(title, [" ".join(answer), Table(header, shown), " ".join([*cautions, footer])])

    kept: list[Item] = []
    full = False
    for item in items:
        if not (full and item[0] == _ROW):
            fits = len(sheet([*kept, item]).text().splitlines()) <= MOST_LINES
            kept, full = kept + [item] * fits, full or (item[0] == _ROW and not fits)
    return sheet(kept)
