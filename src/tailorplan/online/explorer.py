"""What to try in a simulator, where a poor episode costs nothing but itself."""

from dataclasses import dataclass

import numpy as np

from tailorplan.environments.recording import Turn
from tailorplan.environments.rollout import Choose
from tailorplan.learners.tabular.bound import FEWEST_TRIES
from tailorplan.learners.tabular.model import Model, over_blocks
from tailorplan.planning.induction import plan, unpaid
from tailorplan.planning.mdps import MDPs

_RANDOM_ACTIONS = (0.3, 1.0)  # in an episode, for the strategies that seek value
_EPSILON = 0.03  # the probability of one at each step, for those that seek reach
_ESCAPING = 16  # strategies
_OPTIMISM = 0.2  # of the rewards' range, for a pair of a model of counts


@dataclass(frozen=True, eq=False)
class Strategy:
    """Plan on a model, for its rewards plus a bonus or for the bonus alone."""

    model: Model
    bonus: np.ndarray  # (H, S, A)
    paid: bool
    noise: float  # the probability of a uniform action at each step

    def actions(self, contexts: np.ndarray) -> np.ndarray:
        """(H, S, n), or (H, S, 1) where all cases share a plan."""
        contexts = contexts[:1] if self.model.constant else contexts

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

        Reach is reward-free: a count-based bonus pays for seldom-visited steps, states and actions, so it
        finds what no reward points to. Value is posterior sampling with an optimistic bonus, so its episodes
        go where a decision is still uncertain. Epsilon-greedy actions test the runners-up on the way.
        A model of counts learns the same at every step, so a small bonus is enough, with a third of the
        random actions and one strategy for reach. The bonus differs by step, or episodes repeat one pair.
        """
        by_state, by_pair = model.visits.sum(2, keepdims=True), model.visits.sum(0)
        if model.constant:
            by_state = np.broadcast_to(by_state.sum(0), by_state.shape)
        novelty, span = 1 / (1 + by_state) + 1 / (1 + by_pair), np.ptp(model.reward_range) or 1.0

        def jitter() -> np.ndarray:
            """Random, to send the strategies to different places and to break ties."""
            return rng.exponential(size=by_state.shape) * rng.uniform(0.9, 1.1, model.visits.shape)

        def optimism() -> np.ndarray:
            if not model.constant:
                return span * (~model.tried + 1 / np.sqrt(1 + by_state)) * jitter()
            bonus = span * (~model.tried + _OPTIMISM / np.sqrt(1 + by_pair))
            return bonus * rng.uniform(0, 2, model.visits.shape)

        strategies, steps = [], len(by_state) * (3 if model.constant else 1)
        for turn, draw in enumerate(draws):
            if turn == 0 or not model.constant:
                strategies.append(Strategy(model, novelty * jitter(), False, _EPSILON))
            noise = min(_RANDOM_ACTIONS[turn % len(_RANDOM_ACTIONS)] / steps, 0.5)
            strategies.append(Strategy(draw, optimism(), True, noise))
        return cls(tuple(strategies))

    @classmethod
    def escaping(cls, model: Model, rng: np.random.Generator) -> "Explorer":
        """Every strategy seeks the pairs that were seldom tried, each in an order of its own."""
        due, shape = (FEWEST_TRIES - model.visits.sum(0)).clip(0), model.visits.shape
        bonuses = (due * rng.exponential(size=shape) for _ in range(_ESCAPING))
        return cls(tuple(Strategy(model, bonus, False, _EPSILON) for bonus in bonuses))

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
