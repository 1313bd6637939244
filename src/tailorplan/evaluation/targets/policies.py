"""A policy as a target. It is reached only through its action values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailorplan.data.observations import Observations, Past
from tailorplan.deciding.capacity import Resource, limits_at, priorities
from tailorplan.evaluation.targets.target import ByState, Target
from tailorplan.ingest.log import Log
from tailorplan.learners.action_values import ActionValues
from tailorplan.policy import Policy

_AS_GOOD_AS_MARKOV = 0.98  # the share of its actions that a case's past does not change


def policy_target(policy: Policy, source: Log, judged: Log, limited: Sequence[Resource]) -> Target:
    """The policy's actions on the rows of `source`, in the labels of `judged`, which has the same rows."""
    schema, learned, space = policy._schema, policy._learned, judged.schema.space
    episodes = source.episodes_in(schema)
    obs = learned.situate(*schema.situations(episodes))
    labels, states = space.action_finder(schema.space.actions), schema.space.state_finder(space.states)

    def relabelled(by_action: np.ndarray) -> np.ndarray:
        found = np.full((len(obs), len(space.actions)), -np.inf)
        found[:, labels[labels >= 0]] = by_action[:, labels >= 0]
        return found

    if space.features and not limited:  # its values would be many, and the estimator has its own
        chosen, off_grid = (
            learned.choose(obs).actions,
            space.has_amounts and space.actions != schema.space.actions,
        )
        return Target(labels[chosen], False, amounts=schema.space.action_labels[chosen] if off_grid else None)
    values = relabelled(learned.values(obs))
    worst = np.where(np.isfinite(values), values, np.inf).min(1, keepdims=True)
    values = np.nan_to_num(np.maximum(values, worst), posinf=0)
    action = labels[learned.choose(obs).actions]
    markov = not learned.uses_history or (
        not schema.measured.width
        and np.mean(labels[_without_past(learned, obs)] == action) >= _AS_GOOD_AS_MARKOV
    )
    if limited:
        own = limits_at(limited, labels)
        return Target(action, bool(markov), None, values, relabelled(priorities(learned, own, obs)))
    same_states = (states[judged.episodes.state] == episodes.state).all()
    tabulable = same_states and not (learned.uses_history or schema.measured.width) and (action >= 0).all()
    by_state = _PolicyByState(schema, episodes, states, learned, labels) if tabulable else None
    return Target(action, bool(markov), by_state, values)


@dataclass(frozen=True, eq=False)
class _PolicyByState(ByState):
    learned: ActionValues
    labels: np.ndarray  # the position in the judged log of each of the policy's actions

    def actions(self, obs: Observations, case: np.ndarray) -> np.ndarray:
        return self.labels[_without_past(self.learned, obs)]


def _without_past(learned: ActionValues, obs: Observations) -> np.ndarray:
    """(m,) the actions at rows whose earlier rows are not given."""
    return learned.choose(learned.situate(obs, Past.unknown(len(obs)))).actions
