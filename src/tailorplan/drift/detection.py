"""Whether new cases, actions and outcomes are still like those that a policy learned from."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, number
from tailorplan.data.encoding import FEWEST_CASES, WITHHELD
from tailorplan.data.table import Table
from tailorplan.data.training import Training, feature_columns, is_number
from tailorplan.deciding.drift_reference import DriftReference, Sample
from tailorplan.drift.recent_rows import as_log, opened, sampled
from tailorplan.errors import InputError
from tailorplan.ingest.log import Log
from tailorplan.policy import Policy

_LEVEL = 0.005  # for each of nine families of tests, so that the false alarm rate stays under 5%
_SHARE = 0.02  # the test's margin for a share
_RESIDUAL = 0.05  # and for an outcome, in its standard deviations
_RARE = 0.05  # the share of far or unknown values under the null hypothesis


@dataclass(frozen=True, repr=False)
class Drift(Displayed):
    """What `check` found.

    Attributes:
        columns: A sentence on each column that has moved. Empty if none has.
        actions: Likewise for the mix of actions. None if the rows cannot tell.
        outcomes: Likewise for the outcomes against the policy's forecast. None if the rows cannot tell.
    """

    columns: tuple[str, ...]
    actions: tuple[str, ...] | None
    outcomes: tuple[str, ...] | None

    @property
    def moved(self) -> bool:
        """Whether anything has moved."""
        return bool(self.columns or self.actions or self.outcomes)

    def to_json(self) -> str:
        """`moved` and the three attributes, as a JSON object."""
        return json.dumps({"moved": self.moved} | asdict(self))

    def sheet(self) -> Sheet:
        parts: list[Any] = []
        for name, found in asdict(self).items():
            verdict = "not checked" if found is None else "moved" if found else "as before"
            parts += [f"{name.capitalize()}: {verdict}.", *(f"- {sentence}" for sentence in found or ())]
        if self.moved:
            parts.append("Check the export's units and headers. If they are right, fit again on recent rows.")
        return Sheet("Something has moved." if self.moved else "Nothing has moved.", parts)


def check(policy: Policy, rows: Any, **options: Any) -> Drift:
    """Say whether the columns, the mix of actions, or the outcomes have moved since a policy was learned.

    Each statistic's mean is compared with the training log's by a t-test with a margin, corrected for the
    number of tests (Bonferroni). Outcomes are compared through the policy's TD residuals.

    Args:
        policy: From `fit`, `learn` or `load`.
        rows: A `Log`, or a file or frame with the columns of the policy's log. Without actions and
            rewards, only the columns and the policy's own actions are checked.
        **options: Keywords of `read_log`, where the rows differ from the policy's log.

    Returns:
        What has moved. By chance alone, that is something in under 5% of checks.

    Examples:
        >>> import tailorplan as tp
        >>> problem = tp.problem("tutoring")
        >>> policy = tp.fit(problem.log(100, seed=0))
        >>> tp.check(policy, problem.log(100, seed=1)).moved
        False
    """
    if not isinstance(policy, Policy):
        raise InputError(f"`check` needs a Policy, found {type(policy).__name__}. Open a file with `load`.")
    if (baseline := policy._drift_baseline()) is None:
        raise InputError(
            "This policy has no record of its training data to compare with: it was declared with `start`, "
            "saved by an earlier release, or given another catalogue. Fit it again from its log."
        )
    with opened(policy._schema, rows, options) as source:
        try:
            return _drift(policy, baseline, as_log(policy._schema, baseline, source, options))
        except InputError:
            # Swapped columns can make a log unreadable, as when a context column now changes within a case.
            if isinstance(source, Table) and len(source):
                with suppress(InputError):
                    if (drift := _drift(policy, baseline, source)).columns:
                        return drift
            raise


def _drift(policy: Policy, baseline: DriftReference, source: Log | Table) -> Drift:
    seen, contexts = sampled(policy, source)
    found = baseline.describe(seen)
    columns = dict(
        [
            *_later_gaps(baseline, seen, found),
            *_columns(baseline, seen, found),
            *_far(policy, seen),
            *_unknown(policy, contexts),
        ]
    )
    actions = [*_chosen(baseline, seen, found), *_taken(baseline, seen, found)]
    # The first outcomes to arrive are seldom a fair sample, as where only a success is reported at once.
    answered = seen.episodes is not None and np.isnan(seen.episodes.reward).mean() <= 0.5
    has_outcomes = answered and found["outcomes"][2].any()
    return Drift(
        tuple(columns.values()),
        tuple(actions) if seen.opening.any() or "taken" in found else None,
        tuple(_outcomes(baseline, seen, found["outcomes"])) if has_outcomes else None,
    )


def _t_ratio(old: np.ndarray, new: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """t over its critical value: above 1 where a mean has risen by more than `high`, below -1 under `low`.

    old, new: (3, ...) moments. Both samples get the larger variance, since a small one may lack rare values.
    """
    from scipy.special import stdtrit

    units = np.minimum(old[2], new[2])
    error = np.sqrt(np.maximum(old[1], new[1]) * (1 / old[2].clip(1) + 1 / new[2].clip(1)))
    critical = -stdtrit((units - 1).clip(1), _LEVEL / 2 / max((units > 1).sum(), 1))
    change = new[0] - old[0]
    return (units > 1) * (change - change.clip(low, high)) / (critical * error + 1e-12)


def _columns(
    baseline: DriftReference, seen: Sample, found: dict[str, np.ndarray]
) -> Iterator[tuple[str, str]]:
    """Each column that has moved, with a sentence on it. A column's last has the largest statistic."""
    schema, old, new = seen.schema, baseline.moments["columns"], found["columns"]
    names, numbers = feature_columns(schema), is_number(schema)
    levels = [level for _, level in schema.encoder.meanings]
    levels += [repr(level) for f in schema.measured.features for level in f.levels or [1]]
    evidence = np.abs(_t_ratio(old, new, -_SHARE, _SHARE))
    for j, k in sorted(np.argwhere(evidence > 1).tolist(), key=lambda at: evidence[*at]):
        shares = np.array([new[0, j, k], old[0, j, k]])
        if k == baseline.edges.shape[1]:
            what = "missing"
        elif numbers[j]:
            what = f"below {baseline.edges[j, k]:g}"
        else:
            what, shares = str(levels[j]), 1 - shares
        yield names[j], f"{names[j]!r} is {what} in {_now_and_then(*shares)}."
    old, new, states = baseline.moments["states"], found["states"], schema.space.states
    evidence = np.abs(_t_ratio(old, new, -_SHARE, _SHARE))
    if evidence[run := evidence.argmax()] > 1:
        state = states[run * len(states) // len(evidence)]
        verb = "is near" if len(states) > len(evidence) else "is"
        yield schema.names.state, f"The state {verb} {state!r} in {_now_and_then(new[0, run], old[0, run])}."


def _later_gaps(
    baseline: DriftReference, seen: Sample, found: dict[str, np.ndarray]
) -> Iterator[tuple[str, str]]:
    """Measurements that are blank more often after the first step, beyond what following the policy explains.

    An action may decide whether one is taken, so a step's share may rise to that after any one action. So
    may a case's course, where there were gaps already: they may double, or take half of what was known.
    """
    if "gaps" not in baseline.moments:
        return
    old, new, measured = baseline.moments["gaps"], found["gaps"], seen.schema.measured
    fair = old[0].copy()
    fair[:, 0] = old[0].max(1)
    evidence = _t_ratio(old, new, -np.inf, fair - old[0] + np.minimum(fair, (1 - fair) / 2) + _SHARE)
    for step, i, j in sorted(np.argwhere(evidence > 1).tolist(), key=lambda at: evidence[*at]):
        name, space = measured.columns[measured.sources[j]], seen.schema.space
        after = f" after {seen.named(baseline.commonest[i - 1])}" if i else ""
        where = f"At step {space.step_labels(np.array([step + 1]))[0]}{after}"
        yield (
            name,
            f"{where}, {name!r} is missing in {_now_and_then(new[0, step, i, j], old[0, step, i, j])}.",
        )


def _far(policy: Policy, seen: Sample) -> Iterator[tuple[str, str]]:
    assert policy._training is not None
    far, units = policy._training.outside(policy._schema, seen.obs), seen.group.max() + 1
    for name, rows in far.items():
        if _chance_if_rare(policy._training, len(np.unique(seen.group[rows])), units) < _LEVEL / len(far):
            yield name, f"{name!r} is far outside the training range in {rows.mean():.0%} of the rows."


def _unknown(policy: Policy, contexts: Table) -> Iterator[tuple[str, str]]:
    """New categories, and gaps where the log had none. A typical value hides both from `_columns`."""
    assert policy._training is not None
    features, n = [f for f in policy._schema.encoder.features if contexts.find(f.name)], len(contexts)
    for feature in features:
        column = contexts.column(feature.name, numeric=feature.levels is None)
        gaps, unseen = feature.write(column, np.empty((n, feature.width)))
        rarities = 2 + (feature.levels or ()).count(WITHHELD)
        for what, cases in (("is missing", gaps & (not feature.has_gaps)), ("has a new category", unseen)):
            if _chance_if_rare(policy._training, cases.sum(), n, rarities) < _LEVEL / 2 / len(features):
                yield feature.name, f"{feature.name!r} {what} in {cases.mean():.0%} of the cases."


def _chance_if_rare(training: Training, count: int, among: int, rarities: int = 2) -> float:
    """The probability of at least `count` cases `among` so many, of a kind that the policy does not know.

    The training log may have had a few for each of the `rarities` that a policy leaves out: a column's two
    tails, and each category that it withholds.
    """
    from scipy.special import bdtrc

    usual = min(max(_RARE, rarities * FEWEST_CASES / len(training.fingerprints)), 1)
    return float(bdtrc(count - 1, among, usual))


def _chosen(baseline: DriftReference, seen: Sample, found: dict[str, np.ndarray]) -> Iterator[str]:
    old, new = baseline.moments["chosen"], found["chosen"]
    for a in np.flatnonzero(np.abs(_t_ratio(old, new, -_SHARE, _SHARE)) > 1):
        yield f"The policy chooses {seen.named(a)} in {_now_and_then(new[0, a], old[0, a])}."


def _taken(baseline: DriftReference, seen: Sample, found: dict[str, np.ndarray]) -> Iterator[str]:
    """The logged mix may move toward the policy's as far as the log follows it, and toward uniform."""
    if (episodes := seen.episodes) is None:
        return
    usual, chosen, taken = baseline.usual(seen), seen.bins[seen.chosen], seen.bins[episodes.action]
    permitted = np.add.reduceat(seen.obs.permitted, np.unique(seen.bins, return_index=True)[1], 1, int)
    by_chance = usual[np.arange(len(usual)), chosen].mean()
    adherence = np.clip((np.mean(taken == chosen) - by_chance) / (1 - by_chance + 1e-9), 0, 1)
    starts = [usual.mean(0)]
    if not np.isnan(episodes.propensity).any():
        starts.append((permitted / permitted.sum(1, keepdims=True)).mean(0))
    target = np.bincount(chosen, minlength=usual.shape[1]) / len(usual)
    fair = np.vstack([starts, starts + adherence * (target - starts)]) - starts[0]
    evidence = _t_ratio(baseline.moments["taken"], found["taken"], fair.min(0) - _SHARE, fair.max(0) + _SHARE)
    for a in np.flatnonzero(np.abs(evidence) > 1):
        shares = _now_and_then(np.mean(taken == a), starts[0][a])
        yield f"{seen.named(a)} was given in {shares}, and not for following the policy."


def _outcomes(baseline: DriftReference, seen: Sample, new: np.ndarray) -> Iterator[str]:
    old = baseline.moments["outcomes"]
    # In-sample residuals are optimistic, so a gain there beyond the forecast is not expected again. The
    # test's margin is half of the forecast advantage.
    edge = np.nanmean(seen.forecast[1] * seen.favoured) / baseline.spread
    expected = np.minimum(old[:, 0, 1], [0, np.inf, np.inf])
    if edge > 0 and _t_ratio(expected, new[:, 0, 1], -max(edge / 2, _RESIDUAL / 2), np.inf) < -1:
        kept = 1 + (new[0, 0, 1] - expected[0]) / edge
        yield (
            "The actions' effects have reversed: those that the policy favours now do worse than the others."
            if kept < 0
            else f"The actions that the policy favours keep only {kept:.0%} of their forecast lead."
        )
    old, new = np.delete(old, 1, axis=2), np.delete(new, 1, axis=2)
    evidence = _t_ratio(old, new, -_RESIDUAL, _RESIDUAL)
    i, j = np.unravel_index(np.abs(evidence).argmax(), evidence.shape)
    if abs(evidence[i, j]) > 1:
        after = f" after {seen.named(baseline.commonest[i - 1])}" if i else ""
        how = "better" if evidence[i, j] > 0 else "worse"
        if j:
            where = f"where {feature_columns(seen.schema)[j - 1]!r} is high than where it is low"
            yield f"Against the forecast, outcomes{after} are now {how} {where}."
        else:
            size = number(abs(new[0, i, 0] - old[0, i, 0]) * baseline.spread, 2)
            yield f"Outcomes{after} are {how} than forecast, by at least {size} a step."


def _now_and_then(now: float, then: float) -> str:
    return f"{now:.0%} of the rows, against {then:.0%} in training"
