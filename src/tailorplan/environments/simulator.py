"""An environment, the episodes run on it, and what they show about its terminal states and rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np

from tailorplan.data.column import Column, as_column
from tailorplan.data.encoding import Encoder, Feature
from tailorplan.data.episodes import ENDED, Episodes, join
from tailorplan.data.labels import listed
from tailorplan.data.masks import open_to_cases
from tailorplan.data.measurements import Measured
from tailorplan.data.schema import ColumnNames, Schema
from tailorplan.data.space import Space
from tailorplan.environments.batched import Columns, Environment, stacked
from tailorplan.environments.checking import checked_start
from tailorplan.environments.masking import learn_masks
from tailorplan.environments.recording import Batch
from tailorplan.errors import InputError
from tailorplan.ingest.log import Log, check_log

LARGEST_BLOCK = 2048
_CHANCE = 0.01


class Simulator:
    """Keeps every episode that `rollout` runs, so that `log` is complete whenever a run stops.

    `context` names the context's columns, in place of x0, x1, ... `declared` are fields of its `Schema`.
    """

    def __init__(
        self,
        environment: Environment,
        block: int | None = LARGEST_BLOCK,
        context: Sequence[str] = (),
        **declared: Any,
    ) -> None:
        self.environment, self.space, self.width = environment, environment.space, environment.width
        self.block = block  # cases that share a seed and a worker; None suits it to each batch
        self.context, self.declared = tuple(context) or Encoder.numeric(self.width).columns, declared
        self.portable: bool | None = None  # whether workers' copies stand in for it; None until that is tried
        self.next_id = 0
        self._batches: list[Batch] = []
        self._ruled_out = np.zeros(self.space.shape[1:], bool)  # by a resumed log

    @cached_property
    def measurements(self) -> tuple[str, ...]:
        """Their names. Before any episode has shown those of a batched environment, one case is drawn."""
        if (observation := self.declared.get("observation")) is not None:
            return () if observation.is_a_state else observation.columns
        if self._batches:
            return tuple(self._batches[0].measurements)
        return tuple(checked_start(self.environment, 1, np.random.default_rng(0)).measurements)

    @property
    def is_tabular(self) -> bool:
        """Whether the state holds all that is observed."""
        return not self.measurements or self.declared.get("state_rule") is not None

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
        for stale in ("log", "unmasked"):
            vars(self).pop(stale, None)

    def resume(self, log: Log) -> None:
        """Begin with an earlier log's episodes, matching its states and actions by label."""
        check_log(log, "resume")
        theirs, measured = log.schema.space, log.schema.measured
        if (width := len(log.schema.encoder.columns)) != self.width:
            raise InputError(
                f"The log to resume has {width} context features, but the environment has {self.width}. "
                "Give a log of the same problem, with numeric context columns in the environment's order."
            )
        if missing := [name for name in self.measurements if name not in measured.columns]:
            raise InputError(
                f"The log to resume lacks the environment's measurements {listed(missing)}. Give a log of "
                "the same problem, and name them in its `measurements`."
            )
        space = replace(self.space, terminal=(*self.space.terminal, *theirs.terminal))
        old = log.episodes_in(Schema.declare(space, self._encoder()))
        arrival = old.next_state[old.last]
        terminated = (arrival == ENDED) | (arrival >= 0) & space.is_terminal[arrival.clip(0)]
        pairs = np.ix_(space.state_index(theirs.states), space.action_index(theirs.actions))
        self._ruled_out[pairs] = ~log.schema.allowed
        before, after = measured.decode(log.episodes.measurements), measured.decode(log.episodes.final)
        before, after = ({name: columns[name] for name in self.measurements} for columns in (before, after))
        episodes, masks = replace(old, ids=self.next_id + np.arange(len(old))), old.eligible[old.case]
        self.next_id += len(old)
        self.record(Batch(episodes, terminated, masks, before, after, resumed=True))

    @cached_property
    def log(self) -> Log:
        """Every episode so far, with the terminal states, start state and masks that they show."""
        schema, episodes = self.unmasked.schema, self.unmasked.episodes
        shown, own = self._masks()
        if not shown.all():
            obs = schema.situations(episodes)[0].take(own)
            schema = replace(schema, masks=learn_masks(obs, shown[own], episodes.case[own]))
        eligible = open_to_cases(schema.masks, episodes.contexts, episodes.eligible)
        return Log(schema, replace(episodes, eligible=eligible))

    @cached_property
    def unmasked(self) -> Log:
        """The log without the masks that vary within a state, which take trees to learn."""
        space, episodes = self._with_endings(join([batch.episodes for batch in self._batches]))
        before = stacked([batch.measurements for batch in self._batches])
        measured = Measured(tuple(Feature.learn(name, _column(name, x)) for name, x in before.items()))
        final = encoded(measured, stacked([batch.final for batch in self._batches]), episodes.lengths)
        final[episodes.next_state[episodes.last] == ENDED] = np.nan  # environments often blank these
        episodes = replace(episodes, measurements=encoded(measured, before, episodes.step), final=final)
        names = ColumnNames(measurements=() if self.is_tabular else measured.columns)
        encoder = self._encoder(episodes.contexts)
        schema = Schema.declare(space, encoder, names=names, measured=measured, **self.declared)
        return Log(replace(schema, allowed=self._allowed(episodes)), episodes)

    @property
    def schema(self) -> Schema:
        """The labels, with all that has been discovered so far."""
        return (
            self.log.schema if self._batches else Schema.declare(self.space, self._encoder(), **self.declared)
        )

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

    def _encoder(self, seen: np.ndarray | None = None) -> Encoder:
        features = zip(Encoder.numeric(self.width, seen).features, self.context, strict=True)
        return Encoder(self.context, tuple(replace(feature, name=name) for feature, name in features))

    def _with_endings(self, episodes: Episodes) -> tuple[Space, Episodes]:
        """Find the terminal states and the start state.

        A state is terminal only if every arrival there terminated, and too often to be the chance endings
        that other states show. A termination anywhere else is ENDED.
        """
        terminated = np.concatenate([batch.terminated for batch in self._batches])
        resumed = np.concatenate([np.full(len(batch.episodes), batch.resumed) for batch in self._batches])
        last, final = episodes.last, episodes.lengths == self.space.horizon
        arrival = episodes.next_state[last]
        # An environment that terminates every episode at the horizon is only reading its clock.
        by_clock = terminated[final & ~resumed].all()
        telling = ~final | np.where(resumed, terminated, not by_clock)
        states = np.arange(len(self.space.states))
        continues = np.isin(states, episodes.state) | np.isin(states, arrival[telling & ~terminated])
        stops = arrival[telling & terminated]
        counts = np.bincount(stops[stops >= 0], minlength=len(states)) * ~continues
        rate = (len(stops) - counts.sum()) / max(len(episodes.step) - counts.sum(), 1)
        terminal = self.space.is_terminal | (rate**counts < _CHANCE)
        next_state = episodes.next_state.copy()
        next_state[last[telling & terminated & ~np.isin(arrival, states[terminal])]] = ENDED
        starts = np.unique(episodes.state[episodes.first])
        space = replace(
            self.space,
            terminal=tuple(self.space.states[s] for s in states[terminal]),
            start=self.space.states[starts[0]] if len(starts) == 1 else None,
        )
        return space, replace(episodes, next_state=next_state)

    def _masks(self) -> tuple[np.ndarray, np.ndarray]:
        """(m, A) the rows' masks, and (m,) which rows are not from a resumed log."""
        own = [np.full(len(batch.masks), not batch.resumed) for batch in self._batches]
        return np.concatenate([batch.masks for batch in self._batches]), np.concatenate(own)

    def _allowed(self, episodes: Episodes) -> np.ndarray:
        """(S, A) all but what no mask ever opened in a state."""
        shown, own = self._masks()
        if shown.all():
            return ~self._ruled_out
        opened, closed = np.zeros_like(self._ruled_out), self._ruled_out.copy()
        np.logical_or.at(opened, episodes.state[own], shown[own])
        np.logical_or.at(closed, episodes.state[own], ~shown[own])
        return opened | ~closed


def encoded(measured: Measured, columns: Columns, step: np.ndarray) -> np.ndarray:
    """(m, k) an environment's measurements at these steps (m,)."""
    return measured.encode({name: _column(name, cells) for name, cells in columns.items()}, step).features


def _column(name: str, cells: np.ndarray) -> Column:
    return replace(as_column(cells, f"The measurement {name!r}"), categorical=cells.dtype == object)
