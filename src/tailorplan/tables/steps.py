"""A log's actions, rewards and endings, and the space that they span."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import Label
from tailorplan.data.space import MAX_ACTIONS, Space
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.tables.endings import Stops, settle, terminal_states
from tailorplan.tables.ordering import Order
from tailorplan.tables.roles import Roles
from tailorplan.tables.states import States


@dataclass(frozen=True, eq=False)
class Steps:
    """The m rows that have an outcome, in n episodes."""

    space: Space
    kept: np.ndarray  # which of the sorted rows these are
    cases: np.ndarray  # (n,) which of the log's episodes these are
    lengths: np.ndarray  # (n,)
    censored: np.ndarray  # (n,)
    action: np.ndarray  # (m,)
    reward: np.ndarray  # (m,) in the user's units
    following: np.ndarray  # (m,)
    propensity: np.ndarray  # (m,)


def read_steps(
    table: Table, roles: Roles, order: Order, states: States, space: Space | None, short_episodes: str | None
) -> Steps:
    """Two kinds of last row have no outcome, and only say where the row before them led.

    A closing row has neither an action nor a reward. A pending row is censored, and awaits its reward.
    """
    actions = table.column(roles.action).take(order.rows)
    rewards = table.column(roles.reward, numeric=True).take(order.rows)
    reward, last = rewards.numbers(), order.last
    said = _censoring(table, roles.censored, order)
    closing = np.isnan(reward[last]) & actions.gaps()[last] & (order.lengths > 1)
    pending = np.isnan(reward[last]) & ~closing & ((said == 1) | (short_episodes == "censored"))
    acting = np.delete(np.arange(len(reward)), last[closing])
    kept = np.delete(np.arange(len(reward)), last[closing | pending])
    rewards.take(kept).require(
        ~np.isnan(reward[kept]),
        "a reward",
        "It may be missing only on a censored episode's last row (see `censored` and `short_episodes`). "
        "Write 0 for a step that paid nothing.",
    )
    lengths = order.lengths - (closing | pending)
    if not len(cases := np.flatnonzero(lengths)):
        rewards.fail(-1, "no reward is in yet, so there is nothing to learn from.")

    horizon = int((order.lengths - closing).max()) if space is None else space.horizon
    ends = (order.first + lengths - 1)[cases]
    stops = Stops(states.reached[ends], lengths[cases] < horizon, np.where(pending, 1, said)[cases])
    starts = np.unique(states.here[order.first])
    start = states.labels[starts[0]] if len(starts) == 1 else None
    if space is None:
        acted = np.bincount(states.here[acting], minlength=len(states.labels)) > 0
        terminal = terminal_states(stops, acted, len(reward) - len(last), short_episodes)
        space = Space(
            states.labels,
            _action_labels(actions.take(acting)),
            horizon,
            [states.labels[state] for state in np.flatnonzero(terminal)],
            start=start,
            first_step=order.first_step or 0,
            ordered=_is_scale(states),
        )
    else:
        space = _fitted(space, start, order, table, roles, acting)
        advice = "Remove the rows that follow an episode's end, or take the state out of `terminal`."
        states.column.take(acting).require(
            ~space.is_terminal[states.here[acting]], "a state to act in", advice
        )
    if space.reward_range is not None:
        low, high = space.reward_range
        advice = "Correct it, or widen the space's `reward_range`."
        rewards.require(~((reward < low) | (reward > high)), f"a value from {low:g} to {high:g}", advice)
    # Leaving out a step known to be an episode's last would hide how episodes end.
    arrived = states.reached[last[pending]]
    advice = "The episode has reached a terminal state, so its last reward is needed."
    rewards.take(last[pending]).require(
        (arrived < 0) | ~space.is_terminal[np.maximum(arrived, 0)], "a reward", advice
    )

    following = states.reached.copy()
    episode = Column.of(order.ids[cases], lambda case: table.place(roles.episode, order.rows[ends[case]]))
    following[ends], censored = settle(stops, space.is_terminal, short_episodes, episode)
    return Steps(
        space,
        kept,
        cases,
        lengths[cases],
        censored,
        actions.take(kept).positions(space.action_finder, "action"),
        reward[kept],
        following[kept],
        _propensities(table, roles.propensity, order.rows[kept]),
    )


def _censoring(table: Table, name: str | None, order: Order) -> np.ndarray:
    """(n,) 1, 0, or NaN where the log does not say. The mark may be on the last row, or on all."""
    if name is None:
        return np.full(len(order.ids), np.nan)
    column = table.column(name, numeric=True).take(order.rows)
    marks = column.truths()
    if (early := (marks == 1) & (marks[order.last] != 1)[order.case]).any():
        column.fail(
            early.argmax(),
            f"episode {order.ids[order.case[early.argmax()]]} is marked as censored here, but has later "
            "rows. Mark only its last row, or clear this mark.",
        )
    return marks[order.last]


def _action_labels(column: Column) -> tuple[Label, ...]:
    advice = "Group similar actions, or cut a dose or a price into a few levels."
    labels, codes = column.labels("actions", MAX_ACTIONS, advice)
    column.require(codes >= 0, "an action", "Doing nothing needs a label too, such as 'none'.")
    return labels


def _is_scale(states: States) -> bool:
    """Whether the states are the bins of one measurement, in order."""
    rule = states.rule
    if rule is None or len(rule.edges) > 1 or len(states.labels) > len(states.column.values):
        return False
    return not np.isnan(states.measured[rule.columns[0]][:, 0]).any()


def _fitted(
    space: Space, start: Label | None, order: Order, table: Table, roles: Roles, acting: np.ndarray
) -> Space:
    """The user's space, with what it leaves open read off the log."""
    if (beyond := order.step[acting] >= space.horizon).any():
        at = acting[beyond.argmax()]
        raise InputError(
            f"{table.place(roles.step, order.rows[at])}: episode {order.ids[order.case[at]]} goes on past "
            f"the horizon of {space.horizon} steps in `space`. Raise the horizon, or leave out later rows."
        )
    if space.first_step and order.first_step not in (None, space.first_step):
        raise InputError(
            f"{table.place(roles.step, -1)}: steps start at {order.first_step}, but in `space` at "
            f"{space.first_step}. Number them alike, and include every episode's first step."
        )
    first_step = space.first_step if order.first_step is None else order.first_step
    return replace(space, start=start if space.start is None else space.start, first_step=first_step)


def _propensities(table: Table, name: str | None, rows: np.ndarray) -> np.ndarray:
    if name is None:
        return np.full(len(rows), np.nan)
    column = table.column(name, numeric=True).take(rows)
    chances = column.numbers(truths=False)
    advice = "If these are percentages, divide by 100. Leave the cell empty where it is not known."
    column.require(~((chances <= 0) | (chances > 1)), "a probability in (0, 1]", advice)
    return chances
