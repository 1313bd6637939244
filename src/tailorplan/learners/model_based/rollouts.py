"""Run policies forward inside the one-step model."""

from dataclasses import replace

import numpy as np

from tailorplan.data.observations import Observations, joined
from tailorplan.data.transitions import Transitions
from tailorplan.learners.model_based.dynamics import Dynamics
from tailorplan.learners.model_based.value_networks import ValueNetworks
from tailorplan.learners.practice import Practice

_WARM_UP = 12  # steps that an ongoing programme is simulated for, to see where a policy leads
_RANDOM_SHARE = 0.3
_FEWEST = 200  # cases


def visited_observations(
    dynamics: Dynamics,
    rows: Transitions,
    practice: Practice,
    guide: ValueNetworks | None,
    size: int,
    rng: np.random.Generator,
) -> list[Observations]:
    """Observations at each step: simulated on from a mix of logged ones and earlier simulated ones.

    Actions follow the guide, or else the behaviour policy, or are random.
    """
    size, ongoing = max(size, _FEWEST), rows.schema.ongoing
    bare = replace(rows.obs, contexts=rows.x[:, :0], measurements=rows.x[:, :0])  # as simulated ones are

    def logged(step: int, count: int) -> list[Observations]:
        among = np.arange(len(rows.x)) if ongoing else rows.by_step[step]
        return [bare.take(rng.choice(among, count))] if len(among) else []

    visited = [joined(logged(0, size))]
    for step in range(_WARM_UP if ongoing else rows.history.horizon - 1):
        obs = joined([visited[-1], *logged(step, size // 2)])
        obs = obs.take(rng.permutation(len(obs))[:size])
        usual = practice.probabilities(obs)
        open_ = np.isfinite(practice.open(obs, usual))
        scores = (
            np.log(usual + 1e-9) + rng.gumbel(size=usual.shape) if guide is None else guide.advantages(obs)
        )
        scores = np.where(rng.random((len(obs), 1)) < _RANDOM_SHARE, rng.random(open_.shape), scores)
        action = np.where(open_, scores, -np.inf).argmax(1)
        expected = dynamics.step(obs.features, action)
        after = dynamics.advance(obs, np.arange(len(obs)), action, expected, dynamics.noise(len(obs), rng))
        going = 1.01 - expected.ending
        kept = np.searchsorted(np.cumsum(going), (np.arange(size) + 0.5) * going.sum() / size)
        visited.append(after.take(kept))
    return visited


def simulated_return(dynamics: Dynamics, rows: Transitions, practice: Practice, plan: ValueNetworks) -> float:
    """The plan's mean return up to the horizon. All plans share their random numbers."""
    rng, cases = np.random.default_rng(0), np.arange(_FEWEST)
    obs, going, total = rows.obs.take(rng.choice(rows.episodes.first, _FEWEST)), np.ones(_FEWEST), 0.0
    for _ in range(rows.history.horizon):
        action = (plan.advantages(obs) + practice.open(obs)).argmax(1)
        expected = dynamics.step(obs.features, action)
        total += going @ expected.reward / _FEWEST
        going *= rows.schema.discount * (1 - expected.ending)
        obs = dynamics.advance(obs, cases, action, expected, dynamics.noise(_FEWEST, rng))
    return total
