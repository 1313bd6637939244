"""A log's actions, rewards and endings, and the space that they span."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.action_features import ActionFeatures, Nearest
from tailorplan.data.column import Column
from tailorplan.data.episodes import ENDED
from tailorplan.data.labels import Label
from tailorplan.data.space import MAX_ACTIONS, Space
from tailorplan.data.spec import LogSpec
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.action_spaces import amount_space, amounts_in, catalogue_space, item_positions
from tailorplan.ingest.endings import Stops, settle, terminal_states
from tailorplan.ingest.outcomes import Outcomes
from tailorplan.ingest.states import States
from tailorplan.ingest.steps.schedules import Timing
from tailorplan.ingest.views import cells_at


@dataclass(frozen=True, eq=False)
class Steps:
    """The m rows that have an action, in n episodes."""

    space: Space
    kept: np.ndarray  # which of the sorted rows these are
    lengths: np.ndarray  # (n,)
    censored: np.ndarray  # (n,)
    action: np.ndarray  # (m,)
    amount: np.ndarray | None  # (m,)
    next_state: np.ndarray  # (m,)
    propensity: np.ndarray  # (m,)


def read_steps(table: Table, courses: Outcomes, states: States, timing: Timing, space: Space | None) -> Steps:
    """A closing row has no action, and only says where the row before it led."""
    order, roles, spec = courses.order, courses.roles, courses.spec
    acting, acted = np.flatnonzero(courses.acts), order.count(courses.acts)
    actions = cells_at(table.column(roles.action), order.rows[acting])
    rewards = Column.of(
        courses.reward, lambda row: table.place(roles.reward, row if row < 0 else order.rows[row])
    )
    short_episodes = spec.short_episodes or ("censored" if spec.ongoing else None)
    said, last = _censoring(courses, timing, states), order.last_of(courses.acts)
    may_wait = (said == 1) | (np.isnan(said) & spec.ongoing) | (spec.short_episodes == "censored")
    rewards.take(last).require(~courses.unpaid | may_wait, *_needed(spec.outcome_at_end))
    rewards.take(earlier := np.setdiff1d(acting, last, assume_unique=True)).require(
        ~np.isnan(courses.reward[earlier]), *_needed(False)
    )
    if np.isnan(courses.reward[acting]).all():
        rewards.fail(-1, "no reward is in yet, so there is nothing to learn from.")

    horizon = int(acted.max()) if space is None or spec.ongoing else space.horizon
    stops = Stops(states.reached[last], (acted < horizon) | spec.ongoing, np.where(courses.unpaid, 1, said))
    starts = np.unique(states.here[order.first])
    start = states.labels[starts[0]] if len(starts) == 1 else None
    labels, features = _labels_and_features(actions, roles.action, spec)
    if space is None:
        seen = np.bincount(states.here[acting], minlength=len(states.labels)) > 0
        terminal = terminal_states(stops, seen, len(order.rows) - len(last), short_episodes)
        space = Space(
            states.labels,
            labels,
            horizon,
            [states.labels[state] for state in np.flatnonzero(terminal)],
            start=start,
            first_step=timing.first_step or 0,
            ordered=states.is_scale,
            visits=timing.visits,
            features=features,
        )
    else:
        space = _fitted(
            replace(space, horizon=horizon, actions=labels, features=features), start, timing, table, courses
        )
        advice = "Remove the rows that follow an episode's end, or take the state out of `terminal`."
        states.column.take(acting).require(
            ~space.is_terminal[states.here[acting]], "a state to act in", advice
        )
    _check_rewards(rewards, space, last[courses.unpaid], states)

    next_state = states.reached.copy()
    episode = Column.of(order.ids, lambda case: table.place(roles.episode, order.rows[last[case]]))
    next_state[last], censored = settle(stops, space.is_terminal, short_episodes, episode)
    amount = amounts_in(actions) if space.has_amounts else None
    if amount is not None:
        positions = Nearest(labels).positions(amount)
    else:
        positions = (
            item_positions(actions, space) if features else actions.positions(space.action_finder, "action")
        )
    return Steps(
        space,
        acting,
        acted,
        censored | np.isnan(courses.reward[last]),
        positions,
        amount,
        next_state[acting],
        _propensities(table, None if space.has_amounts else roles.propensity, order.rows[acting]),
    )


def _check_rewards(rewards: Column, space: Space, unpaid: np.ndarray, states: States) -> None:
    """Refuse a reward outside the declared range, and a row among the `unpaid` that ended its episode."""
    if space.reward_range is not None:
        (low, high), values = space.reward_range, rewards.values
        advice = "Correct it, or widen the space's `reward_range`."
        rewards.require(~((values < low) | (values > high)), f"a value from {low:g} to {high:g}", advice)
    # Leaving out a step known to be an episode's last would hide how episodes end.
    arrived = states.reached[unpaid]
    if (over := (arrived >= 0) & space.is_terminal[np.maximum(arrived, 0)]).any():
        message = "the episode has reached a terminal state, so its last reward is needed. Fill it in."
        rewards.fail(unpaid[over.argmax()], message)


def _needed(at_end: bool | None) -> tuple[str, str]:
    """What a missing reward should have been, and what to do about it."""
    advice = (
        "If no outcome means that nothing happened, pass missing_reward=0 (--missing-reward 0), with "
        "`wait` for the time that an outcome may take. If it is unknown or still to come, pass "
        "short_episodes='censored' (--short-episodes censored), or mark the episode as `censored`."
    )
    if at_end:
        return "a final outcome", advice
    return "a reward", (
        f"{advice} If the column holds one outcome for the whole episode, pass outcome_at_end=True "
        f"(--outcome-at-end)."
    )


def _censoring(courses: Outcomes, timing: Timing, states: States) -> np.ndarray:
    """(n,) 1, 0 or NaN. In an ongoing log, the cases that are there when the export stops go on."""
    said, order = courses.censored, courses.order
    if not courses.spec.ongoing:
        return said
    when = order.step if timing.when is None else timing.when[order.rows]
    when = order.latest(np.where(courses.acts, when, np.nan))
    marks_tell = bool((said == 1).any() or courses.roles.ended)  # a column of zeros alone says nothing
    arrival = states.reached[order.last_of(courses.acts)]
    present = (when == when.max()) & (arrival != ENDED)
    return np.where(present & (np.isnan(said) | (not marks_tell)), 1, said)


def _labels_and_features(
    column: Column, name: str, spec: LogSpec
) -> tuple[tuple[Label, ...], ActionFeatures | None]:
    """A catalogue's, or else a declared space's, or else those of the logged actions."""
    if spec.catalogue is not None:
        items, features = catalogue_space(spec.catalogue, name, column.decimal)
        return items, replace(features, offered=spec.offered)
    if spec.space is not None and (spec.space.has_amounts or not spec.continuous):
        return spec.space.actions, spec.space.features
    if spec.continuous:
        return amount_space(column, spec)
    advice = (
        "For a dose or a price, pass continuous=True (--continuous). For items, give their `catalogue`. "
        "Group similar actions of any other kind."
    )
    labels, codes = column.labels("actions", MAX_ACTIONS, advice)
    column.require(codes >= 0, "an action", "Doing nothing needs a label too, such as 'none'.")
    return labels, None


def _fitted(space: Space, start: Label | None, timing: Timing, table: Table, courses: Outcomes) -> Space:
    """The user's space, with what it leaves open read off the log."""
    order, step = courses.order, courses.roles.step
    if (beyond := courses.acts & (order.step >= space.horizon)).any():
        at = beyond.argmax()
        raise InputError(
            f"{table.place(step, order.rows[at])}: episode {order.ids[order.case[at]]} goes on past "
            f"the horizon of {space.horizon} steps in `space`. Raise the horizon, or leave out later rows."
        )
    if space.first_step and not courses.spec.ongoing and timing.first_step not in (None, space.first_step):
        raise InputError(
            f"{table.place(step, -1)}: steps start at {timing.first_step}, but in `space` at "
            f"{space.first_step}. Number them alike, and include every episode's first step."
        )
    return replace(
        space,
        start=start if space.start is None else space.start,
        first_step=space.first_step if timing.first_step is None else timing.first_step,
        visits=space.visits or timing.visits,
    )


def _propensities(table: Table, name: str | None, rows: np.ndarray) -> np.ndarray:
    if name is None:
        return np.full(len(rows), np.nan)
    column = table.column(name, numeric=True).take(rows)
    probabilities = column.numbers(truths=False)
    advice = "If these are percentages, divide by 100. Leave the cell empty where it is not known."
    column.require(~((probabilities <= 0) | (probabilities > 1)), "a probability in (0, 1]", advice)
    return probabilities
