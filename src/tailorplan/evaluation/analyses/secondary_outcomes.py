"""At what cost: other outcomes under the same policy, and curves by step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.labels import Label, listed
from tailorplan.errors import InputError
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation, possible_sums
from tailorplan.off_policy.doubly_robust import Scores
from tailorplan.off_policy.intervals import ALPHA, Contrast, Interval, paired, ratio

MOST_ACTIONS = 12
"""Nothing is worked out unasked for more actions than this."""
_MOST_NUMBERS = 4_000_000
_MOST_POINTS = 24
Bounds = tuple[float, float]


@dataclass(frozen=True)
class Change:
    """One outcome's mean per case, under the policy and as it was.

    Attributes:
        policy: Under the policy.
        logged: Under logged practice, or under the `baseline` if one was given.
        difference: The first less the second, paired. Its sign does not say which is better.
        ratio: The first over the second. It is not known unless the second is clear of 0.
    """

    policy: Interval
    logged: Interval
    difference: Interval
    ratio: Interval

    def __str__(self) -> str:
        return "\n".join(f"{name:11}{each}" for name, each in vars(self).items())


@dataclass(frozen=True, eq=False)
class Outcome:
    """What each of m rows adds to a case's outcome."""

    cells: np.ndarray  # (m,)
    possible: Bounds  # of a case's sum
    unseen: np.ndarray  # (m,) the share of each cell that rests on no uncensored rows like its own


def other_outcomes(
    evaluation: PolicyEvaluation, among: np.ndarray, rival: PolicyEvaluation | None
) -> dict[str, Change]:
    """The sums of the log's other outcomes."""
    outcomes = evaluation.cross_fitting.log.outcomes
    return _sums(evaluation, among, rival, list(outcomes), outcomes.__getitem__)


def amount_given(
    evaluation: PolicyEvaluation, among: np.ndarray, rival: PolicyEvaluation | None
) -> Change | None:
    """The sum of the amounts, where the actions are such."""
    amounts = evaluation.rows.episodes.amount
    return None if amounts is None else _sums(evaluation, among, rival, [0], lambda _: amounts)[0]


class ActionUse(dict[Label, Change]):
    """How often a case gets each action. Of many, it lists those whose use changes most.

    Each costs one more outcome to estimate, so any other is worked out when it is looked up.
    """

    def __init__(
        self, evaluation: PolicyEvaluation, among: np.ndarray, rival: PolicyEvaluation | None
    ) -> None:
        self._about, rows = (evaluation, among, rival), evaluation.rows
        inside, count = among[rows.episodes.case], len(rows.schema.space.actions)
        before = rows.episodes.action if rival is None else rival.targets[0].action
        ours, theirs = (
            np.bincount(each[inside & (each >= 0)], minlength=count)
            for each in (evaluation.targets[0].action, before)
        )
        moved = np.argsort(-np.abs(ours - theirs), kind="stable")[:MOST_ACTIONS]
        super().__init__(self._of(sorted(moved.tolist())))

    def __missing__(self, action: Label) -> Change:
        actions = self._about[0].rows.schema.space.actions
        if action not in actions:
            raise KeyError(action)
        return self._of([actions.index(action)])[action]

    def _of(self, positions: list[int]) -> dict[Label, Change]:
        rows = self._about[0].rows
        found = _sums(*self._about, positions, lambda action: (rows.episodes.action == action) * 1.0)
        return {rows.schema.space.actions[position]: each for position, each in found.items()}


def curve(
    evaluation: PolicyEvaluation,
    among: np.ndarray,
    rival: PolicyEvaluation | None,
    outcome: str | None,
    state: Any,
) -> dict[Any, Change]:
    """A mean at each step, or at evenly spaced ones of a long horizon. See `Estimate.curve`."""
    rows, schema, step = evaluation.rows, evaluation.rows.schema, evaluation.rows.episodes.step
    if schema.ongoing:
        raise InputError("An ongoing log has no steps to draw a curve over. Use `other_outcomes`.")
    column, lasting = _by_row(evaluation, outcome, state)
    bounds = min(np.nanmin(column), 0), max(np.nanmax(column), 0)
    column, unseen = evaluation.cross_fitting.canonical.completion.outcome(column)
    steps = np.unique(np.linspace(0, schema.space.horizon - 1, _MOST_POINTS).round().astype(int))

    def at(point: int) -> Outcome:
        counted = step < point if lasting else step == point
        return Outcome(column * counted / schema.discount**rows.stage, bounds, unseen * counted)

    return dict(
        zip(
            schema.space.step_labels(steps).tolist(),
            changes(evaluation, among, steps, at, rival),
            strict=True,
        )
    )


def _by_row(evaluation: PolicyEvaluation, outcome: str | None, state: Any) -> tuple[np.ndarray, bool]:
    """What a curve counts (m,), and whether it still counts at later steps."""
    schema, episodes = evaluation.rows.schema, evaluation.rows.episodes
    if state is not None:
        if outcome is not None:
            raise InputError("A curve is of an `outcome` or of a `state`. Give one of them.")
        position = schema.space.state_index(state)[0]
        terminal = bool(schema.space.is_terminal[position])
        return ((episodes.next_state if terminal else episodes.state) == position) * 1.0, terminal
    known = {
        schema.names.reward: schema.sign * evaluation.cross_fitting.canonical.rewards
    } | evaluation.cross_fitting.log.outcomes
    if outcome is not None and outcome not in known:
        raise InputError(
            f"The log has no outcome {outcome!r}, only {listed(known)}. Name it in `read_log`'s `outcomes`."
        )
    return np.ones(len(episodes.step)) if outcome is None else known[outcome], False


def _sums(
    evaluation: PolicyEvaluation,
    among: np.ndarray,
    rival: PolicyEvaluation | None,
    keys: Sequence[Any],
    column: Callable[[Any], np.ndarray],
) -> dict[Any, Change]:
    def at(key: Any) -> Outcome:
        completed, unseen = evaluation.cross_fitting.canonical.completion.outcome(cells := column(key))
        return Outcome(completed, possible_sums(evaluation.rows, cells), unseen)

    return dict(zip(keys, changes(evaluation, among, keys, at, rival), strict=True))


def changes(
    evaluation: PolicyEvaluation,
    among: np.ndarray,
    keys: Any,
    at: Callable[[Any], Outcome],
    rival: PolicyEvaluation | None = None,
    alpha: float = ALPHA,
) -> Iterator[Change]:
    """For each key's outcome, a few at a time: against logged practice, or else against a `rival`."""
    size = max(_MOST_NUMBERS // len(evaluation.rows), 1)
    for first in range(0, len(keys), size):
        outcomes = list(map(at, keys[first : first + size]))
        ours, theirs = evaluation.other(columns := np.column_stack([each.cells for each in outcomes]))
        theirs = theirs if rival is None else rival.other(columns)[0]
        for outcome, *sides in zip(outcomes, ours, theirs, strict=True):
            own, other = (each.with_unseen(outcome.unseen, np.ptp(outcome.possible)) for each in sides)
            yield _change(own, other, outcome.possible, among, 1 + evaluation.policy.dependence, alpha)


def _change(
    ours: Scores, theirs: Scores, possible: Bounds, among: np.ndarray, inflation: float, alpha: float
) -> Change:
    def less(multiple: float) -> Interval:
        return Contrast.of([ours], [theirs.times(multiple)], inflation).interval(among, alpha)

    policy, logged = (Contrast.of([each]).interval(among).within(*possible) for each in (ours, theirs))
    return Change(policy, logged, paired(policy, logged, less(1.0), possible), ratio(policy, logged, less))
