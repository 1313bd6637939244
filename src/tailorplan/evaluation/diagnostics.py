"""What an estimate rests on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.evaluation.analyses.balance import Balance, balance
from tailorplan.evaluation.analyses.calibration import Calibration, calibration
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.off_policy.history_test import HistoryTest
from tailorplan.off_policy.intervals import Contrast, Interval


@dataclass(frozen=True)
class Step:
    """The evidence at one step, or in all rows of an ongoing log."""

    step: Any  # as the log calls it
    rows: int
    matching: int  # rows in which the log took the policy's action
    effective: float  # the effective sample size of the weights that were used
    effective_per_decision: float
    uncovered: float  # the share of all cases with a positivity violation
    clipped: float  # the share of weight that was cut off
    largest_weight: float


@dataclass(frozen=True)
class Diagnostics:
    episodes: int
    clusters: int | None
    shared_by: str | None  # a column whose groups got their actions at once, and count as clusters too
    copies: int  # episodes that repeat another under a new id
    folds: int
    repeats: int
    memory: float  # the trace that was used: from 0 for marginal weights to 1 for per-decision ones
    marginal_bias: bool  # marginal weights disagreed with a longer trace
    markov: bool  # the state was assumed Markov; else the estimate adjusts for measurements and history
    marginal: Interval  # the value by each kind of weights
    per_decision: Interval
    model_value: float  # what the model alone predicts
    steps: tuple[Step, ...]
    history: tuple[HistoryTest, ...]
    balance: tuple[Balance, ...]
    rewards: Calibration | None
    transitions: Calibration | None
    estimated_propensities: float  # as a share of rows
    floored_propensities: float  # the share of rows whose estimated propensity was raised to the floor
    contradicted_propensities: bool
    censored: int  # episodes
    forbidden: int  # rows in which the policy's action is not permitted
    substituted: int  # rows at which the rule's action was not on offer, and the one that was stood in


def diagnose(evaluation: PolicyEvaluation, among: np.ndarray) -> Diagnostics:
    """For the episodes `among` (n,)."""
    cross_fitting, log, policy, forecast = (
        evaluation.cross_fitting,
        evaluation.rows,
        evaluation.policy,
        evaluation.forecast,
    )
    episodes, behaviour, sign = log.episodes, cross_fitting.behaviour, log.schema.sign
    inside, target, used = among[episodes.case], evaluation.targets[0], policy.scores[0]
    permitted = log.bare.permitted[np.arange(len(log)), target.action] & (target.action >= 0)
    floored = behaviour.estimated & (behaviour.propensity <= behaviour.floor * 1.001)
    marginal, per_decision = (
        evaluation.reported(Contrast.of([each]), among) for each in (evaluation.marginal, policy.per_decision)
    )
    offsets = cross_fitting.canonical.offsets[log.stage]
    units, starts = len(np.unique(log.unit[among])), used.scorer.nuisances.value[episodes.first, 0]
    return Diagnostics(
        episodes=int(among.sum()),
        clusters=None if episodes.cluster is None else units,
        shared_by=log.shared_by and log.shared_by[0],
        copies=int(among.sum()) - units if episodes.cluster is None else 0,
        folds=int(cross_fitting.splits[0].max()) + 1,
        repeats=len(cross_fitting.splits),
        memory=policy.trace,
        marginal_bias=policy.biased,
        markov=evaluation.markov,
        marginal=marginal,
        per_decision=per_decision,
        model_value=sign
        * (float(np.average(starts, weights=log.case_weight * among)) + cross_fitting.canonical.offset),
        steps=by_step(evaluation, among),
        history=evaluation.history,
        balance=balance(used, among),
        rewards=calibration(
            *(sign * (each + offsets)[inside] for each in (forecast.reward, episodes.reward))
        ),
        transitions=None
        if forecast.confidence is None or forecast.hit is None
        else calibration(forecast.confidence[inside], forecast.hit[inside]),
        estimated_propensities=float(behaviour.estimated[inside].mean()),
        floored_propensities=float(floored[inside].mean()),
        contradicted_propensities=behaviour.contradicted,
        censored=int(np.sum(episodes.cut_short(log.schema.follow_up) & among)),
        forbidden=int((~permitted & used.scorer.reachable)[inside].sum()),
        substituted=target.substituted,
    )


def by_step(evaluation: PolicyEvaluation, among: np.ndarray) -> tuple[Step, ...]:
    """Overlap, effective sample size and clipping at each stage."""
    log, used = evaluation.rows, evaluation.policy.scores[0]
    overlap, per_decision = used.overlap(among), evaluation.policy.per_decision.overlap(among)
    labels = (
        ["all"] if log.schema.ongoing else log.schema.space.step_labels(np.arange(len(log.stages))).tolist()
    )
    stages, weights = [rows[among[log.episodes.case[rows]]] for rows in log.stages], used.weights
    cut = weights.proposed - weights.capped
    return tuple(
        Step(
            step=labels[stage],
            rows=len(rows),
            matching=int(np.count_nonzero(used.scorer.ratio[rows])),
            effective=float(overlap.effective[stage]),
            effective_per_decision=float(per_decision.effective[stage]),
            uncovered=float(min(overlap.violated[stage], 1)),
            clipped=float(cut[rows].sum() / (weights.proposed[rows].sum() or 1)),
            largest_weight=float(np.max(weights.final[rows], initial=0)),
        )
        for stage, rows in enumerate(stages)
    )
