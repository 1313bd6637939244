"""The one loop that runs episodes, for every learner and every kind of environment."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tailorplan._runtime.workers import in_workers, worker_count
from tailorplan.data.episodes import Episodes
from tailorplan.data.space import Space
from tailorplan.environments.checking import checked_outcome, checked_start
from tailorplan.environments.protocol import Environment, Outcome, Start, sample
from tailorplan.environments.simulator import Batch, Simulator
from tailorplan.errors import InputError

Choose = Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""`choose(step, states (k,), cases (k,), mask (k, A))` gives the running cases' probabilities (k, A).

`cases` are positions in the group. Rows are restricted to `mask` and rescaled; one that lies wholly outside
it becomes uniform. A row of zeros stops its case: at step 0 the case is declined, and later it is censored.
"""
Behave = Callable[[np.ndarray, np.ndarray], Choose]
"""`behave(contexts (k, d), ids (k,))` plans for a group of new cases. It may run in another process."""


def uniform(contexts: np.ndarray, ids: np.ndarray) -> Choose:
    """The behaviour that picks any open action with equal probability."""
    return lambda step, states, cases, mask: mask


def rollout(env: Simulator, n: int, behave: Behave, seed: int, n_jobs: int | None = 1) -> Episodes:
    """Draw n cases, run those that `behave` does not decline, add them to `env.log` and return them.

    Cases are numbered from `env.next_id`. Each block of them is seeded by `seed` and its first number,
    so the episodes do not depend on `n_jobs`.
    """
    first, before = env.next_id, len(env)
    env.next_id += n
    with env.recoverable():
        for batch, error in _run_blocks(env.environment, env.blocks(first, n), behave, seed, n_jobs):
            if len(batch.episodes):
                env.record(batch)
            if error is not None:
                raise error
    if len(env) == before:
        return Episodes.empty(env.width, len(env.space.actions))
    return env.log.episodes.take(np.arange(before, len(env)))


def draw_cases(env: Simulator, n: int, seed: int) -> Start:
    """The contexts and start states of n new cases. No step is taken, and no episode is counted."""
    rng, groups = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[0])), []
    while n > 0:
        groups.append(checked_start(env.environment, n, rng))
        n -= len(groups[-1].states)
    return Start(np.concatenate([g.contexts for g in groups]), np.concatenate([g.states for g in groups]))


def _run_blocks(
    env: Environment, blocks: list[np.ndarray], behave: Behave, seed: int, n_jobs: int | None
) -> Iterator[tuple[Batch, BaseException | None]]:
    waiting, run = deque(blocks), partial(_run_block, env, behave, seed)
    # An environment that is still on trial (see `copying`) must reach its verdict in this process.
    while waiting and getattr(env, "trial", None) is not None:
        yield run(waiting.popleft())
    if getattr(env, "ignores_seed", False) and worker_count(n_jobs) > 1:
        warnings.warn(
            "The environment has randomness that the seed of `reset` does not set, so workers' copies would "
            "repeat each other. It runs in this process. To use workers, take all of its randomness from "
            "`self.np_random`, after `super().reset(seed=seed)`.",
            stacklevel=2,
        )
        n_jobs = 1
    yield from in_workers(run, waiting, n_jobs)


def _run_block(
    env: Environment, behave: Behave, seed: int, ids: np.ndarray
) -> tuple[Batch, BaseException | None]:
    """The block's episodes, also where an error (returned beside them) cut it short."""
    world, dice = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1, int(ids[0])])).spawn(2)
    recorder, horizon, n_actions = _Recorder(env), env.space.horizon, len(env.space.actions)
    try:
        while len(ids):
            start = checked_start(env, len(ids), world)
            states, mask, cases = start.states, start.mask, np.arange(len(start.states))
            group, ids = ids[: len(cases)], ids[len(cases) :]
            recorder.groups.append((group, start.contexts))
            choose = behave(start.contexts, group)
            for step in range(horizon):
                open_ = np.ones((len(cases), n_actions), bool) if mask is None else mask
                chances = np.asarray(choose(step, states, cases, open_), float)
                if mask is not None:
                    chances = _within(chances, mask, states, env.space)
                    recorder.note_mask(states, mask)
                totals = chances.sum(1)
                if not totals.all():
                    cases, states, chances, totals = (a[totals > 0] for a in (cases, states, chances, totals))
                    if not len(cases):
                        break
                actions = sample(chances, dice)
                outcome = checked_outcome(env, cases, actions, world)
                propensity = chances[np.arange(len(cases)), actions] / totals
                recorder.note_step(group[cases], step, states, actions, propensity, outcome)
                over = outcome.terminated | (False if outcome.truncated is None else outcome.truncated)
                cases, states = cases[~over], outcome.states[~over]
                mask = None if outcome.mask is None else outcome.mask[~over]
                if not len(cases):
                    break
    except BaseException as error:
        return recorder.batch(), error
    return recorder.batch(), None


def _within(chances: np.ndarray, mask: np.ndarray, states: np.ndarray, space: Space) -> np.ndarray:
    if not mask.any(1).all():
        raise InputError(
            f"The action mask of state {space.states[states[mask.any(1).argmin()]]!r} opens no action, but "
            "the episode has not ended. Terminate it there, or open an action."
        )
    kept = chances * mask
    return np.where(kept.any(1, keepdims=True), kept, mask & chances.any(1, keepdims=True))


class _Recorder:
    """A block's rows in the order that they happen."""

    def __init__(self, env: Environment) -> None:
        self.space = env.space
        whole, real = np.empty(0, np.int64), np.empty(0)
        self.groups = [(whole, np.empty((0, env.width)))]
        self.rows = [(whole, whole, whole, whole, real, real, whole, np.empty(0, bool))]
        self.opened, self.closed = np.zeros((2, *env.space.shape[1:]), bool)

    def note_mask(self, states: np.ndarray, mask: np.ndarray) -> None:
        np.logical_or.at(self.opened, states, mask)
        np.logical_or.at(self.closed, states, ~mask)

    def note_step(
        self,
        ids: np.ndarray,
        step: int,
        states: np.ndarray,
        actions: np.ndarray,
        chance: np.ndarray,
        to: Outcome,
    ) -> None:
        steps = np.full(len(ids), step)
        self.rows.append((ids, steps, states, actions, chance, to.rewards, to.states, to.terminated))

    def batch(self) -> Batch:
        drawn, contexts = map(np.concatenate, zip(*self.groups, strict=True))
        columns = [np.concatenate(column) for column in zip(*self.rows, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        owner, step, state, action, propensity, reward, following, ended = (c[order] for c in columns)
        ids, lengths = np.unique(owner, return_counts=True)
        terminated = ended[lengths.cumsum() - 1]
        episodes = Episodes(
            contexts=contexts[np.searchsorted(drawn, ids)],
            eligible=np.ones((len(ids), len(self.space.actions)), bool),
            lengths=lengths,
            censored=~terminated & (lengths < self.space.horizon),
            ids=ids,
            cluster=None,
            step=step,
            state=state,
            action=action,
            reward=reward,
            following=following,
            propensity=propensity,
        )
        return Batch(episodes, terminated, self.opened, self.closed)
