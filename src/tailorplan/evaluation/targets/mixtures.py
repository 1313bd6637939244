"""A `Shift` or a `Randomised` rule as a target, where the actions are labels."""

from functools import partial

import numpy as np

from tailorplan.evaluation.targets.featured_mixtures import featured_target
from tailorplan.evaluation.targets.random_rules import Randomised, Shift
from tailorplan.evaluation.targets.target import Target
from tailorplan.evaluation.targets.user_rules import Asking, Known, actions_in
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.featured_behaviour import FeaturedBehaviour
from tailorplan.off_policy.nuisances import Mixture
from tailorplan.off_policy.overlap import MOST_VIOLATED


def mixture_target(rule: Shift | Randomised, asking: Asking, behaviour: Behaviour) -> Target:
    """Its `action` is the likeliest, or for a shift what it makes of the logged one."""
    if isinstance(behaviour, FeaturedBehaviour):
        return featured_target(rule, asking, behaviour)
    episodes, usual = behaviour.rows.episodes, behaviour.probabilities.astype(float)
    rows, natural = np.arange(len(usual)), None
    if isinstance(rule, Randomised):
        shares = asking.answers(partial(_stated, rule, asking))[0]
        ratio = shares[rows, episodes.action] / behaviour.propensity
    else:
        shifted = asking.answers(partial(_shifted, rule, asking))[0]
        shares, natural = np.zeros(usual.shape), shifted[rows, episodes.action]
        np.add.at(shares, (rows[:, None], shifted), usual)
        # Only the other actions' shares among themselves need be estimated, where the propensity is logged.
        stays, own = natural == episodes.action, usual[rows, episodes.action]
        others = ((shares[rows, episodes.action] - own * stays) / (1 - own).clip(1e-9)).clip(0, 1)
        ratio = stays + others * (1 - behaviour.propensity) / behaviour.propensity
    suspect = ((shares - usual).clip(0) * (usual < 2 * behaviour.floor)).sum(1) > MOST_VIOLATED / 10
    candidates = np.broadcast_to(np.arange(usual.shape[1]), usual.shape)
    mixture = Mixture(candidates, shares, ratio, suspect, natural)
    return Target(shares.argmax(1) if natural is None else natural, False, mixture=mixture)


def _stated(rule: Randomised, asking: Asking, known: Known, some: np.ndarray) -> np.ndarray:
    """(k, A) probabilities."""
    space, (actions, given) = asking.rows.schema.space, rule.probabilities(known, len(some))
    shares = np.zeros((len(some), len(space.actions)))
    np.add.at(
        shares, (np.arange(len(some))[:, None], space.action_index(actions, "The rule's actions")), given
    )
    return shares


def _shifted(rule: Shift, asking: Asking, known: Known, some: np.ndarray) -> np.ndarray:
    """(k, A) what the rule makes of each usual action."""
    schema = asking.rows.schema
    labels, every = schema.space.action_labels, np.arange(len(schema.space.actions))
    found = np.column_stack(
        [actions_in(rule.rule(known, labels[[a] * len(some)]), len(some), schema) for a in every]
    )
    return np.where(found < 0, every, found)
