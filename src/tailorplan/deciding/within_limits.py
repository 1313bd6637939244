"""Decide within limits, in two stages: each row's priorities, by block if need be, then the allocation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tailorplan.data.schema import Schema
from tailorplan.data.training import Training
from tailorplan.deciding import answers, capacity, choosing, exploring
from tailorplan.deciding.allocation import Limit, allocate, assign
from tailorplan.ingest.cases import Asked, labelled
from tailorplan.learners.action_values import ActionValues, Choice

Priorities = dict[str, np.ndarray]
"""What the allocation needs of each row. Those of several blocks can be concatenated."""


@dataclass(frozen=True, eq=False)
class WithinLimits:
    """A policy's parts, with the resources that its actions use."""

    schema: Schema
    learned: ActionValues
    training: Training | None
    limited: Sequence[capacity.Resource]
    n_jobs: int | None = None

    def limits(self, asked: Asked) -> list[Limit]:
        """The limits, if these are all the rows."""
        groups = capacity.group_columns(self.limited, asked.cases.table)
        return capacity.limits(self.limited, asked.period, groups)

    def actions(self, asked: Asked) -> np.ndarray:
        """(m,) the actions of `decide`, without the cost of flags and priorities."""
        limits = self.limits(asked)
        return asked.labels(assign(self._penalised(asked), limits)[0])

    def priorities(self, asked: Asked) -> Priorities:
        """For `decide`."""
        penalised, learned, obs = self._penalised(asked), self.learned, asked.obs
        best = penalised.argmax(1)
        on_actions = choosing.flags_of(learned, obs, Choice(best, learned.flagged(obs, best)))
        flags = answers.flags(asked, self.training, on_actions)
        return {
            "penalised": penalised,
            "idle": asked.idle,
            "flags": flags,
            "favourite": learned.favourite(obs),
        }

    def random_priorities(self, asked: Asked, seed: int, episode: Any = None) -> Priorities:
        """For `explore`."""
        return {
            "penalised": self._penalised(asked),
            "idle": asked.idle,
            "flags": answers.flags(asked, self.training),
            "uniforms": exploring.uniforms(asked.obs, asked.ids(episode), seed),
            "deviations": exploring.deviations(self.learned, asked.obs),
        }

    def decide(self, limits: list[Limit], priorities: Priorities) -> answers.Decisions:
        """The best decisions within `limits`."""
        found, idle = allocate(priorities["penalised"], limits), priorities["idle"]
        return answers.Decisions(
            labelled(self.schema, found.actions, idle),
            priorities["flags"],
            np.where(idle, -np.inf, found.priority),
            labelled(self.schema, found.next_best, idle | (found.next_best < 0)),
            (found.actions == priorities["favourite"]) & ~idle,
        )

    def explore(self, limits: list[Limit], priorities: Priorities, cap: float) -> answers.Exploration:
        """Randomised decisions within `limits`."""
        drawn = exploring.explore_within(
            priorities["penalised"], priorities["deviations"], limits, priorities["uniforms"], cap
        )
        return answers.exploration(self.schema, *drawn, priorities["idle"], priorities["flags"])

    def _penalised(self, asked: Asked) -> np.ndarray:
        work = partial(capacity.priorities, self.learned, self.limited)
        return np.concatenate(choosing.over_workers(work, asked.obs, self.n_jobs))
