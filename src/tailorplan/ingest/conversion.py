"""The one conversion of a table into episodes, whatever its layout."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.data import rules
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema, Wide, by_step
from tailorplan.data.space import Space
from tailorplan.data.table import MappingTable, Table, matches
from tailorplan.errors import InputError
from tailorplan.ingest import covariates
from tailorplan.ingest.actions import read_steps
from tailorplan.ingest.identities import identities
from tailorplan.ingest.log import Log
from tailorplan.ingest.outcomes import CourseOptions, Courses, acting_rows, read_courses
from tailorplan.ingest.roles import Roles, assign, names_in
from tailorplan.ingest.row_order import in_order, refuse_long
from tailorplan.ingest.states import read_states
from tailorplan.ingest.steps.misordering import misordered
from tailorplan.ingest.steps.numbered_dates import refuse_numbered_dates
from tailorplan.ingest.steps.schedules import StepOptions, Timing, read_timing
from tailorplan.ingest.summaries import summary_rows
from tailorplan.ingest.views import Rows
from tailorplan.ingest.wide import Lengthened, find_wide, lengthened


@dataclass(frozen=True)
class Options:
    """The keywords of `read_log`, checked and grouped."""

    named: Mapping[str, Any]  # the columns; `...` for an optional one that was not given
    wide: Mapping[str, list[str | None]]
    bins: Mapping[str, Any]
    steps: StepOptions
    courses: CourseOptions
    space: Space | None
    discount: float
    allowed: Any
    eligible: Mapping[Any, Any]
    past: Mapping[str, Any]  # the rules on the past

    @property
    def outcome(self) -> str:
        """The name of the rewards' column, or the costs'."""
        return str(self.named["reward" if self.named["cost"] is None else "cost"])

    @property
    def columns(self) -> list[str]:
        """Every name or glob that was given for a column."""
        given = (*self.named.values(), *self.wide.values(), self.eligible.values())
        return [name for names in given for name in names_in(names) if name != "None"]


def convert(table: Table, options: Options) -> Log:
    """Check a table and turn it into a log."""
    action = str(options.named["action"])
    # A policy's keywords say `wide` also for a later log that is long, as the service's is.
    is_long = table.find(action) and not any(table.find(c) for c in options.wide.get(action, [action]) if c)
    wide = find_wide(table, options.wide, action) if options.wide and not is_long else ()
    table, notes = _without_summaries(table, options, wide)
    table, roles = _long(table, options, wide)
    if not len(table):
        raise InputError(f"{table.title} is empty: it has column names but no rows.")
    courses, timing = _courses(table, roles, options)
    order, roles = courses.order, courses.roles
    states = read_states(
        table, order, roles.state, roles.next_state, options.bins, options.space, options.courses.ongoing
    )
    steps = read_steps(table, courses, states, timing, options.space)

    contexts = covariates.read_contexts(table, courses, steps.cases)
    opening = {
        action: table.resolve(str(name), "`eligible` names it.")
        for action, name in rules.by_action(steps.space, options.eligible, "eligible", "column")
    }
    by_case, by_row = covariates.read_eligibility(table, order, list(dict.fromkeys(opening.values())))
    by_row += [name for name in by_case if isinstance(table, Lengthened) and table.is_listed(name)]
    measurements = covariates.read_measurements(table, courses, steps, timing, states.rule, by_row)
    places = measurements.measured.places
    schema = Schema(
        steps.space,
        Encoder.learn(contexts, roles.encoding_order),
        rules.allowed_mask(steps.space, options.allowed),
        cost=roles.cost is not None,
        eligibility=tuple((a, name) for a, name in opening.items() if name not in by_row),
        state_rule=states.rule,
        names=roles.names(plain_state=states.rule is None),
        measured=measurements.measured,
        row_eligibility=tuple((a, places[name].start) for a, name in opening.items() if name in by_row),
        past_rules=rules.past_rules(steps.space, **options.past),
        discount=options.discount,
        ongoing=options.courses.ongoing,
        clock=timing.clock,
        wide=wide,
        outcome_at_end=courses.options.outcome_at_end,
        follow_up=courses.options.follow_up,
    )
    fixed = {name: column.take(steps.cases) for name, column in by_case.items()} | contexts
    cases, rows = schema.cases(MappingTable(fixed or {"episode": steps.cases})), order.rows[steps.kept]
    episodes = Episodes(
        contexts=cases.contexts,
        eligible=cases.eligible,
        lengths=steps.lengths,
        censored=steps.censored,
        ids=order.ids[steps.cases],
        cluster=None,
        step=order.step[steps.kept],
        state=states.here[steps.kept],
        action=steps.action,
        reward=schema.sign * courses.reward[steps.kept],
        next_state=steps.next_state,
        propensity=steps.propensity,
        measurements=measurements.values,
        final=measurements.final,
        when=None if timing.when is None else timing.when[rows],
    )
    _refuse_stuck(schema, episodes, Rows(table, rows))
    outcomes = {name: values[steps.kept] for name, values in courses.outcomes.items()}
    return _sampled(Log(schema, episodes, outcomes, notes + courses.notes), table, courses, steps.cases)


def _without_summaries(table: Table, options: Options, wide: Wide) -> tuple[Table, tuple[str, ...]]:
    def found(*given: Any) -> list[str]:
        names = (next(filter(None, by_step(wide, n)), n) for keyword in given for n in names_in(keyword))
        return list(filter(None, map(table.find, names)))

    named, patterns = options.named, names_in(options.named["context"])
    if not len(table) or not (action := found(named["action"])):
        return table, ()
    context = [name for name in table.names if name and any(matches(name, glob) for glob in patterns[:8])]
    reward = next(iter(found(options.outcome)), None)
    summary = summary_rows(table, action[0], reward, found(named["episode"], named["step"]), context)
    if not summary.any():
        return table, ()
    rows = listed((np.flatnonzero(summary) + 1).tolist())
    return Rows(table, np.flatnonzero(~summary)), (f"left out as a summary of other rows: row {rows}",)


def _long(table: Table, options: Options, wide: Wide) -> tuple[Table, Roles]:
    """The table with a row for each case and step, and its columns' parts."""
    named = dict(options.named)
    if not wide:
        return table, assign(table, named, bool(options.bins))
    plain = names_in(named["state"]) if not options.bins else []
    eligibility = names_in(options.eligible.values())
    long = lengthened(table, wide, plain[0] if len(plain) == 1 else None, options.outcome, eligibility)
    if names_in(named["episode"]) == ["episode"] and not long.find("episode"):
        named["episode"] = None
    if named["next_state"] is ... and not long.is_listed("next_state"):
        named["next_state"] = None
    if named["ended"] is None and long.is_listed("ended"):
        named["ended"] = "ended"
    roles = assign(long, named, bool(options.bins))
    return long, long.with_measurements(roles, eligibility)


def _courses(table: Table, roles: Roles, options: Options) -> tuple[Courses, Timing]:
    """Put the rows in order, and read what the steps mean and how each episode went."""
    wide = table if isinstance(table, Lengthened) else None
    step = None if roles.step is None else table.column(roles.step)
    if roles.episode is None:
        case = np.arange(len(table)) if wide is None else wide.case
        ids = np.arange(case[-1] + 1)
    else:
        episode = table.column(roles.episode)
        ids, case = identities(episode, "an episode's label", within=step)
        refuse_long(episode, ids, case)
        if wide is not None and (twice := np.bincount(case)[case] > wide.horizon).any():
            episode.require(~twice, "an id that no other row has", "A wide table has one row for each case.")
    if step is None and wide is None and options.named["step"] is not None:
        _refuse_misordered(table, roles, case)
    times = None if step is None else options.steps.read(step)
    if step is not None and times is not None and times.kind == "numbers":
        refuse_numbered_dates(step, times.values, case)
    order = in_order(ids, case) if times is None or wide else in_order(ids, case, step, times.values)

    acts = acting_rows(table, roles, order)
    if not acts.any():
        table.column(roles.reward).fail(
            -1, "no action or reward is in yet, so there is nothing to learn from."
        )
    begun = order.count(acts) > 0
    order, acts = order.keep(begun[order.case]), acts[begun[order.case]]
    final = None if wide is None else {name for name in roles.used if wide.is_once(name)}
    courses = read_courses(table, roles, order, acts, options.courses, final)
    if not begun.all():
        note = f"left out for having no action and no reward: episode {listed(ids[~begun].tolist(), 3)}"
        courses = replace(courses, notes=(note, *courses.notes))
    if roles.step is None or step is None or times is None:
        return courses, Timing(visits=options.steps.visits)
    return courses, read_timing(roles.step, step, times, courses.order.keep(courses.acts), options.steps)


def _refuse_misordered(table: Table, roles: Roles, case: np.ndarray) -> None:
    used = roles.used.difference(roles.measurements)
    if name := misordered(
        table, case, [name for name in table.names if name not in used], roles.measurements
    ):
        raise InputError(
            f"{table.title} has no column 'step', and {name!r} looks like one, but an episode's rows are not "
            f"in its order. To go by it, pass step={name!r} (--step {name!r}). To go by the table's order, "
            "pass step=None (--step '')."
        )


def _refuse_stuck(schema: Schema, episodes: Episodes, rows: Table) -> None:
    if schema.eligibility or schema.row_eligibility or schema.past_rules:
        possible = schema.situations(episodes)[0].permitted.any(1)
        if not possible.all():
            row = int(possible.argmin())
            raise InputError(f"{rows.place(None, row)}: {schema.no_action(episodes.state[row])}")


def _sampled(log: Log, table: Table, courses: Courses, cases: np.ndarray) -> Log:
    """The log with its clusters and weights. An episode of weight 0 stands for nobody, and is left out."""
    order, roles, episodes = courses.order, courses.roles, log.episodes
    if roles.cluster is not None:
        clusters = covariates.read_clusters(table.column(roles.cluster).take(order.rows), order)
        episodes = replace(episodes, cluster=clusters[cases])
    if roles.weight is None:
        return replace(log, episodes=episodes)
    weights = covariates.read_weights(table.column(roles.weight, numeric=True).take(order.rows), order)[cases]
    episodes = replace(episodes, weight=weights / weights[weights > 0].mean())
    return replace(log, episodes=episodes).take(weights > 0)
