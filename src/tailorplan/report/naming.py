"""What an answer calls things: the user's own columns and labels, cut to a length that fits."""

from collections import Counter
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any

from tailorplan._runtime.display import short
from tailorplan.data.labels import Label
from tailorplan.data.schema import Schema
from tailorplan.evaluation.results import Findings, estimand_of
from tailorplan.off_policy.intervals import Interval


def action_name(action: Label, schema: Schema) -> str:
    """Text in quotes, and a number after its column's name."""
    if isinstance(action, str):
        return repr(short(action))
    return (
        f"{short(schema.names.action, 20)} {format(action, '.6g') if isinstance(action, float) else action}"
    )


def always(action: Label, schema: Schema) -> str:
    """The rule that gives one action to every case at every step."""
    return f"always {action_name(action, schema)}"


def measure_of(estimate: Findings) -> str:
    """What the values are of."""
    schema = estimand_of(estimate).schema
    summed = (schema.ongoing or schema.space.horizon > 1) and not (schema.follow_up or schema.outcome_at_end)
    costs = (" with action costs" if schema.cost else " net of costs") * bool(schema.action_costs)
    return "total " * summed + short(schema.names.reward, 40) + costs


def amount_of(estimate: Findings) -> str:
    """What `amount_given` is of."""
    schema = estimand_of(estimate).schema
    return "total " * (schema.ongoing or schema.space.horizon > 1) + schema.names.action


def subject_of(estimate: Findings) -> str:
    return short(estimand_of(estimate).subject.name, 60)


def baseline_of(estimate: Findings) -> str:
    baseline = estimand_of(estimate).baseline
    return "logged practice" if baseline is None else short(baseline.subject.name, 50)


def is_baseline(estimate: Findings) -> bool:
    """Whether it is the strategy that a comparison's others are set against."""
    return estimand_of(estimate).rival is estimand_of(estimate).evaluation


def difference_of(estimate: Findings) -> Interval:
    """The gain in the outcome's own direction, so that a saving is negative."""
    return estimate.gain_over_baseline.signed(estimand_of(estimate).schema.sign)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def distinct(names: Iterable[Any], most: int) -> dict[Any, str]:
    """Short forms that all differ. Names that would look alike are shown from where they part."""
    found = {name: short(str(name), most) for name in names}
    for text in [text for text, count in Counter(found.values()).items() if count > 1]:
        alike = [name for name in found if found[name] == text]
        start = max(len(commonprefix(list(map(str, alike)))) - most // 3, 0)  # noqa: RUF071 (no paths)
        found |= {name: short("…" * bool(start) + str(name)[start:], most) for name in alike}
    if len(set(found.values())) == len(found):
        return found
    return {name: short(f"{place}. {text}", most) for place, (name, text) in enumerate(found.items(), 1)}
