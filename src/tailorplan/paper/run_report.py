"""The record of a run of one of the paper's methods, and whether its conditions were met."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table
from tailorplan.data.labels import Label, listed
from tailorplan.data.tags import saveable
from tailorplan.paper.run import Run
from tailorplan.paper.schedule import rounded


@saveable("paper-report")
@dataclass(frozen=True, eq=False, repr=False)
class PaperReport(Displayed):
    """`policy.report` after `learn`. Arrays follow the order of `policy.states` and `policy.actions`."""

    method: str
    loss: str
    budget: int
    episodes: int  # run in all
    contexts: int  # drawn in all, with or without an episode
    aimed: np.ndarray  # (H, S, A) the episodes that headed for each pair
    samples: np.ndarray  # (H, S, A) those that arrived, and were fitted
    reach: np.ndarray  # (H, S) the best probability of arriving; in KCDD and UCDD, the share of good contexts
    left_out: tuple[tuple[int, Label], ...]  # (step, state)
    short: tuple[tuple[int, Label, Label], ...]  # (step, state, action) with too few samples
    oracle_calls: int
    beta: float
    gamma: float | None
    epsilon: float  # of the schedule that gave the proportions
    prescribed: int  # the episodes in that schedule
    unmet: tuple[str, ...]  # the paper's conditions that do not hold
    warnings: tuple[str, ...]

    @property
    def conditions_met(self) -> bool:
        """Whether every condition of the paper's guarantee holds, of those that a run can check."""
        return not self.unmet

    def sheet(self) -> Sheet:
        title = (
            f"{self.method.upper()}, {self.loss} loss: {self.episodes:,} of {self.budget:,} episodes, "
            f"{self.contexts:,} contexts drawn, {self.oracle_calls:,} oracle calls."
        )
        gamma = "" if self.gamma is None else f", gamma {self.gamma:.3g}"
        rows = [
            (str(step), *(f"{n:,}" for n in (len(counts), aimed.sum(), counts.sum(), counts.min())))
            for step, (aimed, samples) in enumerate(zip(self.aimed, self.samples, strict=True))
            if len(counts := samples[aimed > 0])
        ]
        conditions = (
            "Its conditions were met, as far as a run can check. Its bound also needs the truth to lie "
            "in the oracle's class, and the constant in its sample sizes to be at most 1."
            if self.conditions_met
            else f"Its conditions were not met, so no guarantee holds: {'; '.join(self.unmet)}."
        )
        parts: list[str | Table] = [
            Table(("Step", "Pairs", "Episodes", "Samples", "Fewest in a pair"), rows),
            f"With beta {self.beta:.3g}{gamma}, the states left out (step, state) are: "
            f"{listed(self.left_out) or 'none'}.",
            *(f"Warning: {warning}" for warning in self.warnings),
            f"For epsilon {self.epsilon:g} the paper prescribes {rounded(self.prescribed)} episodes.",
            conditions,
        ]
        return Sheet(title, parts)


def report_on(run: Run) -> PaperReport:
    given, space, targets = run.settings, run.env.space, run.targets()
    short = tuple(
        (h, space.states[s], space.actions[a]) for h, s, a in np.argwhere(run.short & targets).tolist()
    )
    left_out = np.argwhere(run.states() & ~run.accepted).tolist()
    prescribed, sampled = _against_schedule(run)
    return PaperReport(
        method=given.method,
        loss=given.loss,
        budget=given.episodes,
        episodes=len(run.env),
        contexts=run.env.next_id + len(run.cases.states),
        aimed=run.aimed,
        samples=run.samples,
        reach=run.reach,
        left_out=tuple((h, space.states[s]) for h, s in left_out),
        short=short,
        oracle_calls=run.rewards.calls + run.transitions.calls,
        beta=run.beta,
        gamma=run.gamma,
        epsilon=run.paper_schedule().epsilon,
        prescribed=prescribed,
        unmet=_unmet(run, sampled),
        warnings=_warnings(run, short, sampled),
    )


def _against_schedule(run: Run) -> tuple[int, bool]:
    """The episodes that the paper prescribes, and whether every fit got the samples that it asks for."""
    paper, layers, allowed = run.paper_schedule(), run.states(), run.env.schema.allowed
    if paper.method == "ucdd":
        due, steps = paper.demand(), layers.any(1)
        return int(steps.sum()) * due.episodes, int(run.samples.sum((1, 2))[steps].min()) >= due.samples
    episodes, sampled, demand = 0, True, cache(paper.demand)
    for step, state in np.argwhere(layers & (run.accepted | (paper.method != "kcdd"))).tolist():
        due = demand() if paper.method == "kcdd" else demand(float(run.reach[step, state]), step)
        episodes += int(allowed[state].sum()) * due.episodes
        sampled &= int(run.samples[step, state, allowed[state]].min()) >= due.samples
    return episodes, sampled


def _unmet(run: Run, sampled: bool) -> tuple[str, ...]:
    given, paper, episodes = run.settings, run.paper_schedule(), run.env.log.episodes
    tested = paper.method in ("kcdd", "ucdd")
    broken = {
        "there are fewer samples than it asks for": not sampled,
        "no `epsilon` was given": given.epsilon is None,
        "the `dimension` of the oracle's class was not given": given.dimension is None,
        "beta or gamma is above its value": tested
        and (run.beta > paper.beta or (run.gamma or 0) > paper.gamma),
        "AGC drew too few contexts": tested and len(run.cases.states) < run.schedule().test_contexts,
        "rewards lie outside [0, 1]": episodes.reward.min() < 0 or episodes.reward.max() > 1,
        "the start state varies": run.env.schema.space.start is None,
        "some episodes were cut short": episodes.censored.any(),
        "the labels are noisy under absolute loss": run.noisy,
        "rewards are discounted": run.env.schema.discount < 1,
    }
    return tuple(reason for reason, holds in broken.items() if holds)


def _warnings(run: Run, short: tuple, sampled: bool) -> tuple[str, ...]:
    found = {
        f"{len(short):,} pairs (step, state, action) have too few samples: {listed(short, 4)}. The policy is "
        "usable, with the default oracle's fits there, and `decide` flags their states. "
        "Give more `episodes`.": short,
        "No state passed the test of `beta` and `gamma`, so nothing was learned. Lower them.": (
            not run.accepted.any()
        ),
        f"The {' and '.join(sorted(run.noisy))} look noisy. Absolute loss fits their median and planning "
        "needs their mean, so the policy may be wrong with any number of episodes. "
        "Use loss='squared'.": run.noisy,
        f"For {run.empty_rows:,} pairs the oracle gave some contexts no next state at all, so these lead to "
        "the sink.": run.empty_rows,
        f"The budget ran out before the paper's schedule for epsilon {run.settings.epsilon} was complete.": (
            run.settings.epsilon is not None and not sampled
        ),
    }
    return tuple(warning for warning, holds in found.items() if holds)
