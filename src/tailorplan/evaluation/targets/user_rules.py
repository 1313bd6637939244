"""A user's rule as a target: a function of the columns, a dict by state, or a list by step."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.column import Column, as_column
from tailorplan.data.labels import Label, listed, suggestion
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError
from tailorplan.evaluation.targets.embedded import only_actions
from tailorplan.evaluation.targets.target import ByState, Target

PREVIOUS = "previous_"
Choose = Callable[[Observations, np.ndarray], np.ndarray]
"""From rows and their episodes to actions, or -1 where the rule names none."""


class Known(dict[str, np.ndarray]):
    """What was known at some rows, by column. 'previous_' before a name gives the case's row before."""

    def __init__(
        self, columns: Mapping[str, np.ndarray], earlier: Mapping[str, Callable[[], np.ndarray]], episode: str
    ) -> None:
        """episode: the column that tells the cases apart."""
        super().__init__(columns)
        self.earlier, self.episode, self.looked_back = earlier, episode, False

    def __missing__(self, name: str) -> np.ndarray:
        column, self.looked_back = self.earlier[name](), True
        return column

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.earlier

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (dict's own skips `__missing__`)


def regime_of(given: Any, schema: Schema) -> tuple[Label, ...] | None:
    """(H,) the actions of a list by step; None for another kind of rule."""
    if callable(given) or isinstance(given, Mapping):
        return None
    if isinstance(given, str | bytes | set) or not isinstance(given, Iterable):
        raise InputError(
            "Expected a Policy, a function of the columns, {state: action}, or a list of one action for each "
            f"step; found {given!r}. Open a saved policy with `load`."
        )
    index = list(given.keys()) if hasattr(given, "keys") else []  # as a pandas Series has
    if index != list(range(len(index))) and set(index) <= set(schema.space.states):
        raise InputError(
            f"The rule's labels, {listed(index)}, may be states or steps. Give its `to_dict()` for an action "
            "by state, or its `tolist()` for one by step."
        )
    actions, horizon = schema.space.stated_actions(list(given), "The regime"), schema.space.horizon
    if schema.ongoing and len(set(actions)) != 1:
        raise InputError("An ongoing log has no fixed steps. List one action, or give {state: action}.")
    if not schema.ongoing and len(actions) != horizon:
        raise InputError(
            f"The regime lists {len(actions)} actions, but the log has {horizon} steps. Give one a step."
        )
    return actions


def rule_target(given: Any, asking: "Asking") -> Target:
    """The rule's actions on the log's rows. Where one is not on offer, see `only_actions`."""
    rows, schema, episodes = asking.rows, asking.rows.schema, asking.rows.episodes
    choose: Choose
    if schema.space.has_amounts:
        return _amount_target(given, asking)
    if callable(given):
        choose = partial(_by_function, given, schema, episodes.ids)
        action, markov = asking.answers(lambda known, some: actions_in(given(known), len(some), schema))
    else:
        choose = partial(_by_table, _table(given, schema))
        action, markov = choose(rows.bare, episodes.case), True
    only = np.full(len(action), -1) if schema.space.features else only_actions(rows, action)
    substituted, action = (only >= 0) & (only != action), np.where(only >= 0, only, action)
    _refuse_gaps(action < 0, asking)
    forced = np.full(schema.space.shape[:2], -1)
    forced[rows.stage[substituted], episodes.state[substituted]] = action[substituted]
    by_cell = forced[rows.stage, episodes.state]
    markov = markov and (np.where(by_cell >= 0, by_cell, action) == action).all()
    states = np.arange(len(schema.space.states))
    by_state = _RuleByState(schema, episodes, states, choose, forced) if markov else None
    met = substituted & rows.reachable(action == episodes.action)
    return Target(
        action, bool(markov), by_state, substituted=int(met.sum()), stand_ins=np.unique(action[met])
    )


def _amount_target(given: Any, asking: "Asking") -> Target:
    """Its amounts are judged as stated, whatever bounds and step a policy would keep to."""
    schema, episodes = asking.rows.schema, asking.rows.episodes
    if callable(given):
        amounts = asking.answers(lambda known, some: amounts_in(given(known), len(some)))[0]
    elif (regime := regime_of(given, schema)) is not None:
        amounts = np.take(np.array(regime, float), episodes.step, mode="clip")
    else:
        by_state = np.full(len(schema.space.states), np.nan)
        states = schema.space.state_index(list(given), "The rule's states")
        by_state[states] = schema.space.stated_actions(list(given.values()), "The rule's actions")
        amounts = by_state[episodes.state]
    _refuse_gaps(np.isnan(amounts), asking)
    return Target(schema.space.action_finder(amounts), False, amounts=amounts)


def _refuse_gaps(gaps: np.ndarray, asking: "Asking") -> None:
    if gaps.any():
        space, episodes = asking.rows.schema.space, asking.rows.episodes
        row = int(np.where(gaps, asking.place[episodes.case], len(asking.place)).argmin())
        raise InputError(
            f"The rule names no action for episode {episodes.ids[episodes.case[row]]} in state "
            f"{space.states[episodes.state[row]]!r}. Give one for every case, such as with a default."
        )


@dataclass(frozen=True, eq=False)
class _RuleByState(ByState):
    choose: Choose
    forced: np.ndarray  # (H, S) the one possible action, or -1

    def actions(self, obs: Observations, case: np.ndarray) -> np.ndarray:
        forced = np.where(
            obs.permitted.sum(1) == 1, obs.permitted.argmax(1), self.forced[obs.step, obs.state]
        )
        return np.where(forced >= 0, forced, self.choose(obs, case))


def _table(given: Any, schema: Schema) -> np.ndarray:
    """(H or 1, S) for a list by step or a dict by state."""
    space = schema.space
    if (regime := regime_of(given, schema)) is not None:
        return np.repeat(space.action_index(list(regime))[:, None], len(space.states), 1)
    table = np.full((1, len(space.states)), -1)
    states = space.state_index(list(given), "The rule's states")
    table[0, states] = space.action_index(list(given.values()), "The rule's actions")
    return table


def _by_table(table: np.ndarray, obs: Observations, case: np.ndarray) -> np.ndarray:
    return table[np.minimum(obs.step, len(table) - 1), obs.state]


def _by_function(
    function: Any, schema: Schema, ids: np.ndarray, obs: Observations, case: np.ndarray
) -> np.ndarray:
    columns, action = _columns(schema, obs, ids[case]), np.empty(len(obs), np.int64)
    for some in _together(obs.step):
        known = Known({name: cells[some] for name, cells in columns.items()}, {}, schema.names.episode)
        with _explaining(known):
            action[some] = actions_in(function(known), len(some), schema)
    return action


@dataclass(frozen=True, eq=False)
class Asking:
    """Shows a log's m rows to a user's function.

    It gets the rows of one moment at a time, so it cannot look ahead. Where nearly every row has a time of
    its own, it gets the cases' first rows, then their second ones, and so on.
    """

    rows: Transitions
    steps: np.ndarray  # (m,) the log's step column
    place: np.ndarray  # (n,) each episode's position in the user's log, in whose order a function sees them

    def answers(self, ask: Callable[[Known, np.ndarray], np.ndarray]) -> tuple[np.ndarray, bool]:
        """(m, ...) what `ask` gives for what was known at some rows; and whether it read no earlier row."""
        rows, episodes = self.rows, self.rows.episodes
        schema, names = rows.schema, rows.schema.names
        columns = _columns(schema, rows.bare, episodes.ids[episodes.case]) | {names.step: self.steps}
        past = {name: columns[name] for name in (names.state, *schema.measured.columns) if name in columns}
        past[names.action] = (
            schema.space.action_labels[episodes.action] if episodes.amount is None else episodes.amount
        )
        past[names.reward] = schema.sign * episodes.reward

        def shifted(cells: np.ndarray, some: np.ndarray) -> np.ndarray:
            gap: Any = None if cells.dtype == object else np.nan
            return np.where(episodes.step[some] > 0, cells[some - 1], gap)

        periodic = 2 * len(np.unique(rows.moment)) <= len(rows)
        groups = _together(rows.moment if periodic else episodes.step)
        groups = [each[np.argsort(self.place[episodes.case[each]], kind="stable")] for each in groups]
        found, markov = [], True
        for some in groups:
            earlier = {PREVIOUS + name: partial(shifted, cells, some) for name, cells in past.items()}
            known = Known({name: cells[some] for name, cells in columns.items()}, earlier, names.episode)
            with _explaining(known):
                found.append(ask(known, some))
            markov &= not known.looked_back
        return np.concatenate(found)[np.concatenate(groups).argsort()], markov


def _columns(schema: Schema, obs: Observations, ids: np.ndarray) -> dict[str, np.ndarray]:
    return {
        schema.names.episode: ids,
        schema.names.state: schema.space.state_labels[obs.state],
    } | schema.columns_of(obs)


def _together(moment: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct value, in rising order."""
    order = np.argsort(moment, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(moment[order])) + 1) if len(order) else []


@contextmanager
def _explaining(known: Known) -> Iterator[None]:
    """Say what a rule can read, if it asks for anything else."""
    try:
        yield
    except KeyError as error:
        if error.args and isinstance(error.args[0], str) and error.args[0] in known.earlier:
            raise InputError(
                f"The rule asked a copy of its rows for {error}, which only the rows themselves give. "
                f"Read it as rows[{error}] before you make a frame of them."
            ) from error
        raise InputError(
            f"The rule asked for {error}, which was not known when the action was chosen."
            f"{suggestion(error.args[0] if error.args else '', known)} It can read {listed(known, 30)}, and "
            f"{listed(known.earlier, 4)}. Other columns must be named in `context` or `measurements`."
        ) from error


def _answer_column(answer: Any, count: int) -> Column:
    """A rule's answer for `count` rows."""
    if len(column := as_column(answer, "The rule's answer")) not in (1, count):
        raise InputError(f"The rule gave {len(column):,} actions for {count:,} rows. Give one for each row.")
    return column


def amounts_in(answer: Any, count: int) -> np.ndarray:
    """(count,) with NaN where the rule names no amount."""
    return np.broadcast_to(_answer_column(answer, count).numbers(truths=False), count)


def actions_in(answer: Any, count: int, schema: Schema) -> np.ndarray:
    """(count,) positions, with -1 where the rule names no action."""
    column = _answer_column(answer, count)
    action, finder = column.find(schema.space.action_finder), schema.space.action_finder
    if len(unknown := np.flatnonzero((action < 0) & ~column.gaps())):
        raise InputError(f"The rule's answer: {finder.unknown(column[unknown[0]], 'action')}")
    return np.broadcast_to(action, count)
