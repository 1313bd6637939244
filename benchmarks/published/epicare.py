"""EpiCare (Hargrave, Spaeth and Grosenick, 2024): find a hidden disease's cure from noisy symptoms.

A seed draws an environment by the authors' recipe. It is not their environment of that number.
"""

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import ortho_group

import tailorplan as tp
from tailorplan.environments.batched import sample
from tailorplan.environments.simulation import Simulation

KINDS, SYMPTOMS, VISITS, PRIZE = 16, 8, 8, 64
NAMES = tuple(f"symptom_{k}" for k in range(SYMPTOMS))


def epicare(seed):
    """The simulation, whose log favours the likelier cures, and a rule that knows the disease."""
    rng = np.random.default_rng(seed)
    means = rng.uniform(0, 2, (KINDS, SYMPTOMS))
    roots = ortho_group.rvs(SYMPTOMS, KINDS, rng) * rng.uniform(1, 2, (KINDS, 1, SYMPTOMS))
    cures = np.zeros((KINDS, KINDS))
    cures[rng.integers(KINDS, size=KINDS), np.arange(KINDS)] = rng.uniform(0.8, 1, KINDS)
    for disease in np.flatnonzero(~cures.any(1)):
        cures[disease, rng.integers(KINDS)] = rng.uniform(0.8, 1)
    linked = (rng.random((KINDS, KINDS)) < 1 / KINDS) & ~np.eye(KINDS, dtype=bool)
    moves = (linked | linked.T) * rng.uniform(0.01, 0.2, linked.shape)
    moves += np.diag((1 - moves.sum(1)).clip(0.1))
    modifiers, fees = rng.uniform(0.5, 1.5, (KINDS, KINDS)), rng.uniform(1, 4, KINDS)
    side_effects = rng.uniform(-2, 1, (KINDS, SYMPTOMS)) * (rng.random((KINDS, SYMPTOMS)) < 0.5)
    promise = cures.mean(0)
    trial = softmax(np.log(8) * promise / np.ptp(promise))

    def examined(disease, shift, rng):
        noise = np.einsum("nij,nj->ni", roots[disease], rng.normal(size=(len(disease), SYMPTOMS)))
        symptoms = expit(means[disease] + noise + shift)
        return {"disease": disease, **dict(zip(NAMES, symptoms.round(1).T, strict=True))}, symptoms

    def begin(n, rng):
        return {"age": rng.integers(20, 80, n) * 1.0, **examined(rng.integers(KINDS, size=n), 0, rng)[0]}

    def advance(cases, step, actions, rng):
        cured = rng.random(len(actions)) < cures[cases["disease"], actions]
        odds = moves[cases["disease"]] * modifiers[actions]
        later, symptoms = examined(sample(odds / odds.sum(1, keepdims=True), rng), side_effects[actions], rng)
        harmed = ~cured & (symptoms.max(1) > 0.999)
        paid = np.where(cured, PRIZE, -symptoms.sum(1) / 2 - PRIZE * harmed) - fees[actions]
        return cases | later, paid, cured | harmed

    def behaviour(cases, step):
        return np.tile(trial, (len(cases["age"]), 1))

    def knowing(cases, step):
        return np.eye(KINDS)[(PRIZE * cures - fees).argmax(1)[cases["disease"]]]

    space = tp.Space(1, KINDS, VISITS)
    return Simulation(f"epicare {seed}", space, ("age",), NAMES, begin, advance, behaviour, None), knowing
