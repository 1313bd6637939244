"""Fit three families, each from the last, and average them by their likelihood on held-out episodes."""

from dataclasses import dataclass

import numpy as np

from tailorplan._runtime.simd import WIDTH
from tailorplan.data.ranges import envelope
from tailorplan.learners.tabular.hierarchical.design import Design
from tailorplan.learners.tabular.hierarchical.inputs import Inputs
from tailorplan.learners.tabular.hierarchical.part import HierarchicalPart
from tailorplan.learners.tabular.hierarchical.posterior import Learned, Posterior
from tailorplan.learners.tabular.hierarchical.screening import screened
from tailorplan.learners.tabular.hierarchical.sweep import IDENTITY, LOGISTIC, SOFTMAX
from tailorplan.learners.tabular.hierarchical.task import Task
from tailorplan.learners.tabular.model import Part
from tailorplan.learners.tabular.oracle import CONTEXT_FREE, Fitted, Rows, Validation
from tailorplan.regression.columns import determines
from tailorplan.regression.plain import Link

_FAMILIES = (CONTEXT_FREE, "linear", "network")
_ROUNDS = (6, 8, 16)  # for each family
_CLOSING_ROUNDS = (2, 6)  # on all the episodes: without layers, and with
_WARM_ROUNDS = (5, 10)
_UNITS = WIDTH  # in each layer
_FEWEST_TO_HOLD_OUT = 20  # episodes in the fold
_FEWEST_FOR_A_NETWORK = 400  # rows
_MANY_SLOTS = 10_000

# The mixtures to weigh, and their prior odds. A linear fit already drops a context that does not matter.
_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0], *([0, 1 - share, share] for share in (0, 0.25, 0.5, 0.75, 1))])
_ODDS = np.array([0.5, 0.2, 1, 1, 1, 1, 1])
_LEAST_SHARE = 0.15

# Where curves have been found, more are likely to have been missed, so the network's draws are widened
# by what it gains on the linear family. That holds for transitions only: with rewards of little noise,
# a slight curve is a large gain.
_CHANCE_GAIN = 1.5  # held-out nats
_WIDER_PER_GAIN = 50  # for each nat a row
_WIDEST = 1.9


@dataclass(frozen=True, eq=False)
class _Warm:
    """A linear fit, and the layout that its effects refer to."""

    learned: Learned
    layout: np.ndarray
    link: int
    span: float


@dataclass(frozen=True, eq=False)
class _Average:
    families: list[Posterior]
    shares: np.ndarray
    validation: tuple[Validation, ...] = ()
    inflation: float = 1.0  # widens the network's draws


class HierarchicalOracle:
    """The default oracle. A warm start skips the context-free fit and the validation, and halves the rest."""

    def fit_transitions(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted:
        return _fit(Design(rows, rewards=False), SOFTMAX, 0.0, 1.0, seed, warm)

    def fit_rewards(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted:
        reward, design = rows.reward if len(rows.reward) else np.zeros(1), Design(rows, rewards=True)
        low, high = float(reward.min()), float(reward.max())
        # A censored row's stand-in is mixed with the edges' scores, which is exact only for a linear link.
        censored = (rows.edge < 0) & ~rows.at_horizon
        if (
            low < high
            and np.isin(reward, envelope(rows.reward, rows.case)).all()
            and not censored.any()
            and not determines(design.outcome * rows.horizon + rows.step, rows.reward)  # or a line is exact
        ):
            return _fit(design, LOGISTIC, low, high - low, seed, warm)
        if low == high:
            return _fit(design, IDENTITY, low, abs(low) or 1.0, seed, warm)
        span = (high - low) * float(((reward - low) / (high - low)).std())
        return _fit(design, IDENTITY, float(reward.mean()), span, seed, warm)


def _fit(design: Design, link: int, low: float, span: float, seed: int, earlier: Part | None) -> Fitted:
    rows, rng = design.rows, np.random.default_rng(seed)
    scaling = Inputs.fit(rows.contexts, screened(rows, design.rewards))
    task = Task(design, scaling(rows.contexts).T, link, ((rows.reward - low) / span).astype(np.float32))
    cases, inputs = np.unique(rows.case), len(scaling)
    if task.idle.all() or (design.rewards and not task.target.any()):  # nothing to explain
        average = _Average([Posterior(task, inputs, 0, rng)], np.ones(1))
    elif (start := _warm_start(earlier, rows, scaling, link, span)) is not None:
        linear = Posterior(task, inputs, 0, rng, start).fit(cases, _WARM_ROUNDS[0])
        network = _network(linear, cases, _WARM_ROUNDS[1])
        average = _Average([linear, *network], np.array([0.3, 0.7] if network else [1.0]))
    else:
        average = _stack(task, cases, rng, span)
    members = tuple(
        family.member(cases, average.inflation if family.units else 1.0)
        for family, share in zip(average.families, average.shares, strict=True)
        if share
    )
    linear = next(family for family in reversed(average.families) if not family.units)
    warm = _Warm(linear.learned(), _layout(rows, scaling), link, span) if linear.rounds else None
    varied = link == IDENTITY and task.target.any()
    lowest, highest = envelope(rows.reward, rows.case) if varied else (-np.inf, np.inf)
    part = HierarchicalPart(
        scaling, members, average.shares[average.shares > 0], rows.support.offsets, len(design.owner),
        design.phases, rows.prior * (not design.rewards), *design.substitutes(), link, low, span,
        ((lowest - low) / span, (highest - low) / span), warm,
    )  # fmt: skip
    return Fitted(part, average.validation)


def _warm_start(earlier: Part | None, rows: Rows, scaling: Inputs, link: int, span: float) -> Learned | None:
    warm = getattr(earlier, "warm", None)
    if warm is None or warm.link != link or not 0.5 < warm.span / span < 2:
        return None
    return warm.learned if np.array_equal(warm.layout, _layout(rows, scaling)) else None


def _layout(rows: Rows, scaling: Inputs) -> np.ndarray:
    return np.concatenate([rows.rank, rows.action_rank, scaling.column])


def _network(linear: Posterior, cases: np.ndarray, rounds: int) -> list[Posterior]:
    if linear.inputs == 1 or len(linear.task.target) < _FEWEST_FOR_A_NETWORK:
        return []
    network = Posterior(linear.task, linear.inputs, _UNITS, linear.rng, linear.learned())
    return [network.fit(cases, _affordable(linear.task, rounds))]


def _affordable(task: Task, rounds: int) -> int:
    """A network's rounds: half of these, where it has many slots and few rows for each."""
    return rounds // 2 if task.design.block > max(_MANY_SLOTS, len(task.target) / 2) else rounds


def _stack(task: Task, cases: np.ndarray, rng: np.random.Generator, span: float) -> _Average:
    """Weigh the families on one fold, then carry those that count on to all the episodes."""
    rows, inputs = task.design.rows, task.x.shape[1]
    held = cases[rows.fold[cases] == 0]
    validated = _FEWEST_TO_HOLD_OUT <= len(held) <= len(cases) / 2
    training = np.setdiff1d(cases, held) if validated else cases
    families = [Posterior(task, 1, 0, rng).fit(training, _ROUNDS[0])]
    if inputs > 1:
        families.append(Posterior(task, inputs, 0, rng, families[0].learned()).fit(training, _ROUNDS[1]))
        families += _network(families[1], training, _ROUNDS[2])
    if not validated:
        return _Average(families, np.array([[1.0], [0, 1.0], [0, 0.5, 0.5]][len(families) - 1]))

    tested = np.flatnonzero(rows.fold[rows.case] == 0)
    scores = np.array([family.score(held)[tested] for family in families])
    precision = families[-1].objective.precision
    possible = ~_WEIGHTS[:, len(families) if families[-1].layered else min(len(families), 2) :].any(1)
    mixtures = _WEIGHTS[possible, : len(families)]
    losses = np.array(
        [task.losses(np.tensordot(each, scores, 1), tested, precision).sum() for each in mixtures]
    )
    if task.link == IDENTITY:  # noise that was judged too low would make the weights too sure
        losses /= max(1, 2 * losses.min() / len(tested))
    gain = (losses[:3].min() - losses.min() - _CHANCE_GAIN) / len(tested)
    inflation = 1.0 if task.design.rewards else float(np.clip(1 + _WIDER_PER_GAIN * gain, 1, _WIDEST))
    belief = _ODDS[possible] * np.exp(losses.min() - losses)
    shares = belief @ mixtures / belief.sum()
    shares[shares < _LEAST_SHARE] = 0
    shares /= shares.sum()
    for family in np.compress(shares > 0, np.array(families)):
        family.fit(cases, _affordable(task, _CLOSING_ROUNDS[1]) if family.units else _CLOSING_ROUNDS[0])
    found = zip(
        _FAMILIES,
        (_held_out_loss(task, each, tested, span) for each in scores),
        shares.tolist(),
        strict=False,
    )
    return _Average(families, shares, tuple(Validation(*each) for each in found), inflation)


def _held_out_loss(task: Task, scores: np.ndarray, tested: np.ndarray, span: float) -> float:
    """Log loss for transitions, and squared error in the user's units for rewards."""
    weight = task.design.rows.weight
    if task.link == SOFTMAX:
        return float(task.losses(scores, tested, weight).sum() / weight[tested].sum())
    mean = scores[:, 0] if task.link == IDENTITY else Link("logistic")(scores[:, 0])
    return float(np.average((mean - task.target[tested]) ** 2, weights=weight[tested])) * span * span
