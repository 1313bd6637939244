"""`read_log`: a user's table of past cases, checked and turned into episodes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from types import EllipsisType
from typing import Any

from tailorplan.data.space import Space
from tailorplan.data.spec import LogSpec
from tailorplan.ingest.conversion import convert
from tailorplan.ingest.log import Log
from tailorplan.ingest.sources import opened

Names = str | Sequence[str]


def read_log(
    source: Any,
    context: Names,
    *,
    # What a policy may read
    measurements: Names | None = None,
    state: Names | None = "state",
    next_state: Names | EllipsisType | None = ...,
    bins: Mapping[str, int | Sequence[float]] | None = None,
    categorical: Names | None = None,
    missing: Mapping[str, Any] | None = None,
    # Cases and steps
    episode: str | None = "episode",
    step: str | None = "step",
    wide: Mapping[str, Sequence[str | None]] | None = None,
    visits: Sequence[Any] | None = None,
    timed: bool = False,
    date_format: str | None = None,
    # What was done, and what came of it
    action: str = "action",
    continuous: bool = False,
    action_range: tuple[float, float] | None = None,
    action_step: float | None = None,
    max_change: float | None = None,
    catalogue: Any = None,
    offered: str | None = None,
    propensity: str | EllipsisType | None = ...,
    reward: str | None = "reward",
    cost: str | None = None,
    outcome_at_end: bool | None = None,
    event: str | None = None,
    follow_up: float | None = None,
    event_codes: Any = None,
    competing: Any = None,
    censor_codes: Any = None,
    start: str | None = None,
    missing_reward: float | None = None,
    wait: Any = None,
    action_costs: Mapping[Any, float | str] | None = None,
    outcomes: Names | None = None,
    discount: float | None = None,
    # How episodes end
    ended: str | None = None,
    censored: str | EllipsisType | None = ...,
    observed: str | None = None,
    short_episodes: str | None = None,
    ongoing: bool = False,
    # How cases were sampled
    cluster: str | None = None,
    weight: str | None = None,
    # The problem and its rules
    space: Space | None = None,
    allowed: Mapping[Any, Any] | None = None,
    eligible: Mapping[Any, str] | None = None,
    at_most: Mapping[Any, int] | None = None,
    no_repeat: Any = None,
    no_restart: Any = None,
    no_stop: Any = None,
    never_after: Mapping[Any, Any] | None = None,
    # The file
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    sheet: str | None = None,
) -> Log:
    """Read a log with a row for each case and step, in any order, or with `wide` a row for each case.

    Args:
        source: The path of a file, a pandas or polars frame, a mapping of columns, or a list of those.
        context: Names or globs of the features fixed at an episode's start; [] for none.
        measurements: Names or globs of numbers or categories taken before each row's action. They may
            change and have gaps.
        state: One column, or several to combine. With no such column, or None, there is one state.
        next_state: Where each row led. By default a column of this name, if any; None ignores it.
        bins: {a numeric column of the state: its edges, or a number of equally filled bins}.
        categorical: Context columns and measurements that are categories though they hold numbers.
        missing: {a column or glob: the codes or value labels that stand for a gap there}.
        episode: Tells cases apart. None makes each row a case.
        step: Numbers, dates, months or names such as 'V2'. With None, the table's order counts.
        wide: {a name: its column at each step}, with None for a step that lacks one. A name that has no
            other part is a measurement, and a reward that is not listed is the final outcome.
        visits: The steps' names in order, where that cannot be told from them.
        timed: The steps are only times: each case starts at its own first row, and none is missing.
        date_format: The form of the steps' dates, as for `strptime`, unless they start with the year.
        action: What was done.
        continuous: The action is an amount, such as a dose or a price.
        action_range: The lowest and highest amounts that a policy may give. By default the log's.
        action_step: A policy gives only multiples of this. By default it is about a 200th of the range.
        max_change: The most that an amount may change from one step to the next.
        catalogue: A file or a frame with a row for each action: the action's column, and its features.
        offered: A column that lists the items on offer at each row, as in "a|b|c".
        propensity: The logged action's probability. By default a column of this name, if any.
        reward: What the row paid.
        cost: A column to minimise, in place of `reward`.
        outcome_at_end: True if the reward is one outcome for the whole episode, and False if every step
            pays its own. It is needed only where the reward is repeated on each of an episode's rows.
        event: Makes the reward a time to an event. The column is true if the event was seen, and false
            if follow-up stopped at that time.
        follow_up: The time to an event is counted up to this. By default, while cases are still followed.
            Without `event`, it makes the reward such a time, whose event `ended` or `censored` tells.
        event_codes: The values of `event` that mean the event, if that is not 1 or true.
        competing: Those of other events, which end a case without being the event.
        censor_codes: Those that mean that follow-up stopped, if that is not 0 or false.
        start: The time at which each row began, in the units of the time to the event. A case whose first
            row starts after 0 entered late.
        missing_reward: What a decision with no outcome earned. Without it, a gap is refused or censored.
        wait: How long an outcome may take, such as "14d". The newer decisions still await theirs. It goes by
            the column `decided_at`, which the service's log has, or else by the steps.
        action_costs: {action: a number, or a column}, taken off the reward so that the value is net profit.
        outcomes: Names or globs of other outcomes, such as side effects, for estimates to report.
        discount: What a reward is worth one step earlier, above 0 and at most 1.
        ended: True on the row after which the case has no future. Other short episodes are censored.
        censored: True on the last row before follow-up stopped. By default a column of this name, if any.
        observed: The reverse of `censored`: true while the case is followed.
        short_episodes: "ended" or "censored", for episodes that stop early where the log does not say why.
        ongoing: There is no horizon: cases join at any time, and the export just stops. Needs `discount`.
        cluster: Groups episodes that are not independent, such as a site or a school.
        weight: Each episode's sampling weight.
        space: The states, actions, horizon and terminal states. By default they are read off the log.
        allowed: {state: [actions]}; a state that is not listed allows all.
        eligible: {action: a true/false column}, which may change from row to row.
        at_most: {action: the most times that a case may get it}.
        no_repeat: Actions that may not be given twice running.
        no_restart: Actions that may not be taken up again once they have been stopped.
        no_stop: An action that a case stays on once it has started.
        never_after: {action: the actions after which it may never be given}.
        delimiter: A text file's separator, if it is misjudged.
        decimal: A text file's decimal mark, '.' or ','.
        encoding: A text file's encoding, if it is not UTF-8.
        skip: The lines above the header, if they are misjudged.
        sheet: A workbook's sheet. By default the one that has the columns.

    Returns:
        The checked log, for `fit`, `evaluate` and `cross_validate`. Print it to see how it was read.

    Examples:
        >>> trial = {"age": [71, 45], "A1": ["a", "b"], "A2": ["b", "b"], "bmi4": [31.0, 28.5], "y": [3, 5]}
        >>> log = read_log(trial, "age", wide={"action": ["A1", "A2"], "bmi": [None, "bmi4"]}, reward="y")
        >>> log.columns()["reward"].tolist()
        [0.0, 3.0, 0.0, 5.0]
    """
    keywords = dict(locals())
    spec = LogSpec(**{field.name: keywords[field.name] for field in fields(LogSpec)})
    dialect = {"delimiter": delimiter, "decimal": decimal, "encoding": encoding, "skip": skip, "sheet": sheet}
    notes: list[str] = []
    with opened(source, spec.columns, dialect, spec, notes) as table:
        log = convert(table, spec)
    log = replace(log, notes=(*notes, *log.notes))
    return replace(log, source=Path(source).resolve()) if isinstance(source, str | os.PathLike) else log
