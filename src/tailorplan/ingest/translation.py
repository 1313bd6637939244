"""A log's episodes in another schema: a policy's, which has labels, bins and an encoding of its own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tailorplan.data.action_features import Nearest
from tailorplan.data.column import Column
from tailorplan.data.encoding import Encoder, Feature
from tailorplan.data.episodes import ENDED, UNKNOWN, Episodes
from tailorplan.data.labels import listed, meaning
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.schema import Schema
from tailorplan.data.table import MappingTable, Table
from tailorplan.errors import InputError
from tailorplan.ingest.covariates import elapsed


def translate(episodes: Episodes, own: Schema, schema: Schema) -> Episodes:
    """`episodes`, which `own` describes, as `schema` would have read them."""
    space = schema.space
    _refuse_other_problem(episodes, own, schema)

    def place(row: int) -> str:
        if row < 0:
            return "The log"
        step = own.space.step_labels(episodes.step[row : row + 1])[0]
        return f"The log's episode {episodes.ids[episodes.case[row]]}, step {step}"

    by_case = case_columns(own, episodes)
    fixed = MappingTable(by_case or {"episode": episodes.ids})
    repeated = {  # what was fixed in this log may have changed in the other
        name: fixed.column(name).take(episodes.case) for name in schema.measured.columns if fixed.find(name)
    }
    rows = MappingTable(repeated | own.measured.decode(episodes.measurements), "The log's measurements")
    finals = MappingTable(own.measured.decode(episodes.final))
    state, reached = _states(episodes, own, schema, rows, finals, place)

    # An episode that stopped at the log's own horizon has an unknown future under a longer one.
    short, arrival = (episodes.lengths < space.horizon) | schema.ongoing, reached[episodes.last]
    over = (arrival >= 0) & space.is_terminal[arrival]
    ended = np.append(own.space.is_terminal, [False, True])[episodes.next_state[episodes.last]]
    censored = short & ~over & ~ended & (episodes.censored | (episodes.lengths == own.space.horizon))
    censored |= episodes.unpaid
    next_state = np.where(reached < 0, UNKNOWN, reached)
    next_state[episodes.last[short & ~over & ~censored]] = ENDED
    cases = schema.cases(
        _cases_for(schema, own, by_case | _fixed_eligibility(episodes, schema, rows), episodes)
    )
    measurements, novel = _measurements(episodes, schema, rows)
    if cases.novel.any() or novel:
        _refuse_lost_zeros(own, (*schema.encoder.features, *schema.measured.features))
    given = {name: finals.column(name) for name in schema.measured.columns if finals.find(name)}
    actions = Column(np.array(own.space.actions, object), episodes.action, place)
    return replace(
        episodes,
        contexts=cases.contexts,
        eligible=cases.eligible,
        censored=censored,
        state=state,
        action=actions.positions(space.action_finder, "action")
        if episodes.amount is None
        else Nearest(space.actions).positions(episodes.amount),
        offered=None
        if episodes.offered is None
        else np.pad(episodes.offered, ((0, 0), (0, 1)))[:, own.space.action_finder(space.actions)],
        next_state=next_state,
        measurements=measurements,
        final=schema.measured.encode(given, episodes.lengths).features,
    )


def case_columns(schema: Schema, episodes: Episodes) -> dict[str, np.ndarray]:
    """The columns that are fixed in an episode, as the user had them."""
    eligible = {name: episodes.eligible[:, a].astype(np.int64) for a, name in schema.eligibility}
    return eligible | schema.encoder.decode(episodes.contexts)


def _refuse_other_problem(episodes: Episodes, own: Schema, schema: Schema) -> None:
    if schema.space.has_amounts != own.space.has_amounts:
        raise InputError(
            "Only one of the policy and the log has amounts. Read both with `continuous`, or neither."
        )
    if schema.cost != own.cost:
        raise InputError(
            f"The policy {'minimises a cost' if schema.cost else 'maximises a reward'}, but the log was "
            f"read {'with' if own.cost else 'without'} `cost`. Read it like the policy's log."
        )
    if not schema.ongoing and episodes.lengths.max(initial=0) > schema.space.horizon:
        raise InputError(
            f"The log has episodes of {episodes.lengths.max()} steps, but the policy's horizon is "
            f"{schema.space.horizon}. Leave out the later steps, or learn with a longer horizon."
        )


def _states(
    episodes: Episodes, own: Schema, schema: Schema, rows: Table, finals: Table, place: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """(m,) each row's state, and (m,) the one that it led to, or -1. Other bins cut the measurements anew."""
    space, rule = schema.space, schema.state_rule
    if rule is None or rule == own.state_rule or not (own.state_rule or all(map(rows.find, rule.columns))):
        states = Column(np.array(own.space.states, object), episodes.state, place)
        reached = np.append(space.state_finder(own.space.states), [-1, -1])[episodes.next_state]
    else:
        states = replace(rule.apply(rule.read(rows)), place=place)
        reached, last = np.full(len(states), -1), rule.read(finals)
        measured = ~np.all([column.gaps() for column in last], axis=0)
        reached[episodes.last] = np.where(measured, rule.apply(last).find(space.state_finder), -1)
    if rule is not None and (own.state_rule or rows.find(rule.columns[0])):
        state = rule.locate(states, space)[0]
    else:
        state = states.positions(space.state_finder, "state")
    states.require(~space.is_terminal[state], "a state that is not terminal for the policy")
    later = np.flatnonzero(episodes.step)
    reached[later - 1] = state[later]
    return state, reached


def _measurements(episodes: Episodes, schema: Schema, rows: Table) -> tuple[np.ndarray, bool]:
    """(m, k) the other schema's measurements, and whether any has a category that it does not know."""
    columns = schema.measurements_in(rows)
    if ELAPSED not in columns and episodes.when is not None:
        columns[ELAPSED] = elapsed(episodes.when, np.arange(len(episodes.step)) - 1, episodes.step)
    encoded = schema.measured.encode(columns, episodes.step)
    return encoded.features, bool(encoded.novel.any())


def _fixed_eligibility(episodes: Episodes, schema: Schema, rows: Table) -> dict[str, np.ndarray]:
    """The columns of eligibility that are measurements in this log, and were fixed in the other."""
    columns = {}
    for name in (name for _, name in schema.eligibility if rows.find(name)):
        truths = rows.column(name).truths()
        columns[name] = truths[episodes.first]
        if (truths != columns[name][episodes.case]).any():
            raise InputError(
                f"The log's column {name!r} changes within an episode, but it never did in the policy's own "
                "log. Cross-validate this log, or learn from one in which it changes."
            )
    return columns


def _cases_for(schema: Schema, own: Schema, columns: dict[str, np.ndarray], episodes: Episodes) -> Table:
    given, wanted = own.encoder.columns, schema.encoder.columns
    unnamed = Encoder.numeric(len(given)).columns
    if unnamed in (given, wanted) and len(given) == len(wanted) and set(given) != set(wanted):
        # A simulator's context has no names, so it is matched by position.
        columns = columns | {new: columns[old] for old, new in zip(given, wanted, strict=True)}
    return MappingTable(columns or {"episode": episodes.ids}, "The log's context")


def _refuse_lost_zeros(own: Schema, features: tuple[Feature, ...]) -> None:
    """Read as a number, the category '007' became 7, and would pass for one that was never seen."""
    read = (*own.encoder.features, *own.measured.features)
    numeric = {feature.name for feature in read if feature.levels is None and not feature.binary}
    for feature in features:
        if feature.name in numeric and any(v and isinstance(meaning(v), str) for v in feature.levels or ()):
            raise InputError(
                f"The log's column {feature.name!r} was read as numbers, but for the policy it holds "
                f"categories such as {listed(feature.levels or (), 3)}. List it in `categorical` "
                "(--categorical)."
            )
