"""The problems that regret is measured on: the built-in ones, and five that each stress one more thing."""

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import binom

from tailorplan.data.space import Space
from tailorplan.environments.built_in import tabular_problems as built_in
from tailorplan.environments.built_in.tabular_problems import named, walk
from tailorplan.environments.known_problem import Problem


def normal(width):
    return lambda n, rng: rng.standard_normal((n, width))


def seats(seed):
    """An ordered stock: eleven seats to sell in eight weeks at one of five fares, with binomial sales."""
    rng = np.random.default_rng(seed)
    interest, wealth = rng.normal(0, 0.35, 4), rng.uniform(0.15, 0.3, 3) * [1, -1, 1]
    fares, left = np.array([0.5, 0.75, 1.0, 1.4, 1.9]), np.arange(12)

    def law(x, step, s, a):
        willing = np.exp(x[:, 3:6] @ wealth)
        buys = expit(x[:, :4] @ interest + 0.3) * expit(4 * (1 - fares[a] / willing))
        sold, demand = s[:, None] - left, binom.pmf(np.arange(6), 5, buys[:, None])
        probabilities = np.zeros((len(s), 12))
        for wanted in range(6):
            probabilities[np.arange(len(s)), np.maximum(s - wanted, 0)] += demand[:, wanted]
        return probabilities, fares[a, None] * sold

    return Problem("seats", Space(12, 5, 8, [0], start=11), named(irrelevant=9), normal(9), law)


def funnel(seed):
    """Four screens of a sign-up flow: every step, state and action has its own unrelated coefficients."""
    rng = np.random.default_rng(seed)
    moves, pays = rng.normal(0, 0.45, (4, 4, 3, 6, 4)), rng.normal(0, 0.2, (4, 4, 3, 6))
    move_base, pay_base = rng.normal(0, 0.7, (4, 4, 3, 4)), rng.normal(0, 0.3, (4, 4, 3))

    def law(x, step, s, a):
        probabilities = softmax(move_base[step, s, a] + np.einsum("nd,ndt->nt", x, moves[step, s, a]), axis=1)
        return probabilities, (pay_base[step, s, a] + (x * pays[step, s, a]).sum(1))[:, None]

    return Problem("funnel", Space(4, 3, 4, start=0), named(irrelevant=6), normal(6), law, 0.5)


def rehab(seed):
    """Physiotherapy after surgery, with twenty features and one noisy score at discharge."""
    rng = np.random.default_rng(seed)
    tolerance, recovery, baseline = (
        rng.uniform(0.4, 0.7, 4) * [1, -1, 1, -1],
        rng.normal(0, 0.25, 5),
        rng.normal(0, 0.3, 8),
    )

    def population(n, rng):
        return 0.8 * rng.standard_normal((n, 20)) + 0.6 * np.tile(rng.standard_normal((n, 5)), 4)

    def law(x, step, s, a):
        overload = a - 1 - x[:, :4] @ tolerance - 0.25 * (s - 3)
        progress = 0.8 + x[:, 3:8] @ recovery - 0.7 * overload**2
        probabilities = walk(s, 8, {-1: -1.8 + 0.9 * overload, 0: 0.0, 1: progress})
        return probabilities, (step == 4) * (0.5 * np.arange(8) + (x[:, 6:14] @ baseline)[:, None])

    return Problem("rehab", Space(8, 3, 5, start=2), named(irrelevant=20), population, law, (0, 0, 0, 0, 1.0))


def helpdesk(seed):
    """Staffing a queue of tickets. No feature matters."""
    arrivals = np.random.default_rng(seed).uniform(1.2, 1.5)
    queue = np.arange(8)

    def law(x, step, s, a):
        probabilities = softmax(-((queue - (s + arrivals - 0.8 * a)[:, None]) ** 2) / 2.5, axis=1)
        return probabilities, -0.03 * queue**2 - (0.12 * a + 0.05 * a**2)[:, None]

    return Problem("helpdesk", Space(8, 4, 8, start=2), named(irrelevant=10), normal(10), law, 0.5)


def synthesis(seed):
    """Deep exploration: the product takes six good reactions in seven tries; selling early pays a little.

    The reagent that works depends on the compound and the stage. A wrong one mostly undoes a stage.
    """
    rng = np.random.default_rng(seed)
    affinity = 0.5 * rng.standard_normal((3, 3)) + rng.standard_normal((6, 3, 3))

    def law(x, step, s, a):
        scores = np.einsum("nd,ndk->nk", x[:, :3], affinity[s])
        shortfall = scores.max(1) - scores[np.arange(len(a)), np.minimum(a, 2)]
        reacts = walk(s, 7, {1: 3.0 - 6 * np.tanh(shortfall), 0: -0.7, -1: 0.0})
        probabilities = np.where((a == 3)[:, None], np.eye(8)[7], np.pad(reacts, ((0, 0), (0, 1))))
        return probabilities, np.array([0, 0, 0, 0, 0, 0, 1, 0.05])

    return Problem("synthesis", Space(8, 4, 7, [6, 7], start=0), named(irrelevant=7), normal(7), law, 0.02)


PROBLEMS = built_in.PROBLEMS | {make.__name__: make for make in (seats, funnel, rehab, helpdesk, synthesis)}
ONLINE_ONLY = {"synthesis"}  # a log of it hardly ever reaches the reward
