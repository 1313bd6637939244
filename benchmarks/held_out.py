"""Two problems that nothing is tuned on. They check that results carry over to problems not yet seen."""

import numpy as np
from scipy.special import expit, softmax

from tailorplan.data.space import Space
from tailorplan.environments.built_in.tabular_problems import named
from tailorplan.environments.known_problem import Problem


def fishery(seed):
    """Quotas for a lake whose stock regrows logistically, and may collapse where it is thin and warm."""
    fertility, warming = np.random.default_rng(seed).uniform(0.35, 0.55, 2)
    stocks = np.arange(1, 9)

    def population(n, rng):
        lake = [rng.lognormal(5, 0.8, n), rng.beta(2, 3, n), rng.normal(14, 3, n), rng.gamma(4, 2, n)]
        return np.column_stack([*lake, rng.integers(0, 3, n), rng.standard_t(4, (n, 6))])

    def law(x, step, s, a):
        area, nutrients, temperature, price, species = x[:, :5].T
        catch = s * np.array([0, 0.15, 0.35, 0.6])[a]
        rate = (
            fertility
            * np.exp(-(((nutrients - 0.45) / 0.25) ** 2))
            * np.array([1.0, 2.2, 1.4])[species.astype(int)]
        )
        left, capacity = s - catch, 7 + 1.5 * np.tanh(np.log(area) - 5)
        grown = left + rate * left * (1 - left / capacity)
        collapse = expit(-1.5 - 1.1 * left + warming * (temperature - 14))[:, None]
        probabilities = np.hstack(
            [collapse, (1 - collapse) * softmax(-((stocks - grown[:, None]) ** 2), axis=1)]
        )
        kept = (step == 6) * 0.6 * np.arange(9) - 4 * np.eye(9)[0]
        return probabilities, (catch * price / 8 - 0.15 * a)[:, None] + kept

    return Problem("fishery", Space(9, 4, 7, [0], start=5), named(irrelevant=11), population, law, 0.4)


def jobseekers(seed):
    """Support for jobseekers of four hidden kinds, seen through noisy yes/no answers and test scores."""
    rng = np.random.default_rng(seed)
    answers, scores = rng.beta(0.6, 0.6, (4, 9)), rng.normal(0, 0.9, (4, 6))
    helps, usual = rng.normal(0, 0.9, (6, 4)), rng.normal(0, 0.7, (5, 5)) + 1.2 * np.eye(5)
    pull = rng.normal(0, 0.5, (4, 5)) + np.array([-0.6, 0, 0.2, 0.6, 0.9])
    states = ("inactive", "searching", "training", "temporary job", "steady job")

    def population(n, rng):
        kind = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
        return np.hstack(
            [rng.random((n, 9)) < answers[kind], scores[kind] + 0.7 * rng.standard_normal((n, 6))]
        )

    def law(x, step, s, a):
        traits = np.column_stack([2 * x[:, :3] - 1, np.tanh(x[:, 9:11]), np.maximum(x[:, 11], 0) * x[:, 3]])
        response = np.tanh(0.6 * (traits * helps.T[a]).sum(1)) * (1.6 - 0.15 * step)
        probabilities = softmax(usual[s] + pull[a] * response[:, None] - [0, 0, 0, 0.4, 1.2], axis=1)
        return probabilities, np.array([0, 0, 0, 0.5, 1.0]) - np.array([0, 0.03, 0.08, 0.12])[a, None]

    space = Space(states, ("letter", "coaching", "course", "subsidy"), 5, start="searching")
    return Problem("jobseekers", space, named(irrelevant=15), population, law, 0.25)


HELD_OUT = {make.__name__: make for make in (fishery, jobseekers)}
