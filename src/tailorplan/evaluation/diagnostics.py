"""What an estimate rests on."""

from dataclasses import dataclass

import numpy as np

from tailorplan.evaluation.calibration import Calibration
from tailorplan.evaluation.crossfit import Reading
from tailorplan.evaluation.history import HistoryTest
from tailorplan.evaluation.intervals import Interval
from tailorplan.evaluation.practice import Practice
from tailorplan.evaluation.weighting import Weights


@dataclass(frozen=True)
class Step:
    """The evidence at one step."""

    step: int  # as numbered in the log
    rows: int
    matching: int  # rows in which the log took the policy's action
    effective: float  # the effective sample size of the weights that were used
    effective_per_decision: float
    uncovered: float  # the share of all cases for which the log does not show what the policy leads to
    clipped: float  # the share of weight that was cut off
    largest_weight: float


@dataclass(frozen=True)
class Diagnostics:
    episodes: int
    clusters: int | None
    folds: int
    repeats: int
    memory: float  # of the weights that were used: from 0 for marginal ones to 1 for per-decision ones
    markov: bool  # False if the state visibly leaves out something that matters
    marginal: Interval  # the value by each kind of weights
    per_decision: Interval
    model_value: float  # what the model alone predicts
    steps: tuple[Step, ...]
    history: tuple[HistoryTest, ...]
    rewards: Calibration | None
    transitions: Calibration | None
    estimated_propensities: float  # as a share of rows
    floored_propensities: float  # the share of rows whose estimated propensity was raised to the floor
    contradicted_propensities: bool
    censored: int  # episodes
    forbidden: int  # rows in which the policy's action is not permitted


def by_step(practice: Practice, reading: Reading, used: Weights, per_decision: Weights) -> tuple[Step, ...]:
    """Overlap, effective sample size and clipping at each step."""
    agrees = reading.action == practice.episodes.action
    return tuple(
        Step(
            step=step + practice.schema.space.first_step,
            rows=len(rows),
            matching=int(agrees[rows].sum()),
            effective=float(used.effective[step]),
            effective_per_decision=float(per_decision.effective[step]),
            uncovered=float(min(used.uncovered[step], 1)),
            clipped=float(used.clipped[step]),
            largest_weight=float(np.max(used.of_rows[rows], initial=0)),
        )
        for step, rows in enumerate(practice.by_step)
    )
