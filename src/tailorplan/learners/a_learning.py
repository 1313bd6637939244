"""A-learning (Murphy, 2003; Robins, 2004): regress what followed each action on the action's residual.

    return from a row = level(history) + Σₐ (1[a] - p(a | history)) contrastₐ(history) + control + noise

The contrasts are right if either the level or the behaviour policy p is. They are shared by the steps unless
the data shows a difference. Later rows' regrets are added back, so that each return is that of the best
later actions. The control variate is what the measurements' innovations explain, and only lowers variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_inputs import action_columns, action_relevance, dense_inputs
from tailorplan.learners.block_average import BlockAverage
from tailorplan.learners.critic import long_trace, regress_returns
from tailorplan.learners.model_based.reduction import ModelBased
from tailorplan.learners.protocol import Duelling
from tailorplan.learners.shared_nuisances import nuisances_of
from tailorplan.off_policy.probabilities import among_open
from tailorplan.regression.regressor import Regression, fit_regression

_ROUNDS = ((3, 3), (3, 4), (5, 7))  # of the search for the level and for the contrasts, in each pass


@saveable("backward")
@dataclass(frozen=True, eq=False)
class Contrasts(Duelling):
    value: Regression  # of the history
    contrasts: Regression  # of the history and then `action_columns`

    def advantages(self, obs: Observations) -> np.ndarray:
        return _by_action(self.contrasts, obs.features, obs.permitted.shape[1])

    def level(self, obs: Observations) -> np.ndarray:
        return self.value.predict(obs.features)


@dataclass(frozen=True)
class ALearning:
    model: ModelBased  # for the innovations, and the values of censored futures
    name: str = "a-learning"
    prior_weight: float = 0.3
    family: str = "model"

    def fit(self, rows: Transitions, seed: int) -> Contrasts:
        """A training fold gets contrasts of its own, and shares the whole log's level."""
        returns, whole = (rows.whole or rows).shared(self._fit, seed)
        return (
            whole if rows.whole is None else replace(whole, contrasts=returns.fit_contrasts(5, rows.places))
        )

    def continuation(self, fit: Contrasts, rows: Transitions, seed: int) -> BlockAverage:
        return BlockAverage(self, fit, rows, seed)

    def _fit(self, rows: Transitions, seed: int) -> tuple["Returns", Contrasts]:
        guess = np.mean([each.level(rows.obs) for each in self.model.rough_plans(rows, seed)], 0)
        returns = Returns(rows, self.model.dynamics(rows, seed).innovations, guess, seed)
        return returns, _fit_in_passes(returns)


class Returns:
    """The logged returns, and their parts.

    guess (m,): the rows' values by another way. They stand in for censored futures until a level is fitted.
    """

    def __init__(self, rows: Transitions, innovations: np.ndarray, guess: np.ndarray, seed: int) -> None:
        history, self.rows, self.seed = rows.history, rows, seed
        self.nuisances, actions = nuisances_of(rows, seed), action_columns(history.n_actions)
        # Given any probability, an action that is never taken would have a contrast that fits the level.
        self.open, probabilities = self.nuisances.open, self.nuisances.probabilities
        self.probabilities = among_open(probabilities, np.isfinite(self.open))
        self.innovations, self.taken = innovations, (np.arange(len(rows.x)), rows.episodes.action)
        self.gates = (actions[rows.episodes.action] - self.probabilities @ actions).astype(np.float32)
        self.weight = rows.weight * self.nuisances.censoring_weight
        self.trace = long_trace(rows)
        self.level, self.guess, self.control_variate = guess, guess, np.zeros(len(guess))

    def targets(self, advantages: np.ndarray, trace: float) -> np.ndarray:
        """(m,) each row's return, had the later actions been the best, and their innovations 0."""
        value = self.level + (advantages + self.open).max(1)
        return self.nuisances.returns(
            self.rows, value, self.level + advantages[self.taken] + self.control_variate, trace
        )

    def regrets(self, advantages: np.ndarray) -> np.ndarray:
        """(m,) how far each logged action falls short of the best."""
        return (advantages + self.open).max(1) - advantages[self.taken]

    def regress(self, x: np.ndarray, y: np.ndarray, relevance: np.ndarray, rounds: int) -> Regression:
        return regress_returns(self.rows, x, y, self.weight, relevance, rounds, self.seed)

    def fit_level(self, y: np.ndarray, advantages: np.ndarray, rounds: int) -> None:
        """It also reads the episode's earlier effects that no reward has shown yet, for delayed rewards."""
        episodes, relevance = self.rows.episodes, self.rows.history.relevance
        delayed = episodes.before(self.control_variate - self.regrets(advantages) - episodes.reward)
        x = np.hstack([self.rows.x, np.column_stack([delayed, self.guess])], dtype=np.float32)
        rest = y - advantages[self.taken] - self.control_variate
        self.level = self.regress(x, rest, np.r_[relevance, [0.2 * relevance.sum()] * 2], rounds).predict(x)
        self.unexplained = y - self.level
        self.precisions = self.nuisances.precision(self.rows, rest - self.level)

    def fit_contrasts(self, rounds: int, part: np.ndarray | None = None) -> Regression:
        """Fit the level's residuals on the rows `part`, or else on all, which renews the control variate."""
        history, n_controls = self.rows.history, self.innovations.shape[1]
        rows = slice(None) if part is None else part
        x = np.hstack([self.rows.x[rows], self.gates[rows], self.innovations[rows]], dtype=np.float32)
        relevance = np.r_[
            history.relevance, action_relevance(history.n_actions), np.full(n_controls, 0.5 / n_controls)
        ]
        gates = np.arange(x.shape[1]) >= history.width
        fit = fit_regression(
            x,
            self.unexplained[rows],
            self.precisions[rows],
            relevance=relevance,
            gates=gates,
            dense=dense_inputs(history),
            rounds=rounds,
            seed=self.seed,
        )
        of_controls = (fit.source >= x.shape[1] - n_controls).any(1)
        if part is None:
            self.control_variate = fit.only(of_controls).predict(x)
        return fit.only(~of_controls)


def _fit_in_passes(returns: Returns) -> Contrasts:
    rows, advantages = returns.rows, np.zeros_like(returns.probabilities)
    for turn, (for_level, for_contrasts) in enumerate(_ROUNDS):
        returns.fit_level(returns.targets(advantages, returns.trace if turn else 1.0), advantages, for_level)
        contrasts = returns.fit_contrasts(for_contrasts)
        advantages = _by_action(contrasts, rows.x, advantages.shape[1])
        advantages -= (advantages * returns.probabilities).sum(1, keepdims=True)
    best = returns.targets(advantages, returns.trace) + returns.regrets(advantages) - returns.control_variate
    return Contrasts(returns.regress(rows.x, best, rows.history.relevance, 3), contrasts)


def _by_action(contrasts: Regression, x: np.ndarray, n_actions: int) -> np.ndarray:
    """(m, A) each term is a gate times a function of the history, so each gate's terms are summed alone."""
    actions, width = action_columns(n_actions), x.shape[1]
    effects, gates = np.zeros((actions.shape[1], len(x))), contrasts.source.max(1, initial=0)
    for gate in np.unique(gates):
        effects[gate - width] = contrasts.only(gates == gate).holding(gate, 1.0).predict(x)
    return (actions @ effects).T
