"""The one conversion of a table into episodes, whatever its layout."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan.data import rules
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema, Wide, by_step
from tailorplan.data.spec import LogSpec, names_in
from tailorplan.data.table import MappingTable, Table, matches
from tailorplan.errors import InputError
from tailorplan.ingest import covariates
from tailorplan.ingest.action_costs import costs_of, declared_costs, with_quoted_costs
from tailorplan.ingest.action_spaces import offered_items
from tailorplan.ingest.actions import read_steps
from tailorplan.ingest.before_start import SUFFIX, WithEarlier, leading_rows
from tailorplan.ingest.delayed_actions import with_delayed_actions
from tailorplan.ingest.log import Log
from tailorplan.ingest.outcomes import Outcomes, acting_rows, read_outcomes
from tailorplan.ingest.roles import Roles, assign
from tailorplan.ingest.row_order import Order, refuse_long, refuse_repeats
from tailorplan.ingest.sequencing import Sequencing
from tailorplan.ingest.states import read_states
from tailorplan.ingest.steps.schedules import Timing, read_timing
from tailorplan.ingest.summaries import summary_rows
from tailorplan.ingest.value_labels import Blanked, missing_codes
from tailorplan.ingest.views import Rows
from tailorplan.ingest.wide import Lengthened, find_wide, lengthened


def convert(table: Table, spec: LogSpec) -> Log:
    """Check a table and turn it into a log."""
    action = str(spec.action)
    if spec.start and spec.step == "step" and spec.episode and not (spec.wide or table.find("step")):
        spec = replace(spec, step=spec.start, timed=True)
    # A policy's keywords say `wide` also for a later log that is long, as the service's is.
    is_long = table.find(action) and not any(table.find(c) for c in spec.wide.get(action, [action]) if c)
    wide = find_wide(table, spec.wide, action) if spec.wide and not is_long else ()
    missing = missing_codes(table, spec.missing)
    table = Blanked(table, missing) if missing else table
    table, notes = _without_summaries(table, spec, wide)
    table, roles = _long(table, spec, wide)
    if not len(table):
        raise InputError(f"{table.title} is empty: it has column names but no rows.")
    table, courses, timing = _courses(table, roles, spec)
    order, roles = courses.order, courses.roles
    states = read_states(table, order, roles.state, roles.next_state, spec.bins, spec.space, spec.ongoing)
    steps = read_steps(table, courses, states, timing, states.widened(spec.space))

    contexts = covariates.read_contexts(table, courses)
    opening = {
        action: table.resolve(str(name), "`eligible` names it.")
        for action, name in rules.by_action(steps.space, spec.eligible, "eligible", "column")
    }
    by_case, by_row = covariates.read_eligibility(table, order, list(dict.fromkeys(opening.values())))
    by_row += [name for name in by_case if isinstance(table, Lengthened) and table.is_listed(name)]
    measurements = covariates.read_measurements(table, courses, steps, timing, states.rule, by_row)
    costs = declared_costs(table, steps.space, spec.action_costs)
    places = measurements.measured.places
    schema = Schema(
        steps.space,
        Encoder.learn(contexts, roles.encoding_order),
        rules.allowed_mask(steps.space, spec.allowed),
        cost=roles.cost is not None,
        eligibility=tuple((a, name) for a, name in opening.items() if name not in by_row),
        state_rule=states.rule,
        names=roles.names(plain_state=states.rule is None),
        measured=measurements.measured,
        row_eligibility=tuple((a, places[name].start) for a, name in opening.items() if name in by_row),
        past_rules=rules.past_rules(
            steps.space, spec.at_most, spec.no_repeat, spec.no_restart, spec.never_after, spec.no_stop
        ),
        discount=spec.discount,
        ongoing=spec.ongoing,
        clock=timing.clock,
        wide=wide,
        outcome_at_end=courses.spec.outcome_at_end,
        follow_up=courses.spec.follow_up,
        missing=missing,
        action_costs=costs,
        outcome_keywords=courses.spec.outcome_keywords,
        short_episodes=spec.short_episodes,
        stepless=roles.step is None and not wide,
        anonymous=spec.episode is None and steps.space.horizon == 1,
    )
    fixed = by_case | contexts
    cases, rows = schema.cases(MappingTable(fixed or {"episode": steps.lengths})), order.rows[steps.kept]
    paid = courses.reward[steps.kept]
    episodes = Episodes(
        contexts=cases.contexts,
        eligible=cases.eligible,
        lengths=steps.lengths,
        censored=steps.censored,
        ids=order.ids,
        cluster=None,
        step=order.step[steps.kept],
        state=states.here[steps.kept],
        action=steps.action,
        reward=schema.sign * paid - costs_of(costs, Rows(table, rows), steps.action, ~np.isnan(paid)),
        next_state=steps.next_state,
        propensity=steps.propensity,
        measurements=measurements.values,
        final=measurements.final,
        when=None if timing.when is None else timing.when[rows],
        spell=courses.spell,
        amount=steps.amount,
        offered=offered_items(Rows(table, rows), steps.space),
    )
    _refuse_stuck(schema, episodes, Rows(table, rows))
    outcomes = {name: values[steps.kept] for name, values in courses.outcomes.items()}
    log = with_delayed_actions(Log(schema, episodes, outcomes, notes + courses.notes), Rows(table, rows))
    return _sampled(log, table, courses)


def _without_summaries(table: Table, spec: LogSpec, wide: Wide) -> tuple[Table, tuple[str, ...]]:
    def found(*given: Any) -> list[str]:
        names = (next(filter(None, by_step(wide, n)), n) for keyword in given for n in names_in(keyword))
        return list(filter(None, map(table.find, names)))

    if not len(table) or not (action := found(spec.action)):
        return table, ()
    patterns, reward = names_in(spec.context)[:8], next(iter(found(spec.outcome)), None)
    context = [name for name in table.names if name and any(matches(name, glob) for glob in patterns)]
    summary = summary_rows(table, action[0], reward, found(spec.episode, spec.step), context)
    if not summary.any():
        return table, ()
    rows = listed((np.flatnonzero(summary) + 1).tolist())
    return Rows(table, np.flatnonzero(~summary)), (f"left out as a summary of other rows: row {rows}",)


def _long(table: Table, spec: LogSpec, wide: Wide) -> tuple[Table, Roles]:
    """The table with a row for each case and step, and its columns' parts."""
    if not wide:  # a policy's context may name columns that are yet to be made from the leading rows
        made = [name for name in names_in(spec.context) if name.endswith(SUFFIX) and not table.find(name)]
        own = {
            part: [n for n in names_in(vars(spec)[part]) if n not in made]
            for part in ("context", "categorical")
        }
        return table, assign(table, replace(spec, **own))  # type: ignore[arg-type]
    plain, eligibility = names_in(spec.state) if not spec.bins else [], names_in(spec.eligible.values())
    long = lengthened(table, wide, plain[0] if len(plain) == 1 else None, spec.outcome, eligibility)
    if spec.episode == "episode" and not long.find("episode"):
        spec = replace(spec, episode=None)
    if spec.next_state is ... and not long.is_listed("next_state"):
        spec = replace(spec, next_state=None)
    if spec.ended is None and long.is_listed("ended"):
        spec = replace(spec, ended="ended")
    return long, long.with_measurements(assign(long, spec), eligibility)


def _sequenced(table: Table, roles: Roles, spec: LogSpec) -> tuple[Sequencing, Order]:
    wide = table if isinstance(table, Lengthened) else None
    episode, step = (None if name is None else table.column(name) for name in (roles.episode, roles.step))
    rows = Sequencing(table, episode, step, spec.date_format, spec.visits, wide.case if wide else None)
    if episode is not None:
        episode.require(episode.distinct()[1] >= 0, "an episode's label", "Fill it in, or remove the row.")
        refuse_long(episode, *rows.identified)
        if wide is not None and (twice := np.bincount(rows.case)[rows.case] > wide.horizon).any():
            episode.require(~twice, "an id that no other row has", "A wide table has one row for each case.")
    if step is None and wide is None and spec.step is not None:
        rows.refuse_misordered("step", roles.used, roles.measurements)
    if step is None or rows.times is None or wide:
        return rows, rows.order()
    refuse_repeats(order := rows.order(rows.times.values), step, rows.times.values)
    return rows, order


def _from_first_action(
    rows: Sequencing, order: Order, roles: Roles, spec: LogSpec
) -> tuple[Table, Order, Roles]:
    """Without the rows that only measure a case before its first action. Their values join the context."""
    table, wanted = rows.table, names_in(spec.context)
    if not roles.measurements or isinstance(table, Lengthened):
        return table, order, roles

    def given(name: str) -> np.ndarray:
        return ~table.column(name).gaps()[order.rows]

    acted = given(roles.action) | given(roles.reward)
    leading = leading_rows(order, acted) & (order.count(acted) > 0)[order.case]
    if rows.times and rows.times.kind != "dates" and not (spec.timed or spec.ongoing):
        when = rows.times.values[order.rows]  # at a step where others act, the action was forgotten
        leading &= when < when[acted].min(initial=np.inf)
    seen = [name for name in roles.measurements if leading.any() and given(name)[leading].any()]
    if not (measured := [n for n in roles.measurements if n in seen or n + SUFFIX in wanted]):
        return table, order, roles
    made = tuple(name + SUFFIX for name in measured if name + SUFFIX not in roles.context)
    categorical = (name + SUFFIX for name in measured if name in roles.categorical)
    return (
        WithEarlier(table, order, leading, measured, roles.context),
        order.keep(~leading),
        replace(
            roles,
            context=roles.context + made,
            encoding_order=roles.encoding_order + made,
            categorical=(*roles.categorical, *categorical),
        ),
    )


def _courses(table: Table, roles: Roles, spec: LogSpec) -> tuple[Table, Outcomes, Timing]:
    """Put the rows in order, and read what the steps mean and how each episode went."""
    rows, order = _sequenced(table, roles, spec)
    roles = with_quoted_costs(table, roles, order, spec.action_costs)
    final = {name for name in roles.used if table.is_once(name)} if isinstance(table, Lengthened) else None
    table, order, roles = _from_first_action(rows, order, roles, spec)
    if not (acts := acting_rows(table, roles, order)).any():
        table.column(roles.reward).fail(
            -1, "no action or reward is in yet, so there is nothing to learn from."
        )
    ids, begun = order.ids, order.count(acts) > 0
    order, acts = order.keep(begun[order.case]), acts[begun[order.case]]
    courses = read_outcomes(table, roles, order, acts, spec, final)
    if not begun.all():
        note = f"left out for having no action and no reward: episode {listed(ids[~begun].tolist(), 3)}"
        courses = replace(courses, notes=(note, *courses.notes))
    if roles.step is None or rows.steps is None or rows.times is None:
        return table, courses, Timing(visits=spec.visits)
    acting = courses.order.keep(courses.acts)
    return (
        table,
        courses,
        read_timing(roles.step, rows.steps, rows.times, acting, spec, table is not rows.table),
    )


def _refuse_stuck(schema: Schema, episodes: Episodes, rows: Table) -> None:
    if schema.eligibility or schema.row_eligibility or schema.past_rules:
        possible = schema.situations(episodes)[0].permitted.any(1)
        if not possible.all():
            row = int(possible.argmin())
            raise InputError(f"{rows.place(None, row)}: {schema.no_action(episodes.state[row])}")


def _sampled(log: Log, table: Table, courses: Outcomes) -> Log:
    """The log with its clusters and weights. An episode of weight 0 stands for nobody, and is left out."""
    order, roles, episodes = courses.order, courses.roles, log.episodes
    if roles.cluster is not None:
        clusters = covariates.read_clusters(table.column(roles.cluster).take(order.rows), order)
        episodes = replace(episodes, cluster=clusters)
    if roles.weight is None:
        return replace(log, episodes=episodes)
    weights = covariates.read_weights(table.column(roles.weight, numeric=True).take(order.rows), order)
    episodes = replace(episodes, weight=weights / weights[weights > 0].mean())
    note = f"left out for a weight of 0: {np.sum(weights == 0):,} episodes"
    return replace(log, episodes=episodes, notes=log.notes + (note,) * (not weights.all())).take(weights > 0)
