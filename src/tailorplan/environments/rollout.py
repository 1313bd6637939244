"""The one loop that runs episodes, for every learner and every kind of environment."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tailorplan._runtime.workers import in_workers, worker_count
from tailorplan.data.episodes import Episodes
from tailorplan.data.space import Space
from tailorplan.environments.batched import Environment, Outcome, Start, sample
from tailorplan.environments.checking import checked_outcome, checked_start
from tailorplan.environments.recording import Batch, Recorder, Turn
from tailorplan.environments.simulator import Simulator
from tailorplan.errors import InputError

Choose = Callable[[Turn], np.ndarray]
"""Gives the running cases' probabilities (k, A).

Rows are restricted to the mask and rescaled; one that lies wholly outside it becomes uniform. A row of zeros
stops its case: at step 0 the case is declined, and later it is censored.
"""
Behave = Callable[[np.ndarray, np.ndarray], Choose]
"""`behave(contexts (k, d), ids (k,))` plans for a group of new cases. It may run in another process."""
Ran = tuple[Batch, BaseException | None]
"""A block's episodes, and the error that cut it short, if any."""


def uniform(contexts: np.ndarray, ids: np.ndarray) -> Choose:
    """The behaviour that picks any open action with equal probability."""
    return lambda turn: turn.mask


def rollout(env: Simulator, n: int, behave: Behave, seed: int, n_jobs: int | None = 1) -> Episodes:
    """Draw n cases, run those that `behave` does not decline, add them to `env.log` and return them.

    Cases are numbered from `env.next_id`. Each block of them is seeded by `seed` and its first number,
    so the episodes do not depend on `n_jobs`. Workers are used only once they have repeated one block.
    """
    first, before = env.next_id, len(env)
    env.next_id += n
    with env.recoverable():
        for batch, error in _run_blocks(env, env.blocks(first, n), behave, seed, n_jobs):
            if len(batch.episodes):
                env.record(batch)
            if error is not None:
                raise error
    if len(env) == before:
        return Episodes.empty(env.width, len(env.space.actions))
    return env.unmasked.episodes.take(np.arange(before, len(env)))


def draw_cases(env: Simulator, n: int, seed: int) -> Start:
    """The contexts and start states of n new cases. No step is taken, and no episode is counted."""
    rng, groups = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[0])), []
    while n > 0:
        groups.append(checked_start(env.environment, n, rng))
        n -= len(groups[-1].states)
    return Start(np.concatenate([g.contexts for g in groups]), np.concatenate([g.states for g in groups]))


def _run_blocks(
    env: Simulator, blocks: list[np.ndarray], behave: Behave, seed: int, n_jobs: int | None
) -> Iterator[Ran]:
    waiting, run = deque(blocks), partial(_run_block, env.environment, behave, seed)
    # An environment that is still on trial (see `copying`) must reach its verdict in this process.
    while waiting and getattr(env.environment, "trial", None) is not None:
        yield run(waiting.popleft())
    if len(waiting) > 1 and env.portable is None and worker_count(n_jobs) > 1:
        yield (here := run(first := waiting.popleft()))
        env.portable = not getattr(env.environment, "ignores_seed", False) and all(
            _alike(here, there) for there in list(in_workers(run, [first, first], n_jobs))
        )
        if not env.portable:
            warnings.warn(
                "A worker's copy of the environment does not repeat its episodes, so it runs in this "
                "process. To use workers, take all of its randomness from `self.np_random`, after "
                "`super().reset(seed=seed)`, keep its settings on the object, and keep nothing from one "
                "episode to the next.",
                stacklevel=2,
            )
    yield from in_workers(run, waiting, n_jobs if env.portable else 1)


def _alike(here: Ran, there: Ran) -> bool:
    """Whether two runs of one block gave the same episodes, but for another machine's rounding."""

    def numbers(batch: Batch) -> np.ndarray:
        run, measured = batch.episodes, [x for x in batch.measurements.values() if x.dtype == float]
        return np.concatenate([run.contexts.ravel(), run.state, run.next_state, run.reward, *measured])

    ours, theirs = numbers(here[0]), numbers(there[0])
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-6, atol=0, equal_nan=True)


def _run_block(env: Environment, behave: Behave, seed: int, ids: np.ndarray) -> Ran:
    env_rng, action_rng = np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=[1, int(ids[0])])
    ).spawn(2)
    recorder, horizon, n_actions = Recorder(env), env.space.horizon, len(env.space.actions)

    def turn_after(step: int, cases: np.ndarray, seen: Start | Outcome, *last: np.ndarray) -> Turn:
        mask = np.ones((len(cases), n_actions), bool) if seen.mask is None else seen.mask
        return Turn(step, cases, seen.states, mask, dict(seen.measurements), *last)

    try:
        while len(ids):
            start = checked_start(env, len(ids), env_rng)
            k = len(start.states)
            group, ids = ids[:k], ids[k:]
            recorder.note_start(group, start)
            choose = behave(start.contexts, group)
            turn = turn_after(0, np.arange(k), start, np.full(k, -1), np.full(k, np.nan))
            while len(turn.cases) and turn.step < horizon:
                weights = _within_mask(np.asarray(choose(turn), float), turn, env.space)
                if not (going := weights.sum(1) > 0).all():
                    turn, weights = turn.take(going), weights[going]
                    if not going.any():
                        break
                actions = sample(weights, action_rng)
                outcome = checked_outcome(env, turn.cases, actions, env_rng)
                propensity = weights[np.arange(len(actions)), actions] / weights.sum(1)
                recorder.note_step(group[turn.cases], turn, actions, propensity, outcome)
                over = outcome.terminated | (False if outcome.truncated is None else outcome.truncated)
                turn = turn_after(turn.step + 1, turn.cases, outcome, actions, outcome.rewards)
                turn = turn.take(~over) if over.any() else turn
    except BaseException as error:
        return recorder.batch(), error
    return recorder.batch(), None


def _within_mask(weights: np.ndarray, turn: Turn, space: Space) -> np.ndarray:
    if (mask := turn.mask).all():
        return weights
    if not mask.any(1).all():
        raise InputError(
            f"The action mask of state {space.states[turn.states[mask.any(1).argmin()]]!r} opens no action, "
            "but the episode has not ended. Terminate it there, or open an action."
        )
    kept = weights * mask
    return np.where(kept.any(1, keepdims=True), kept, mask & weights.any(1, keepdims=True))
