# ruff: noqa
# mypy: ignore-errors
"""What to try in a simulator, where a poor episode costs nothing but itself."""

from dataclasses import dataclass

import numpy as np

from tailorplan.environments.rollout import Choose
from tailorplan.lanes import padded
from tailorplan.model import Model
from tailorplan.oracles.pooled.knobs import K
from tailorplan.planning.induction import plan, unpaid


@dataclass(frozen=True, eq=False)
class Strategy:
    """Plan on one draw of the model, for its rewards plus a bonus or for the bonus alone."""

    model: Model
    bonus: np.ndarray  # (H, S, A)
    paid: bool
    noise: float  # the chance of a uniform action at each step

    def actions(self, contexts: np.ndarray) -> np.ndarray:
        """(H, S, n)."""
        tables = []
        for block in self.model.blocks(len(contexts)):
            mdps = self.model.mdps(contexts[padded(np.arange(block.start, block.stop))], untried=True)
            solution = plan(mdps if self.paid else unpaid(mdps), bonus=self.bonus)
            tables.append(solution.choices[..., : block.stop - block.start].astype(np.int16))
        return np.concatenate(tables, -1)


@dataclass(frozen=True, eq=False)
class Explorer:
    """A behaviour for `rollout`: episodes take turns among the strategies."""

    strategies: tuple[Strategy, ...]

    @classmethod
    def of(cls, model: Model, draws: list[Model], rng: np.random.Generator) -> "Explorer":
        """Some strategies seek reach, as the paper does, and the others value.

        Reach pays for seldom-visited steps, states and actions, and ignores the rewards, so it finds what
        no reward points to. Value follows a plausible model, so its episodes go where the decision is
        still in doubt; a random action now and then tests the runners-up on the way.
        """
        by_cell, by_state, by_pair = model.visits, model.visits.sum(2, keepdims=True), model.visits.sum(0)
        novelty = (1 + by_state) ** -K["xp"] + (1 + by_pair) ** -K["xp"] + K["xc"] * (1 + by_cell) ** -K["xp"]
        hope = np.ptp(model.reward_range) * ~model.tried
        strategies = []
        for turn, draw in enumerate(draws):
            # Random stakes send the strategies to different places, and break ties.
            stakes = rng.exponential(size=by_state.shape) * rng.uniform(
                1 - K["xs"], 1 + K["xs"], by_cell.shape
            )
            if turn % 8 < K["reach"] or np.ptp(model.reward_range) == 0:
                strategies.append(Strategy(draw, novelty * stakes, False, K["rnoise"]))
            else:
                strategies.append(
                    Strategy(
                        draw, hope * stakes, True, min(K["noise"] * (1 + turn % 2 * 2) / len(by_cell), 0.5)
                    )
                )
        return cls(tuple(strategies))

    def __call__(self, contexts: np.ndarray, ids: np.ndarray) -> Choose:
        horizon, n_states, n_actions = self.strategies[0].bonus.shape
        table, noise = np.empty((horizon, n_states, len(ids)), np.int16), np.empty((len(ids), 1))
        turns = ids % len(self.strategies)
        for turn in np.unique(turns):
            strategy, mine = self.strategies[turn], turns == turn
            table[..., mine], noise[mine] = strategy.actions(contexts[mine]), strategy.noise

        def choose(step: int, states: np.ndarray, cases: np.ndarray, mask: np.ndarray) -> np.ndarray:
            planned = table[step, states, cases, None] == np.arange(n_actions)
            return np.where(
                planned.any(1, keepdims=True), planned * (1 - noise[cases]) + noise[cases] / n_actions, 1
            )

        return choose
