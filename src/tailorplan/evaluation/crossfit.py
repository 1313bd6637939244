"""Fit a model without each fold, and read off what it says about that fold's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.simd import padded
from tailorplan._runtime.workers import in_workers
from tailorplan.data.episodes import ENDED, Episodes
from tailorplan.evaluation.blind import best_blind
from tailorplan.evaluation.chances import Logit
from tailorplan.evaluation.practice import Practice, habit_table
from tailorplan.planning.context_free import first_open
from tailorplan.planning.induction import occupancy, plan
from tailorplan.planning.mdps import MDPs
from tailorplan.values.tabular.model import Model, cautious_plan, over_blocks

Fit = Callable[[Episodes], Model]
Target = Model | np.ndarray | None
"""What is judged: a policy's model, a regime's actions (H,), or None for each fold's own model."""


@dataclass(frozen=True, eq=False)
class Reading:
    """What a model says about one policy, at each of m rows."""

    action: np.ndarray  # the policy's action
    value: np.ndarray  # V(state)
    expected: np.ndarray  # Q(state, logged action)
    ahead: np.ndarray  # V(next state), or its mean given that the episode goes on where logs hide it
    ratio: np.ndarray  # the state's probability under the policy, over that under logged practice


@dataclass(frozen=True, eq=False)
class Forecast:
    """The one-step predictions for each of m rows, by the policy's own model if it has one."""

    reward: np.ndarray
    confidence: np.ndarray  # the probability of the likeliest next state
    hit: np.ndarray  # 1 if that state followed, 0 if not, NaN if the log does not say


@dataclass(frozen=True, eq=False)
class Readings:
    policy: Reading
    blind: Reading
    logged: Reading
    forecast: Forecast


def deal(group: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """(n,) a fold for each episode. A group stays together."""
    return rng.permutation(group.max() + 1)[group] % folds


def cross_fit(
    practice: Practice, splits: list[np.ndarray], fit: Fit, target: Target, n_jobs: int | None
) -> Iterator[Readings]:
    """Yield out-of-fold readings for each split."""
    episodes, folds = practice.episodes, int(splits[0].max()) + 1
    read = partial(
        _read_fold, episodes, fit, target, practice.habit, practice.features, practice.sees_next_state
    )
    with progress.task("Judging", len(splits) * folds) as advance:
        done = in_workers(read, (split == k for split in splits for k in range(folds)), n_jobs)
        for split in splits:
            table = np.empty((3 * len(fields(Reading)) + len(fields(Forecast)), len(episodes.step)))
            for k in range(folds):
                table[:, split[episodes.case] == k] = next(done)
                advance()
            columns = np.split(table, len(fields(Reading)) * np.arange(1, 4))
            policy, blind, logged = (Reading(part[0].astype(int), *part[1:]) for part in columns[:3])
            yield Readings(policy, blind, logged, Forecast(*columns[3]))
        next(done, None)


def _read_fold(
    episodes: Episodes,
    fit: Fit,
    target: Target,
    habit: Logit,
    features: np.ndarray,
    sees_next_state: bool,
    held: np.ndarray,
) -> np.ndarray:
    """The fields of `Readings`, stacked, for the rows of the `held` episodes."""
    train, test, features = episodes.take(~held), episodes.take(held), features[held]
    model = fit(train)
    judged = model if target is None else target
    merit = best_blind(model, train)

    def work(mdps: MDPs, block: slice) -> np.ndarray:
        numbers = np.arange(block.start, block.stop)
        cases, part = padded(numbers), test.take(numbers)
        own = mdps
        if isinstance(judged, np.ndarray):
            actions = judged[:, None, None]
        else:
            own = mdps if judged is model else judged.mdps(test.contexts[cases], test.eligible[cases])
            actions = cautious_plan(judged, own).actions
        tables = [
            np.broadcast_to(table, (*mdps.shape[:2], len(mdps)))
            for table in (actions, first_open(merit, mdps.permitted))
        ]
        usual = habit_table(habit, features[cases], model.permitted(test.eligible[cases], untried=True))
        start, here = test.state[test.first[cases]], (part.step, part.state, part.case)
        logged = occupancy(mdps, usual, start)[here]
        reward, going_on, _, _ = one_step = _one_step(mdps, part)
        forecast = (one_step if own is mdps else _one_step(own, part))[[0, 2, 3]]
        columns: list[Any] = []
        for follow in [*tables, usual]:
            solution = plan(mdps, follow=follow, keep_q=True)
            expected = solution.q[part.step, part.state, part.action, part.case]
            if sees_next_state:
                ahead = solution.values[part.step + 1, np.maximum(part.following, ENDED), part.case]
            else:
                ahead = (expected - reward) / np.maximum(going_on, 1e-3)
            action = part.action if follow is usual else follow[here]
            ratio = (occupancy(mdps, follow, start)[here] + 1e-9) / (logged + 1e-9)
            columns += [action, solution.values[here], expected, ahead, ratio]
        return np.array([*columns, *forecast], float)

    return np.concatenate(over_blocks(model, test.contexts, test.eligible, work), axis=1)


def _one_step(mdps: MDPs, rows: Episodes) -> np.ndarray:
    """For each row: the mean reward, the chance of going on, and `Forecast`'s confidence and hit."""
    support, pair = mdps.support, rows.state * mdps.support.n_actions + rows.action
    edges = support.offsets[pair, None] + np.arange(np.diff(support.offsets).max())
    real = edges < support.offsets[pair + 1, None]
    edges = np.where(real, edges, 0)
    chances = mdps.chances.tables[mdps.chances.phases[rows.step, None], edges, rows.case[:, None]] * real
    following = support.following[edges]
    likeliest = following[np.arange(len(pair)), chances.argmax(1)]
    arrived = rows.arrivals(support.n_states)
    return np.array(
        [
            mdps.rewards.tables[mdps.rewards.phases[rows.step], pair, rows.case],
            (chances * ~np.append(mdps.terminal, True)[following]).sum(1),
            chances.max(1),
            np.where(arrived < 0, np.nan, likeliest == arrived),
        ]
    )
