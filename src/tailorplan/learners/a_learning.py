"""A-learning (Murphy, 2003; Robins, 2004): regress what followed each action on the action's residual.

    return from a row = level(history) + Σₐ (1[a] - p(a | history)) contrastₐ(history) + luck + noise

The contrasts are right if either the level or the behaviour policy p is. They are shared by the steps unless
the data shows a difference. Later rows' regrets are added back, so that each return is that of the best
later actions. Luck is what the measurements' innovations explain, and only lessens the noise.
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.situations import Situations
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.learners.action_inputs import action_columns, action_relevance, dense_inputs
from tailorplan.learners.precedent import Precedent
from tailorplan.regression.regressor import Regression, fit_regression

_ROUNDS = ((3, 3), (3, 4), (5, 7))  # of the search for the level and for the contrasts, in each pass
_FULL_RETURNS = 8  # the longest horizon at which returns are not cut short by a fitted value
_TRACE = 0.88
_HOPELESS = 2.0  # log odds of being censored


@saveable("backward")
@dataclass(frozen=True, eq=False)
class Backward:
    value: Regression  # of the history
    contrasts: Regression  # of the history and then `action_columns`

    def advantages(self, at: Situations) -> np.ndarray:
        return _by_action(self.contrasts, at.features, at.permitted.shape[1])

    def level(self, at: Situations) -> np.ndarray:
        return self.value.predict(at.features)


class Returns:
    """The logged returns, and their parts.

    guess (m,): the rows' values by another way. They stand in for censored futures until a level is fitted.
    """

    def __init__(
        self, rows: Transitions, precedent: Precedent, innovations: np.ndarray, guess: np.ndarray, seed: int
    ) -> None:
        history, self.rows, self.seed = rows.history, rows, seed
        self.probabilities, actions = precedent.probabilities(rows.at), action_columns(history.n_actions)
        self.open = precedent.open(rows.at, self.probabilities)
        self.innovations, self.taken = innovations, (np.arange(len(rows.x)), rows.episodes.action)
        self.gates = (actions[rows.episodes.action] - self.probabilities @ actions).astype(np.float32)
        self.carried = _carried(rows, self.gates, seed)
        self.weight = rows.weight * self.carried
        self.trace = 1.0 if history.horizon <= _FULL_RETURNS and not history.ongoing else _TRACE
        self.level, self.guess, self.luck = guess, guess, np.zeros(len(guess))

    def targets(self, advantages: np.ndarray, trace: float) -> np.ndarray:
        """(m,) each row's return, had the later actions been the best, and their luck average."""
        rows, y = self.rows, self.rows.episodes.reward.copy()
        value = self.level + (advantages + self.open).max(1)
        expected = self.level + advantages[self.taken] + self.luck
        for here in reversed(rows.by_step):
            after = here[rows.followed[here]] + 1
            y[after - 1] += rows.schema.discount * (
                value[after] + trace * self.carried[after] * (y[after] - expected[after])
            )
        return y

    def regrets(self, advantages: np.ndarray) -> np.ndarray:
        """(m,) how far each logged action falls short of the best."""
        return (advantages + self.open).max(1) - advantages[self.taken]

    def regress(self, x: np.ndarray, y: np.ndarray, relevance: np.ndarray, rounds: int) -> Regression:
        """Fit returns, which overlap within an episode."""
        repeats = min(len(x) / len(self.rows.episodes), 1 / (1 - _TRACE)) ** 0.5
        return fit_regression(
            x, y, self.weight, relevance=relevance, repeats=repeats, rounds=rounds, seed=self.seed
        )

    def fit_level(self, y: np.ndarray, advantages: np.ndarray, rounds: int) -> None:
        """It also reads what the episode's earlier rows should have brought, and has not been paid yet."""
        episodes, relevance = self.rows.episodes, self.rows.history.relevance
        owed = episodes.before(self.luck - self.regrets(advantages) - episodes.reward)
        x = np.hstack([self.rows.x, np.column_stack([owed, self.guess])], dtype=np.float32)
        rest = y - advantages[self.taken] - self.luck
        self.level = self.regress(x, rest, np.r_[relevance, [0.2 * relevance.sum()] * 2], rounds).predict(x)
        self.unexplained, self.precisions = y - self.level, self.precision(rest - self.level)
        self.variance = float(np.average((rest - self.level) ** 2, weights=self.weight + 1e-12))

    def fit_contrasts(self, rounds: int, part: np.ndarray | None = None) -> Regression:
        """Fit what the level leaves: on the episodes `part`, or else on all, and then renew the luck too."""
        history, lucky = self.rows.history, self.innovations.shape[1]
        rows = slice(None) if part is None else self.rows.episodes.rows(part)
        x = np.hstack([self.rows.x[rows], self.gates[rows], self.innovations[rows]], dtype=np.float32)
        relevance = np.r_[history.relevance, action_relevance(history.n_actions), np.full(lucky, 0.5 / lucky)]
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
        of_luck = (fit.source >= x.shape[1] - lucky).any(1)
        if part is None:
            self.luck = fit.only(of_luck).predict(x)
        return fit.only(~of_luck)

    def precision(self, residual: np.ndarray) -> np.ndarray:
        """(m,) the weights, over the residuals' variance at each step."""
        step, squares = self.rows.episodes.step, self.weight * residual**2
        overall = squares.sum() / (self.weight.sum() + 1e-12) + 1e-300
        variance = (np.bincount(step, squares) + 20 * overall) / (np.bincount(step, self.weight) + 20)
        return self.weight / np.maximum(variance, 0.1 * overall)[step]


def fit_backward(returns: Returns) -> Backward:
    rows, advantages = returns.rows, np.zeros_like(returns.probabilities)
    for turn, (for_level, for_contrasts) in enumerate(_ROUNDS):
        returns.fit_level(returns.targets(advantages, returns.trace if turn else 1.0), advantages, for_level)
        contrasts = returns.fit_contrasts(for_contrasts)
        advantages = _by_action(contrasts, rows.x, advantages.shape[1])
        advantages -= (advantages * returns.probabilities).sum(1, keepdims=True)
    best = returns.targets(advantages, returns.trace) + returns.regrets(advantages) - returns.luck
    return Backward(returns.regress(rows.x, best, rows.history.relevance, 3), contrasts)


def _carried(rows: Transitions, gates: np.ndarray, seed: int) -> np.ndarray:
    """(m,) how many rows each stands for. A censored one had not ended, so like ones that went on stand in.

    Where hardly any went on, the rows that ended would tell a false tale, and are left out too.
    """
    if not rows.lost.any():
        return np.ones(len(gates))
    x, at_risk = np.hstack([rows.x, gates]), rows.weight * (rows.followed | rows.lost)
    log_odds = fit_regression(x, rows.lost, at_risk, logistic=True, rounds=4, seed=seed).predict(x)
    known = ~rows.lost & (rows.final | (log_odds < _HOPELESS))
    return known * (1 + np.exp(log_odds.clip(max=_HOPELESS)) * rows.followed)


def _by_action(contrasts: Regression, x: np.ndarray, n_actions: int) -> np.ndarray:
    """(m, A) each term is a gate times a function of the history, so each gate's terms are summed alone."""
    actions, width = action_columns(n_actions), x.shape[1]
    effects, gates = np.zeros((actions.shape[1], len(x))), contrasts.source.max(1, initial=0)
    for gate in np.unique(gates):
        effects[gate - width] = contrasts.only(gates == gate).holding(gate, 1.0).predict(x)
    return (actions @ effects).T
