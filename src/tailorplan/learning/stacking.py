"""Fit each way to get action values that suits the log, and weigh them on held-out episodes."""

from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.regression.folds import deal
from tailorplan.regression.regressor import fit_regression
from tailorplan.values.backward.contrasts import Returns, fit_backward
from tailorplan.values.blend import Blend, Member, Wrapped
from tailorplan.values.precedent import Precedent
from tailorplan.values.rows import LoggedRows, action_columns, action_relevance
from tailorplan.values.simulated.dynamics import fit_dynamics
from tailorplan.values.simulated.oracles import Oracles
from tailorplan.values.simulated.planning import ROUGH, THOROUGH, plan
from tailorplan.values.tabular.fitting import FitReport, fit_model

_MOST_ROWS = 200_000
_TRIAL_ROWS = 6_000  # that a member is fitted to, for its trial on the other half
_FEWEST_TO_HOLD_OUT = 60  # episodes
_BELIEF = {"simulated": 0.6, "backward": 0.4, "tabular": 0.5}
_DOUBT = 0.4  # the standard deviation of a weight, before the evidence
_LEAST_WEIGHT = 0.08
_MEANINGS = {
    "simulated": "fits one step from the history, and plans by simulation",
    "backward": "fits the actions' contrasts on what followed them",
    "tabular": "fits moves between states from the context, and plans exactly",
}


@saveable("blend-report")
@dataclass(frozen=True, repr=False)
class BlendReport(Displayed):
    """How a policy that reads history was learned."""

    episodes: int
    weights: dict[str, float]  # of each way that was tried
    held_out: bool  # False if there were too few episodes to weigh the ways by evidence
    reason: str  # why the state alone would not do
    tabular: FitReport | None = None

    def sheet(self) -> Sheet:
        rows = [(way, _MEANINGS[way], f"{weight:.0%}") for way, weight in self.weights.items()]
        basis = "their fit to held-out episodes" if self.held_out else "default, since the log is short"
        said = f"It reads each case's rows so far, because {self.reason}. The ways are weighed by {basis}."
        parts: list[str | Table] = [said, Table(("Way", "What it does", "Weight"), rows)]
        return Sheet(
            f"Fitted to {self.episodes:,} episodes.",
            parts + (self.tabular.sheet().parts if self.tabular else []),
        )


def fit_blend(
    schema: Schema,
    episodes: Episodes,
    oracle: Any,
    seed: int,
    reason: str,
    tabular: tuple[Any, FitReport] | None,
) -> tuple[Blend, BlendReport]:
    """tabular: the model by state and its report, if the log has states."""
    rng, oracles, total = np.random.default_rng(seed), Oracles.of(oracle), len(episodes)
    episodes = episodes.take(_sample(episodes, np.arange(total), _MOST_ROWS, rng))
    rows = LoggedRows.of(schema, episodes, History.learn(schema, episodes))
    side_by_side: Any = (
        in_threads if oracle is None else map
    )  # an estimator need not be safe in threads
    with progress.task("Fitting", 3) as advance:
        precedent, step = side_by_side(
            call, [partial(Precedent.fit, rows, seed), partial(fit_dynamics, rows, oracles, seed)]
        )
        advance()
        returns = Returns(rows, precedent, step.innovations(rows), seed)
        backward, simulated = side_by_side(
            call,
            [
                partial(fit_backward, returns),
                lambda: plan(step, rows, precedent, THOROUGH, seed, plan(step, rows, precedent, ROUGH, seed)),
            ],
        )
        members: dict[str, Member] = {"simulated": simulated, "backward": backward}
        if tabular is not None:
            members["tabular"] = Wrapped(tabular[0])
        advance()

        def trial(part: np.ndarray) -> list[Member]:
            """The members, fitted to these episodes alone."""
            some = rows.take(part)
            again = fit_dynamics(some, oracles, seed, step.variables)
            found = [
                plan(again, some, precedent, ROUGH, seed),
                replace(backward, contrasts=returns.fit_contrasts(5, part)),
            ]
            if tabular is not None:
                found.append(Wrapped(fit_model(schema, some.episodes, oracle, seed, cautious=False)[0]))
            return found

        belief = np.array([_BELIEF[way] for way in members])
        weights, fold = belief / belief.sum(), deal(episodes.groups, 2, rng)
        if held_out := bool(np.bincount(fold, minlength=2).min() >= _FEWEST_TO_HOLD_OUT / 2):
            parts = [_sample(episodes, np.flatnonzero(fold == k), _TRIAL_ROWS, rng) for k in range(2)]
            unseen = np.empty((len(members), *returns.probabilities.shape))
            for k, tried in enumerate(side_by_side(trial, parts)):
                others = fold[episodes.case] != k
                at = rows.at.take(others)
                unseen[:, others] = [member.advantages(at) for member in tried]
            weights = _weigh(returns, unseen, weights)
        advance()
    used = weights > 0
    if tabular is not None:
        used[-1] = True  # `Policy.model` needs it
    kept = tuple(member for member, on in zip(members.values(), used, strict=True) if on)
    blend = Blend(
        rows.history, precedent, kept, weights[used], _immediate(rows, seed), _errors(returns, precedent)
    )
    shares = dict(zip(members, weights.tolist(), strict=True))
    return blend, BlendReport(total, shares, held_out, reason, tabular and tabular[1])


def _weigh(returns: Returns, advantages: np.ndarray, belief: np.ndarray) -> np.ndarray:
    """Regress the returns on the members' held-out advantages (members, m, A), with weights kept positive.

    The returns add back later regrets, which depend on the weights, so this is repeated.
    """
    from scipy.optimize import nnls

    advantages = advantages - (advantages * returns.probabilities).sum(2, keepdims=True)
    x, weights = advantages[:, *returns.taken].T, belief
    for _ in range(3):
        blended = np.tensordot(weights, advantages, 1)
        returns.fit_level(returns.targets(blended, returns.trace), blended, 2)
        y, precision = returns.unexplained - returns.luck, returns.precisions
        residual = y - x @ weights
        # Heavy rows are often noisy ones too, so the evidence is scaled by its sandwich variance.
        size = (x * x).sum(1) * precision
        scale = np.sqrt(precision * size.sum() / (size @ (precision * residual**2) + 1e-300))
        design = np.vstack([x * scale[:, None], np.eye(len(belief)) / _DOUBT])
        weights = nnls(design, np.append(y * scale, belief / _DOUBT))[0]
        weights = weights / weights.sum() if weights.any() else belief
    weights = np.where(weights < _LEAST_WEIGHT, 0, weights)
    return weights / weights.sum()


def _sample(episodes: Episodes, among: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """As many of the episodes `among` as have about this many rows."""
    shuffled = rng.permutation(among)
    return np.sort(shuffled[np.cumsum(episodes.lengths[shuffled]) - episodes.lengths[shuffled] < rows])


def _immediate(rows: LoggedRows, seed: int) -> Any:
    history, some = rows.history, slice(None, None, len(rows.x) // 10_000 + 1)
    x = np.hstack([rows.x[some], action_columns(history.n_actions)[rows.episodes.action[some]]])
    relevance = np.append(
        history.relevance / history.relevance.sum(), action_relevance(history.n_actions) / 2
    )
    return fit_regression(
        x, rows.episodes.reward[some], rows.weight[some], relevance=relevance, rounds=4, seed=seed
    )


def _errors(returns: Returns, precedent: Precedent) -> np.ndarray:
    """(A, 1 + present features). The slopes share the variance of a few, since most are found to be 0."""
    slopes = int(returns.rows.history.present.sum())
    shares = np.append(1.0, np.full(slopes, min(1, 3 / slopes)))
    return np.sqrt(returns.variance * shares / (precedent.totals[:, None] + 1))
