"""An environment, the episodes run on it, and what they show about its terminal states and rules."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt

import numpy as np

from tailorplan.data.episodes import ENDED, Episodes, join
from tailorplan.data.schema import Schema
from tailorplan.environments.protocol import Environment
from tailorplan.errors import InputError
from tailorplan.tables.log import Log, check_log

LARGEST_BLOCK = 2048
_CHANCE = 0.01


@dataclass(frozen=True, eq=False)
class Batch:
    """Episodes as they were run: `following` names the last state reached, terminal or not."""

    episodes: Episodes
    terminated: np.ndarray  # (n,) bool
    opened: np.ndarray  # (S, A) bool: some mask offered the action in the state
    closed: np.ndarray  # (S, A) bool: some mask withheld it
    resumed: bool = False


class Simulator:
    """Keeps every episode that `rollout` runs, so that `log` is complete whenever a run stops."""

    def __init__(self, environment: Environment, block: int | None = LARGEST_BLOCK) -> None:
        self.environment, self.space, self.width = environment, environment.space, environment.width
        self.block = block  # cases that share a seed and a worker; None suits it to each batch
        self.next_id = 0
        self._batches: list[Batch] = []

    def blocks(self, first: int, n: int) -> list[np.ndarray]:
        """The numbers of n new cases, in blocks that depend on neither the workers nor the clock.

        About √n blocks give even a small batch to several workers, while the cost of starting a block
        fades in a large one. A power of two shares out evenly.
        """
        ids = np.arange(first, first + n)
        if not n:
            return []
        if self.block is not None:
            return np.split(ids, range(self.block, n, self.block))
        return np.array_split(ids, max(1 << isqrt(n).bit_length() - 1, -(-n // LARGEST_BLOCK)))

    def record(self, batch: Batch) -> None:
        self._batches.append(batch)
        vars(self).pop("log", None)

    def resume(self, log: Log) -> None:
        """Begin with an earlier log's episodes, matching its states and actions by label."""
        check_log(log, "resume")
        theirs = log.schema.space
        if (width := len(log.schema.encoder.columns)) != self.width:
            raise InputError(
                f"The log to resume has {width} context features, but the environment has {self.width}. "
                "Give a log of the same problem, with numeric context columns in the environment's order."
            )
        space = replace(self.space, terminal=(*self.space.terminal, *theirs.terminal))
        old = log.episodes_in(Schema.numeric(space, self.width))
        arrival = old.following[old.last]
        terminated = (arrival == ENDED) | (arrival >= 0) & space.is_terminal[arrival.clip(0)]
        closed = np.zeros(space.shape[1:], bool)
        pairs = np.ix_(space.state_index(theirs.states), space.action_index(theirs.actions))
        closed[pairs] = ~log.schema.allowed
        episodes = replace(old, ids=self.next_id + np.arange(len(old)))
        self.next_id += len(old)
        self.record(Batch(episodes, terminated, np.zeros_like(closed), closed, resumed=True))

    @cached_property
    def log(self) -> Log:
        """Every episode so far, with the terminal states, start state and masks that they show.

        A state is terminal only if every arrival there terminated, and too often to be the chance endings
        that other states show. A termination anywhere else is ENDED.
        """
        episodes = join([batch.episodes for batch in self._batches])
        terminated = np.concatenate([batch.terminated for batch in self._batches])
        resumed = np.concatenate([np.full(len(batch.episodes), batch.resumed) for batch in self._batches])
        last, final = episodes.last, episodes.lengths == self.space.horizon
        arrival = episodes.following[last]
        # An environment that terminates every episode at the horizon is only reading its clock.
        by_clock = terminated[final & ~resumed].all()
        telling = ~final | np.where(resumed, terminated, not by_clock)
        states = np.arange(len(self.space.states))
        continues = np.isin(states, episodes.state) | np.isin(states, arrival[telling & ~terminated])
        stops = arrival[telling & terminated]
        counts = np.bincount(stops[stops >= 0], minlength=len(states)) * ~continues
        rate = (len(stops) - counts.sum()) / max(len(episodes.step) - counts.sum(), 1)
        terminal = self.space.is_terminal | (rate**counts < _CHANCE)
        following = episodes.following.copy()
        following[last[telling & terminated & ~np.isin(arrival, states[terminal])]] = ENDED
        starts = np.unique(episodes.state[episodes.first])
        space = replace(
            self.space,
            terminal=tuple(self.space.states[s] for s in states[terminal]),
            start=self.space.states[starts[0]] if len(starts) == 1 else None,
        )
        schema = replace(Schema.numeric(space, self.width, episodes.contexts), allowed=self._allowed())
        return Log(schema, replace(episodes, following=following))

    @property
    def schema(self) -> Schema:
        """The labels, with all that has been discovered so far."""
        return self.log.schema if self._batches else Schema.numeric(self.space, self.width)

    def __len__(self) -> int:
        return sum(len(batch.episodes) for batch in self._batches)

    @contextmanager
    def recoverable(self) -> Iterator[None]:
        """Give any exception that leaves this block, Ctrl-C included, the episodes so far as its `log`."""
        try:
            yield
        except BaseException as error:
            if self._batches and "log" not in vars(error):
                vars(error)["log"] = self.log
                error.add_note(
                    f"The {len(self):,} episodes gathered so far are in this exception's `log`. "
                    "Pass it to `learn` as `resume` to go on."
                )
            raise

    def _allowed(self) -> np.ndarray:
        """(S, A) the actions that no mask withheld."""
        opened = np.any([batch.opened for batch in self._batches], 0)
        closed = np.any([batch.closed for batch in self._batches], 0)
        if len(varying := np.flatnonzero((opened & closed).any(1))):
            warnings.warn(
                f"The action mask of state {self.space.states[varying[0]]!r} varies between visits, and a "
                "policy sees only the state. It keeps to the actions that were always open there, if any. "
                "Put what the mask depends on into the state.",
                stacklevel=2,
            )
        return np.where(closed.all(1, keepdims=True), opened, ~closed)
