"""Reaching a state, and sampling it: Algorithms 3 (FFP) and 4 (PaP), and the inner loop of each explorer."""

from dataclasses import dataclass

import numpy as np

from tailorplan.environments.batched import Start
from tailorplan.environments.recording import Turn
from tailorplan.environments.rollout import Choose
from tailorplan.learners.tabular.model import Model, over_blocks
from tailorplan.planning.induction import reach
from tailorplan.planning.mdps import MDPs


@dataclass(frozen=True, eq=False)
class Routes:
    """For each of n cases, the policy most likely to reach its target state at one step."""

    actions: np.ndarray  # (step, S, n); -1 where there is no choice
    probabilities: np.ndarray  # (S, n) of arriving, from each start state


def find_fast_policies(model: Model, contexts: np.ndarray, step: int, targets: np.ndarray) -> Routes:
    """FFP, for each case and its target state."""
    n_states = len(model.terminal)
    routes = Routes(np.empty((step, n_states, len(targets)), np.int16), np.empty((n_states, len(targets))))
    if step == 0:
        return Routes(routes.actions, 1.0 * (np.arange(n_states)[:, None] == targets))

    def work(mdps: MDPs, block: slice) -> None:
        n = block.stop - block.start
        best = reach(mdps, step, np.resize(targets[block], len(mdps)))
        routes.actions[..., block] = best.choices[..., :n]
        routes.probabilities[:, block] = best.values[0, :-1, :n]

    over_blocks(model, contexts, None, work, untried=True)
    return routes


def policies_and_probabilities(model: Model, cases: Start, step: int) -> tuple[Routes, np.ndarray]:
    """PaP, for context-free dynamics: a route to each state at `step`, and (S,) its probability."""
    states = np.arange(len(model.terminal))
    routes = find_fast_policies(model, cases.contexts[np.zeros_like(states)], step, states)
    begin = np.bincount(cases.states, minlength=len(states)) / len(cases.states)
    return routes, np.where(model.terminal, 0, begin @ routes.probabilities).clip(max=1)


def reach_by_context(model: Model, cases: Start, step: int, states: np.ndarray) -> np.ndarray:
    """(len(states), n) p(c): each case's best probability of being in each of `states` at `step`."""
    if step == 0:
        return 1.0 * (states[:, None] == cases.states)
    probabilities = np.zeros((len(states), len(cases.states)))

    def work(mdps: MDPs, block: slice) -> None:
        here = 0, cases.states[block], np.arange(block.stop - block.start)
        entered = mdps.support.next_state[mdps.probabilities[step - 1].any(1)]
        for row in np.flatnonzero(np.isin(states, entered)):
            probabilities[row, block] = reach(mdps, step, states[row]).values[here]

    over_blocks(model, cases.contexts, None, work, untried=True)
    return probabilities


@dataclass(frozen=True, eq=False)
class Aim:
    """The behaviour in rounds `first_id`, `first_id + 1`, ...: head for a state, and take an action there.

    Off its route, and after its target, a case gets random actions. A round whose best probability p of
    arriving is outside `[least, most]` is turned away before its first step.
    """

    guide: Routes | Model  # a route to each state, or the dynamics on which each context plans its own
    step: int
    first_id: int
    state: np.ndarray  # (rounds,)
    action: np.ndarray  # (rounds,)
    least: float
    most: np.ndarray  # (rounds,)

    def __call__(self, contexts: np.ndarray, ids: np.ndarray) -> Choose:
        rounds = ids - self.first_id
        state, action, most = self.state[rounds], self.action[rounds], self.most[rounds]
        if isinstance(self.guide, Routes):
            routes, route = self.guide, state
        else:
            routes, route = find_fast_policies(self.guide, contexts, self.step, state), np.arange(len(ids))

        def choose(turn: Turn) -> np.ndarray:
            step, states, cases = turn.step, turn.states, turn.cases
            if step < self.step:
                wanted = routes.actions[step, states, route[cases]]
            else:
                wanted = np.where((step == self.step) & (states == state[cases]), action[cases], -1)
            probabilities = (wanted[:, None] == np.arange(turn.mask.shape[1])) | (wanted[:, None] < 0)
            if step == 0:
                arrives = routes.probabilities[states, route[cases]]
                probabilities &= ((self.least <= arrives) & (arrives <= most[cases]))[:, None]
            return probabilities

        return choose
