"""Which steps share a model: those past the end of an export, and the ages of a programme with no end."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.model import Model, Part
from tailorplan.planning.induction import plan
from tailorplan.planning.mdps import Steps
from tailorplan.regression.columns import indicators, standardised
from tailorplan.regression.folds import group_kfold

_MOST_PERIODS = 16
_OLDEST = 0.1  # the share of the rows, at least, whose ages are pooled as the last period
_MOST_ROWS = 60_000
_MOST_CASES = 40_000_000  # over the model's edges, since each case's whole model is predicted
_MOST_MODIFIERS = 64  # of each kind
_FOLDS = 20
_EVIDENCE = 4.0  # held-out nats, beyond what the number of comparisons allows


@saveable("by-period")
@dataclass(frozen=True, eq=False)
class ByPeriod:
    """A part that was fitted with periods as its steps."""

    part: Part
    periods: np.ndarray  # (H,) each step's period

    @property
    def constant(self) -> bool:
        return getattr(self.part, "constant", False)

    def predict(self, contexts: np.ndarray) -> Steps:
        steps = self.part.predict(contexts)
        return Steps(steps.tables, steps.phases[self.periods])

    def draw(self, rng: np.random.Generator) -> "ByPeriod":
        return replace(self, part=self.part.draw(rng))


def export_periods(episodes: Episodes, horizon: int) -> np.ndarray:
    """(H,) a period for each step. Where censoring hides the last steps, they go on as the last one seen."""
    return np.arange(horizon).clip(max=episodes.step.max() if episodes.censored.any() else horizon)


def age_periods(episodes: Episodes) -> np.ndarray:
    """(H,) a period for each age, wider with age. The last stands for all later ages too."""
    oldest = int(np.quantile(episodes.step, 1 - _OLDEST, method="lower"))
    oldest = max(oldest, min(int(episodes.step.max()), 1))
    spread = np.geomspace(1, oldest + 1, _MOST_PERIODS).round() - 1
    starts = np.maximum(spread, np.arange(_MOST_PERIODS))
    return np.searchsorted(starts, np.arange(oldest + 1), side="right") - 1


def age_matters(model: Model, episodes: Episodes, seed: int) -> bool:
    """Whether age predicts, in held-out cases, the residuals of a `model` that is the same at all ages.

    Each pattern of age is tried alone, and times each action, state, and action's slope in the context.
    """
    periods, rng = age_periods(episodes), np.random.default_rng(seed)
    if len(periods) == 1:
        return False
    shuffled = rng.permutation(len(episodes))[: _MOST_CASES // len(model.support)]
    episodes = episodes.take(shuffled[: 1 + np.searchsorted(episodes.lengths[shuffled].cumsum(), _MOST_ROWS)])
    period, each = periods.take(episodes.step, mode="clip")[:, None], np.arange(periods[-1] + 1)
    ages = _centred(np.hstack([period == each, period < each, np.log1p(period)]))
    actions, states = (indicators(codes, _MOST_MODIFIERS) for codes in (episodes.action, episodes.state))
    contexts = _centred(episodes.contexts[:, :_MOST_MODIFIERS])[episodes.case]
    slopes = (_centred(actions)[:, :4, None] * contexts[:, None]).reshape(len(contexts), -1)
    modifiers = np.hstack([np.ones((len(ages), 1), np.float32), actions, states, contexts, slopes])
    fold = group_kfold(episodes.groups, _FOLDS, rng)[episodes.case]
    gains = [_held_out_gains(ages, modifiers, error, fold) for error in _residuals(model, episodes)]
    return bool(np.max(gains) > _EVIDENCE + np.log(np.size(gains)))


def _residuals(model: Model, episodes: Episodes) -> np.ndarray:
    """(3, m) what the model misses of each row's reward, of its ending, and of its next state's value."""
    support, found = model.support, np.zeros((3, len(episodes.step)))
    pair, arrival = episodes.state * support.n_actions + episodes.action, episodes.arrivals(support.n_states)
    ends, edge = np.append(model.terminal, True), support.find(pair, arrival)
    known = episodes.next_state != UNKNOWN
    for block in model.blocks(len(episodes)):
        rows = slice(episodes.first[block.start], episodes.last[block.stop - 1] + 1)
        x, case = episodes.contexts[block], episodes.case[rows] - block.start
        mdps, payments = model.mdps(x, untried=True), model.rewards.predict(x)[0]
        values, going = plan(mdps).values[0], mdps.probabilities[0] * ~ends[support.next_state, None]
        staying, paid, ahead = (
            support.per_pair(going * each)[pair[rows], case]
            for each in (1, payments, values[support.next_state])
        )
        # A censored row had not ended, and the next state's value is judged only where the case goes on.
        stays, given = ~known[rows] | ~ends[arrival[rows]], staying.clip(1e-9)
        found[0, rows] = episodes.reward[rows] - np.where(
            edge[rows] < 0, paid / given, payments[edge[rows], case]
        )
        found[1, rows] = stays - staying
        found[2, rows] = (known[rows] & stays) * (values[arrival[rows], case] - ahead / given)
    rounding = 1e-4 * np.abs(model.reward_range).max()
    return found * (np.abs(found) > [[rounding], [1e-4], [rounding / (1 - model.discount)]])


def _held_out_gains(
    ages: np.ndarray, modifiers: np.ndarray, error: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """For each product of the two, the nats gained on each fold by the other folds' slope for `error`."""
    error = (error / (error.std() or 1)).astype(np.float32)[:, None]
    scores = np.array([(ages * error)[fold == k].T @ modifiers[fold == k] for k in range(_FOLDS)])
    # The noise is taken as constant, as it varies between rows, or as it varies between folds: the largest.
    by_rows = (ages**2 * error**2).T @ modifiers**2, (ages**2).T @ modifiers**2
    variance = np.max([*by_rows, _FOLDS * scores.var(0, ddof=1)], 0) + 1e-9
    slopes = (scores.sum(0) - scores) / variance * _FOLDS / (_FOLDS - 1)
    return (slopes * scores - slopes**2 * variance / _FOLDS / 2).sum(0)


def _centred(columns: np.ndarray) -> np.ndarray:
    return standardised(columns, 6).astype(np.float32)
