"""The policies that an evaluation follows. Each gives actions (H, S, n) for a block of cases."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tailorplan.deciding import action_table
from tailorplan.episodes import Episodes
from tailorplan.model import Model
from tailorplan.planning.induction import occupancy, plan
from tailorplan.planning.mdps import MDPs

_IMPROVEMENTS = 6


class Target(Protocol):
    def actions(self, contexts: np.ndarray, eligible: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Tailored:
    """What `Policy.act` does with this model."""

    model: Model

    def actions(self, contexts: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        return np.moveaxis(action_table(self.model, contexts, eligible), 0, -1)


@dataclass(frozen=True, eq=False)
class Regime:
    """One action a step, whatever the case and its state."""

    by_step: np.ndarray  # (H,)
    n_states: int

    def actions(self, contexts: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.by_step[:, None, None], (len(self.by_step), self.n_states, len(contexts)))


@dataclass(frozen=True, eq=False)
class Blind:
    """One ranking of the actions for each step and state. A case gets the first that is open to it."""

    model: Model
    merit: np.ndarray  # (H, S, A)

    def actions(self, contexts: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        chosen = _first_open(self.merit, self.model.permitted(eligible))
        return np.broadcast_to(chosen, (*chosen.shape[:2], len(contexts)))


def best_blind(model: Model, episodes: Episodes) -> Blind:
    """The context-blind policy that the model likes best for a sample of these cases.

    Cases sort themselves into states, so this is no MDP. Policy iteration ranks each action by its
    advantage among the cases that reach the state, and the best of its rounds is kept.
    """
    size = next(model.blocks(len(episodes))).stop
    sample = np.random.default_rng(0).choice(len(episodes), size, replace=False)
    mdps = model.mdps(episodes.contexts[sample], episodes.eligible[sample])
    start, bonus = episodes.state[episodes.first[sample]], None if model.penalty is None else -model.penalty
    solution, reach = plan(mdps, bonus=bonus, keep_q=True), np.ones((*mdps.shape[:2], size))
    rounds = []
    for _ in range(_IMPROVEMENTS):
        advantage = (solution.q - solution.values[:-1, :-1, None]) * mdps.permitted
        merit = _mean_where_open(advantage, reach + 1e-6, mdps)
        follow = _first_open(merit, mdps.permitted)
        solution = plan(mdps, follow=follow, bonus=bonus, keep_q=True)
        reach = occupancy(mdps, follow, start)
        rounds.append((solution.values[0, start, np.arange(size)].mean(), merit))
    return Blind(model, max(rounds, key=lambda entry: entry[0])[1])


def _mean_where_open(by_case: np.ndarray, weight: np.ndarray, mdps: MDPs) -> np.ndarray:
    weight = weight[:, :, None] * mdps.permitted
    return (by_case * weight).sum(-1) / np.maximum(weight.sum(-1), 1e-12)


def _first_open(merit: np.ndarray, permitted: np.ndarray) -> np.ndarray:
    return np.where(permitted, merit[..., None], -np.inf).argmax(2)
