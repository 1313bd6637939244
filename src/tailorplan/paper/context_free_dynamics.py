"""Exploring where the dynamics do not depend on the context: KCFD and UCFD."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tailorplan.paper.approximation import Approximation
from tailorplan.paper.reaching import policies_and_probabilities
from tailorplan.paper.run import Run
from tailorplan.paper.schedule import Demand


def explore_kcfd(run: Run) -> Approximation:
    """Algorithm 5: sample each action of each beta-reachable state by that state's own policy."""
    horizon, known = run.shape[0], run.guide()
    for step in range(horizon):
        run.reach[step] = policies_and_probabilities(known, run.cases, step)[1]
    run.accepted[:] = run.reach >= run.beta
    demand = cache(run.schedule().demand)
    for step in range(horizon):
        routes, _ = policies_and_probabilities(run.guide(), run.cases, step)
        episodes = _divide(run, run.left, step, lambda p, _: demand(p))
        run.fit_pairs(step, run.visit(routes, step, _rounds(run, episodes)))
    return run.model()


def explore_ucfd(run: Run) -> Approximation:
    """Algorithm 7: the same on counted transitions, layer by layer. Other states lead to the sink."""
    for step in range(run.shape[0]):
        routes, run.reach[step] = policies_and_probabilities(run.guide(), run.cases, step)
        run.accepted[step] = run.reach[step] >= run.beta
        # Later layers' needs are not known yet: each is taken to be at least as wide as this one.
        widths = run.states()[step:].sum(1)
        widths = widths.clip(max(widths[0], 1))
        episodes = _divide(run, run.left * int(widths[0]) // int(widths.sum()), step, run.schedule().demand)
        sample = run.visit(routes, step, _rounds(run, episodes))
        for visits in sample.by_pair():
            run.transitions.count(step, visits)
        run.fit_pairs(step, sample)
    return run.model()


def _divide(run: Run, episodes: int, step: int, demand: Callable[[float, int], Demand]) -> np.ndarray:
    """(S, A) this step's part of `episodes`, which are for all accepted pairs from this step on.

    Half goes in proportion to the paper's T, and half to 1 / p. The two agree wherever p > 1 / S. Below
    that, T drops by a factor of (H S)^2 or more, which alone would leave such a state no visit at all.
    """
    targets = run.targets()
    targets[:step] = False
    steps, states, actions = np.nonzero(targets)
    due = np.zeros(run.shape, np.int64)
    if len(steps):
        reach = run.reach[steps, states]
        prescribed = [demand(p, h).episodes for p, h in zip(reach.tolist(), steps.tolist(), strict=True)]
        total = sum(prescribed)
        shares = np.array([t / total for t in prescribed]) + 1 / reach / np.sum(1 / reach)
        marks = np.rint(episodes * np.cumsum(shares) / shares.sum()).clip(max=episodes)
        counts = np.diff(marks, prepend=0)
        if run.settings.epsilon is not None:
            enough = np.maximum([min(t, episodes) for t in prescribed], np.ceil(4 * run.needed / reach))
            counts = enough if enough.sum() <= episodes else np.minimum(counts, enough)
        due[steps, states, actions] = counts
    return due[step]


def _rounds(run: Run, episodes: np.ndarray) -> np.ndarray:
    """Each round's pair, shuffled in case the environment gives its contexts in some order."""
    return run.rng.permutation(np.repeat(np.arange(episodes.size), episodes.ravel()))
