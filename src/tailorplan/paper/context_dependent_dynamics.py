"""Exploring where each context has its own dynamics: KCDD and UCDD."""

from functools import partial

import numpy as np

from tailorplan.paper.approximation import Approximation
from tailorplan.paper.erm import Sample
from tailorplan.paper.reaching import reach_by_context
from tailorplan.paper.run import Run


def approximate_good_contexts(probabilities: np.ndarray, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """AGC (Algorithms 9 and 14), from p(c) (states, n): which states to accept, and their good shares."""
    rules, share = run.schedule(), (probabilities >= run.beta).mean(1)
    return share >= float(rules.gamma * (1 - rules.slack)), share


def approximate_good_states(run: Run, model: Approximation, step: int) -> np.ndarray:
    """AGS (Algorithm 13): accept the layer's states that pass AGC. Returns p(c) (accepted states, n)."""
    states = np.unique(model.support.next_state if step else run.cases.states)
    states = states[~np.append(model.terminal, True)[states]]
    probabilities = reach_by_context(model, run.cases, step, states)
    good, run.reach[step, states] = approximate_good_contexts(probabilities, run)
    run.accepted[step, states] = good
    return probabilities[good]


def explore_kcdd(run: Run) -> Approximation:
    """Algorithm 10: for each good state, sample the contexts' own law, restricted to p(c) >= beta.

    A round arrives with probability p(c) and is kept with beta / p(c), so every good context has the
    same probability. This rejection sampling does not depend on the trajectory, so it comes first, and a
    rejected round costs no episode.
    """
    known = run.guide()
    lowest, cost = np.ones(run.shape[:2]), np.zeros(run.shape[:2])
    for step in range(run.shape[0]):
        probabilities = approximate_good_states(run, known, step)
        probabilities[probabilities < run.beta] = np.inf
        lowest[step, run.accepted[step]] = probabilities.min(1)
        cost[step, run.accepted[step]] = np.mean(run.beta / probabilities, axis=1)  # in episodes a round
    prescribed = run.schedule().demand().episodes

    def play(step: int, pairs: np.ndarray, rounds: int) -> Sample:
        # Where no context is nearly as hard as beta, fewer rounds with higher acceptance give the same law.
        floor = lowest[step, pairs // run.shape[2]]
        chosen = run.rng.choice(len(pairs), rounds, p=1 / floor / np.sum(1 / floor))
        return run.visit(known, step, pairs[chosen], run.beta, floor[chosen] / (1 - run.rng.random(rounds)))

    for step in range(run.shape[0]):
        targets = run.targets()
        if len(pairs := np.flatnonzero(targets[step])):
            costs = (cost * targets.sum(2))[step:].sum(1)  # every pair is due the same number of rounds
            episodes = int(run.left * (costs[0] / costs.sum()))
            run.fit_pairs(step, run.spend(episodes, prescribed * len(pairs), partial(play, step, pairs)))
    return run.model(run.beta)


def explore_ucdd(run: Run) -> Approximation:
    """Algorithm 15: learn a layer's rewards and transitions by aiming through the layers before it."""
    horizon = run.shape[0]

    def play(model: Approximation, step: int, pairs: np.ndarray, rounds: int) -> Sample:
        return run.visit(model, step, run.rng.choice(pairs, rounds), run.beta)

    for step in range(horizon):
        model = run.guide(run.beta)
        approximate_good_states(run, model, step)
        if len(pairs := np.flatnonzero(run.targets()[step])):
            episodes, prescribed = run.left // (horizon - step), run.schedule().demand().episodes
            run.fit_layer(step, run.spend(episodes, prescribed, partial(play, model, step, pairs)))
    return run.model(run.beta)
