"""Would one action for everybody do as well?"""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.labels import Label
from tailorplan.evaluation.analyses.secondary_outcomes import MOST_ACTIONS
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.evaluation.targets.target import Target
from tailorplan.off_policy.intervals import Interval


@dataclass(frozen=True)
class SingleAction:
    """The action that does best when every case gets it at every step.

    Attributes:
        action: Its label.
        worth: Its value. It was picked on these same cases, so that is a little optimistic.
    """

    action: Label
    worth: Interval


def best_single_action(
    evaluation: PolicyEvaluation, among: np.ndarray, rival: PolicyEvaluation | None
) -> SingleAction | None:
    """Among those that are open to all, use no limited resource, and that the log can judge.

    Each costs one evaluation, and the best of many would mostly be chance, so of many none is named.
    """
    rows, schema = evaluation.rows, evaluation.rows.schema
    candidates = np.asarray(rows.bare.permitted.all(0))
    for limit in evaluation.limited:
        candidates &= limit.use == 0
    if len(candidates) > MOST_ACTIONS:
        return None
    found = []
    for action in np.flatnonzero(candidates):
        target = Target(np.full(len(rows), action), True)
        judged = (each for each in (evaluation, rival) if each and all(map(target.decides_as, each.targets)))
        always = next(judged, PolicyEvaluation(evaluation.cross_fitting, [target], None))
        if (worth := always.reported(always.policy.unpaired, among)).known:
            found.append(SingleAction(schema.space.actions[action], worth))
    return max(found, key=lambda each: schema.sign * each.worth.value, default=None)
