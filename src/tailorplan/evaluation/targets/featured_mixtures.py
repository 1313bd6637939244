"""A `Shift` or a `Randomised` rule as a target, where the actions are amounts or items."""

from functools import partial

import numpy as np

from tailorplan.errors import InputError
from tailorplan.evaluation.targets.random_rules import Randomised, Shift
from tailorplan.evaluation.targets.target import Target
from tailorplan.evaluation.targets.user_rules import Asking, Known, amounts_in
from tailorplan.off_policy.featured_behaviour import AmountBehaviour, FeaturedBehaviour, ItemBehaviour

_DRAWS = 32  # of a rule's actions at each row, for the mean of Q


def featured_target(rule: Shift | Randomised, asking: Asking, behaviour: FeaturedBehaviour) -> Target:
    finder = behaviour.rows.schema.space.action_finder
    if isinstance(rule, Shift):
        if not isinstance(behaviour, AmountBehaviour):
            raise InputError(
                "A `Shift` needs amounts or plain labels. Read this log without its `catalogue`."
            )
        natural, of_usual = (
            asking.answers(partial(_shifted, rule, each))[0] for each in (behaviour.logged, behaviour.usual)
        )
        return Target(finder(natural), False, mixture=behaviour.shifted(natural, of_usual))
    drawn = asking.answers(partial(_drawn, rule, behaviour))[0]
    actions, shares = drawn[:, :_DRAWS], drawn[:, _DRAWS:-1]
    actions, shares = actions[:, used := shares.any(0)], shares[:, used]
    likeliest = actions[np.arange(len(shares)), shares.argmax(1)]
    if isinstance(behaviour, AmountBehaviour):
        return Target(finder(likeliest), False, mixture=behaviour.stated(actions, shares))
    assert isinstance(behaviour, ItemBehaviour)
    mixture = behaviour.mixture(actions.astype(int), shares, drawn[:, -1] / behaviour.propensity)
    return Target(likeliest.astype(int), False, mixture=mixture)


def _shifted(rule: Shift, usual: np.ndarray, known: Known, some: np.ndarray) -> np.ndarray:
    amounts = amounts_in(rule.rule(known, usual[some].copy()), len(some))
    return np.where(np.isnan(amounts), usual[some], amounts)


def _drawn(rule: Randomised, behaviour: FeaturedBehaviour, known: Known, some: np.ndarray) -> np.ndarray:
    """(k, 2 * `_DRAWS` + 1) actions, their shares, and the logged one's. Many actions are sampled."""
    (labels, given), found = rule.probabilities(known, len(some)), np.zeros((len(some), 2 * _DRAWS + 1))
    space, own = behaviour.rows.schema.space, np.arange(len(some)) * (len(given) > 1)
    if space.has_amounts:
        actions = np.array(space.stated_actions(labels, "The rule's actions"))
    else:
        actions, place = space.action_index(labels, "The rule's actions"), np.full(len(space.actions), -1)
        place[actions] = np.arange(len(actions))
        logged = place[behaviour.logged[some]]
        found[:, -1] = given[own, logged] * (logged >= 0)
    if len(labels) <= _DRAWS:
        found[:, : len(labels)], found[:, _DRAWS : _DRAWS + len(labels)] = actions, given
        return found
    points = (np.arange(_DRAWS) + np.random.default_rng(some[0]).random((len(some), 1))) / _DRAWS + own[
        :, None
    ]
    found[:, :_DRAWS] = actions[
        np.searchsorted(given.cumsum(), points).clip(max=given.size - 1) % len(labels)
    ]
    found[:, _DRAWS:-1] = 1 / _DRAWS
    return found
