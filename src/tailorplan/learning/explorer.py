"""What to try in a simulator, where a poor episode costs nothing but itself."""

from dataclasses import dataclass

import numpy as np

from tailorplan.environments.recording import Turn
from tailorplan.environments.rollout import Choose
from tailorplan.planning.induction import plan, unpaid
from tailorplan.planning.mdps import MDPs
from tailorplan.values.tabular.model import Model, over_blocks

_DETOURS = (0.3, 1.0)  # random actions an episode, for the strategies that seek value
_SLIPS = 0.03  # the probability of one at each step, for those that seek reach


@dataclass(frozen=True, eq=False)
class Strategy:
    """Plan on a model, for its rewards plus a bonus or for the bonus alone."""

    model: Model
    bonus: np.ndarray  # (H, S, A)
    paid: bool
    noise: float  # the probability of a uniform action at each step

    def actions(self, contexts: np.ndarray) -> np.ndarray:
        """(H, S, n)."""

        def work(mdps: MDPs, block: slice) -> np.ndarray:
            solution = plan(mdps if self.paid else unpaid(mdps), bonus=self.bonus)
            return solution.choices[..., : block.stop - block.start].astype(np.int16)

        return np.concatenate(over_blocks(self.model, contexts, None, work, untried=True), -1)


@dataclass(frozen=True, eq=False)
class Explorer:
    """A behaviour for `rollout`: episodes take turns among the strategies."""

    strategies: tuple[Strategy, ...]

    @classmethod
    def of(cls, model: Model, draws: list[Model], rng: np.random.Generator) -> "Explorer":
        """Half of the strategies seek reach, as the paper does, and half seek value.

        Reach pays for seldom-visited steps, states and actions and ignores the rewards, so it finds what
        no reward points to. Value follows a draw of the model, hoping for much where little was seen, so
        its episodes go where a decision is still in doubt. Random actions test the runners-up on the way.
        """
        by_state, by_pair = model.visits.sum(2, keepdims=True), model.visits.sum(0)
        novelty = 1 / (1 + by_state) + 1 / (1 + by_pair)
        hope = (np.ptp(model.reward_range) or 1.0) * (~model.tried + 1 / np.sqrt(1 + by_state))

        def stakes() -> np.ndarray:
            """Random, to send the strategies to different places and to break ties."""
            return rng.exponential(size=by_state.shape) * rng.uniform(0.9, 1.1, model.visits.shape)

        strategies = []
        for turn, draw in enumerate(draws):
            noise = min(_DETOURS[turn % len(_DETOURS)] / len(by_state), 0.5)
            strategies += [
                Strategy(model, novelty * stakes(), False, _SLIPS),
                Strategy(draw, hope * stakes(), True, noise),
            ]
        return cls(tuple(strategies))

    def __call__(self, contexts: np.ndarray, ids: np.ndarray) -> Choose:
        horizon, n_states, n_actions = self.strategies[0].bonus.shape
        table, noise = np.empty((horizon, n_states, len(ids)), np.int16), np.empty((len(ids), 1))
        turns = ids % len(self.strategies)
        for turn in np.unique(turns):
            strategy, mine = self.strategies[turn], turns == turn
            table[..., mine], noise[mine] = strategy.actions(contexts[mine]), strategy.noise

        def choose(turn: Turn) -> np.ndarray:
            cases = turn.cases
            planned = table[turn.step, turn.states, cases, None] == np.arange(n_actions)
            return np.where(
                planned.any(1, keepdims=True), planned * (1 - noise[cases]) + noise[cases] / n_actions, 1
            )

        return choose
