"""The columns that could play each part in a log, with the reasons. None of them is ever chosen here."""

import re
from collections import defaultdict

import numpy as np

from tailorplan.data.encoding import MAX_LEVELS
from tailorplan.data.shared_actions import shares_actions
from tailorplan.data.space import MAX_ACTIONS
from tailorplan.data.table import words_of
from tailorplan.inspection.profiles import Profile

Candidates = dict[str, list[str]]
"""{a column, or a column for each step with commas between: the reasons}, the likeliest first."""

# Structure cannot tell an action from a category, or an outcome from a measurement. These only sort a list.
_ACTION_WORDS = {"action", "treatment", "treat", "trt", "arm", "intervention", "offer", "dose", "price"}
_REWARD_WORDS = {"reward", "outcome", "y", "profit", "revenue", "cost", "loss", "conversion", "click"}


def episodes(columns: list[Profile]) -> Candidates:
    """Columns that group rows into cases. Each reason is independent evidence, so more reasons come first."""
    found = {}
    for case in columns:
        rows, cases = len(case.codes), len(case.values)
        if not case.is_key or not 2 < cases < rows:
            continue
        # Steps fill much of a grid with the cases. Any column of distinct values would merely order them.
        grid = (c for c in columns if len(c.values) < rows <= cases * len(c.values) <= 3 * rows)
        step = next((column for column in grid if column.orders(case)), None)
        if reasons := _true(
            cases**2 > rows and f"{cases:,} values that repeat",
            np.count_nonzero(np.diff(case.codes)) == cases - 1 and "the rows of each value are together",
            step is not None and f"with {step.name!r} it identifies each row",
        ):
            fixed = sum(len(c.values) <= cases and c.is_fixed(case) for c in columns) - 1
            found[case.name] = reasons + _true(fixed and f"{fixed} of the other columns are fixed within it")
    return _ranked(found)


def steps(columns: list[Profile], case: Profile) -> Candidates:
    """Columns that tell the rows of a case apart, those with the fewest values first."""
    return {
        step.name: [f"its {len(step.values):,} values never repeat within a {case.name!r}"]
        for step in sorted(columns, key=lambda column: len(column.values))
        if step.orders(case)
    }


def actions(columns: list[Profile], case: Profile | None) -> Candidates:
    """Columns of few values, and for a table with a row for each case, numbered families of them."""
    few, found = [column for column in columns if len(column.values) <= MAX_ACTIONS], {}
    for family in [] if case else families(few):
        if set.intersection(*(set(column.values) for column in family)):
            reasons = ["numbered columns that share values, as a wide table's actions do"]
            found[",".join(c.name for c in family)] = reasons + _true(*_as_an_action(family[0], None)[1:])
    return _ranked(found | {column.name: _true(*_as_an_action(column, case)) for column in few})


def _as_an_action(column: Profile, case: Profile | None) -> list[str | bool]:
    from scipy.special import chdtrc

    counts = np.bincount(column.codes[column.codes >= 0])
    pearson = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    equal = counts.mean() >= 5 and chdtrc(len(counts) - 1, pearson) > 0.01
    return [
        f"{len(counts)} values",
        column.kind == "text" and "they are labels",
        bool(equal) and "equally frequent, as if randomised",
        *_hints(column, case, _ACTION_WORDS),
    ]


def rewards(columns: list[Profile], case: Profile | None) -> Candidates:
    """Columns of numbers, from the right, where a table usually has its outcomes."""
    numeric = [column for column in reversed(columns) if column.numbers is not None]
    return _ranked({c.name: _true(c.summary, *_hints(c, case, _REWARD_WORDS)) for c in numeric})


def propensities(columns: list[Profile], action: Profile) -> Candidates:
    """Probabilities p whose mean of 1/p is near the number of actions, as a true propensity's is."""
    return {
        column.name: [f"the mean of its inverse is {mean:.3g}, with {len(action.values)} actions"]
        for column in columns
        if column.numbers is not None and ((column.numbers > 0) & (column.numbers <= 1)).all()
        if 2 / 3 < (mean := np.mean(1 / column.numbers)) / len(action.values) < 3 / 2
    }


def clusters(columns: list[Profile], action: Profile, step: Profile | None) -> Candidates:
    """Columns whose groups got their action at once, the coarsest first."""
    stage = np.zeros(len(action.codes), np.int64) if step is None else step.codes.astype(np.int64) + 1
    return {
        column.name: ["its groups mostly got their action together, so their cases are not independent"]
        for column in sorted(columns, key=lambda column: len(column.values))
        if column.is_key and shares_actions(column.codes, action.codes + 1, stage)
    }


def features(columns: list[Profile], reward: Profile | None, reason: str) -> Candidates:
    """Columns that a policy could read, with a caution on those that seem to follow from the reward."""
    return {
        column.name: _true(reason, reward is not None and _leakage(column.numbers, reward.numbers))
        for column in columns
        if not column.problem and (column.numbers is not None or len(column.values) <= MAX_LEVELS)
    }


def _leakage(feature: np.ndarray | None, reward: np.ndarray | None) -> str:
    if feature is None or reward is None:
        return ""
    pair = np.stack([feature, reward])[:, ~np.isnan(feature + reward)]
    for inner, outer in (pair != 0, pair[::-1] != 0):
        # Were they independent, this is the chance that one is nonzero wherever the other is.
        if inner.any() and outer[inner].all() and outer.mean() ** inner.sum() < 1e-6:
            return "probably an outcome: of it and the reward, one is 0 wherever the other is"
    if pair.size and np.ptp(pair, axis=1).all() and abs(np.corrcoef(pair)[0, 1]) > 0.9:
        return "probably an outcome: its correlation with the reward is above 0.9"
    return ""


def families(columns: list[Profile]) -> list[list[Profile]]:
    """Columns whose names differ only in their numbers, such as A1 and A2, in the table's order."""
    by_stem = defaultdict(list)
    for column in columns:
        by_stem[re.sub(r"\d+", "0", column.name)].append(column)
    return [family for family in by_stem.values() if len(family) > 1]


def _hints(column: Profile, case: Profile | None, words: set[str]) -> list[str | bool]:
    return [
        case is not None and not column.is_fixed(case) and f"changes within a {case.name!r}",
        not words.isdisjoint(words_of(column.name)) and "its name suggests so",
    ]


def _true(*reasons: object) -> list[str]:
    return [str(reason) for reason in reasons if reason]


def _ranked(found: Candidates) -> Candidates:
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))
