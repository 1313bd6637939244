"""The approximate MDP of a context, on which a policy plans: Algorithms 6, 8, 11 and 16, and ACDD (12)."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.learners.action_values import ActionValues, Choice
from tailorplan.learners.tabular.model import Model
from tailorplan.paper.erm import Fit
from tailorplan.planning.induction import reach
from tailorplan.planning.mdps import MDPs, Steps, Support


@dataclass(frozen=True, eq=False)
class _Fits:
    support: Support
    horizon: int
    fits: tuple[Fit, ...]

    def draw(self, rng: np.random.Generator) -> Self:
        return replace(self, fits=tuple(fit.draw(rng) for fit in self.fits))


@saveable("paper-transitions")
@dataclass(frozen=True, eq=False)
class Transitions(_Fits):
    """Fits clipped to [0, 1] and divided by their sum (12:3). A row of zeros stands for the sink."""

    @classmethod
    def of(cls, shape: tuple[int, int, int], fits: list[Fit]) -> "Transitions":
        """On the edges that the fits know. Every pair also has one to the end of the episode."""
        horizon, n_states, n_actions = shape
        pair = np.concatenate([np.arange(n_states * n_actions), *(fit.pair for fit in fits)])
        next_state = np.concatenate([np.full(n_states * n_actions, n_states), *(f.next_state for f in fits)])
        return cls(Support.of(n_states, n_actions, pair, next_state), horizon, tuple(fits))

    def predict(self, contexts: np.ndarray) -> Steps:
        tables = np.zeros((self.horizon, len(self.support), len(contexts)))
        for fit in self.fits:
            probabilities = fit.predict(contexts).clip(0, 1)
            _, first, owner = np.unique(fit.pair, return_index=True, return_inverse=True)
            sums = np.add.reduceat(probabilities, first)[owner]
            edges = self.support.find(fit.pair, fit.next_state)
            tables[fit.step, edges] = probabilities / np.where(sums, sums, 1)
        return Steps.of(tables, self.horizon)


@saveable("paper-rewards")
@dataclass(frozen=True, eq=False)
class Rewards(_Fits):
    """Fits clipped to the range of rewards. A pair with no fit pays `unfitted`."""

    bounds: tuple[float, float]
    unfitted: np.ndarray  # (H, S * A)

    def by_pair(self, contexts: np.ndarray) -> np.ndarray:
        """(H, S * A, n)."""
        tables = np.repeat(self.unfitted[..., None], len(contexts), -1)
        for fit in self.fits:
            tables[fit.step, fit.pair] = fit.predict(contexts).clip(*self.bounds)
        return tables

    def predict(self, contexts: np.ndarray) -> Steps:
        return Steps.of(self.by_pair(contexts)[:, self.support.pair], self.horizon)

    def draw(self, rng: np.random.Generator) -> Self:
        return replace(super().draw(rng), unfitted=rng.uniform(*self.bounds, self.unfitted.shape))


@saveable("paper-model")
@dataclass(frozen=True, eq=False)
class Approximation(Model):
    """A model with the paper's cuts.

    A state that is left out pays the paper's 0, which is `min(0, lowest reward)` here. If the
    dynamics were learned it also leads to the sink, which pays the same at each remaining step.
    """

    rewards: Rewards
    _: KW_ONLY
    accepted: np.ndarray  # (H, S) bool: the states that were sampled
    starts: np.ndarray  # (S,) bool
    beta: float  # an accepted state is left out for contexts that reach it less surely; 0 skips this test
    sinks: bool
    short: np.ndarray  # (H, S, A) bool: too few samples

    def __post_init__(self) -> None:
        """These arrays may come from a file, and the planner's kernels check no bounds."""
        horizon, n_states, n_actions = self.visits.shape
        shapes = self.accepted.shape, self.starts.shape, self.short.shape, self.rewards.unfitted.shape
        if shapes != ((horizon, n_states), (n_states,), self.visits.shape, (horizon, n_states * n_actions)):
            raise ValueError("its cuts do not match its states and actions")

    def mdps(self, contexts: np.ndarray, eligible: np.ndarray | None = None, untried: bool = False) -> MDPs:
        horizon, n_states, n_actions = self.visits.shape
        probabilities, paid = self.transitions.predict(contexts), self.rewards.by_pair(contexts)
        left_out, sink = self._left_out(probabilities), min(0.0, self.reward_range[0])
        if not self.sinks:
            np.copyto(paid.reshape(horizon, n_states, n_actions, -1), sink, where=left_out[:, :, None])
        elif sink:
            lost = self.support.per_pair(probabilities.tables) == 0
            paid += lost * (sink * (self.remaining - 1)[:, None, None])
        permitted, cut = self.permitted(eligible, untried), left_out if self.sinks else None
        rewards = Steps.of(paid, horizon)
        return MDPs(self.support, probabilities, rewards, self.terminal, permitted, cut, sink, self.discount)

    drawn_penalised = ActionValues.drawn_penalised  # each draw makes its own MDPs

    def choose(self, obs: Observations) -> Choice:
        choice, flags = super().choose(obs), self.flags(obs.contexts, self.step_of(obs), obs.state)
        flags["state left out"] |= choice.flagged["state left out"]
        return Choice(choice.actions, flags)

    def flagged(self, obs: Observations, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Only a case's own MDP shows whether its state is cut."""
        return self.choose(obs).flagged

    def flags(self, contexts: np.ndarray, step: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        """{flag: (n,) bool} for cases at these steps and states."""
        left_out = ~self.accepted[step, state]
        if self.beta and not self.sinks:  # the planner reports the states that lead to the sink itself
            for block in self.blocks(len(contexts)):
                cells = self._left_out(self.transitions.predict(contexts[block]))
                left_out[block] = cells[step[block], state[block], np.arange(cells.shape[-1])]
        return {"too few samples": self.short[step, state].any(1), "state left out": left_out}

    def draw(self, rng: np.random.Generator) -> Model:
        """A draw has no cuts: they are the paper's caution, and no belief about the world."""
        return Model.draw(replace(self, accepted=np.ones_like(self.accepted), beta=0.0), rng)

    def _left_out(self, probabilities: Steps) -> np.ndarray:
        """(H, S, n). Layers go forward, since reaching one depends on the cuts in those before it."""
        n = probabilities.tables.shape[-1]
        left_out = np.repeat(~self.accepted[..., None], n, -1)
        if not self.beta:
            return left_out
        cut = left_out if self.sinks else None
        mdps = MDPs(self.support, probabilities, probabilities, self.terminal, self.allowed[..., None], cut)
        low = high = np.repeat(1.0 * self.starts[:, None], n, 1)
        for step in range(1, int(np.flatnonzero(self.accepted.any(1)).max(initial=0)) + 1):
            going = ~(self.terminal[:, None] | (left_out[step - 1] & self.sinks))
            low, high = self._bounds(probabilities[step - 1], low * going, high * going)
            unsure = self.accepted[step] & ((low < self.beta) & (high >= self.beta)).any(1)
            for state in np.flatnonzero(unsure).tolist():
                low[state] = reach(mdps, step, state).values[0, :-1][self.starts].max(0)
            left_out[step] |= low < self.beta
        return left_out

    def _bounds(self, probabilities: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """Bounds (S, n) on the best reach a step later: by the likeliest edge, and by all edges together.

        They settle most states, and so spare a plan for each.
        """
        edges, states, first = self._arrivals
        origin, probabilities = self.support.pair[edges] // self.support.n_actions, probabilities[edges]
        lower, higher = np.zeros((2, *low.shape))
        lower[states] = np.maximum.reduceat(low[origin] * probabilities, first)
        higher[states] = np.add.reduceat(high[origin] * probabilities, first).clip(max=1)
        return lower, higher

    @cached_property
    def _arrivals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The open edges in the order of their next states; those states; and each one's first edge."""
        next_state = self.support.next_state
        edges = np.flatnonzero((next_state < len(self.terminal)) & self.allowed.ravel()[self.support.pair])
        edges = edges[np.argsort(next_state[edges], kind="stable")]
        return edges, *np.unique(next_state[edges], return_index=True)
