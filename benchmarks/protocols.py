"""Simulations whose practice follows a good rule, but for a share of uniform `exceptions`."""

import numpy as np
from scipy.special import expit

import tailorplan as tp
from tailorplan.environments.simulation import Simulation


def _following(name, rule, exceptions, actions, horizon, context, measurements, begin, advance):
    def behaviour(cases, step):
        return (1 - exceptions) * np.eye(len(actions))[rule(cases)] + exceptions / len(actions)

    space = tp.Space(1, actions, horizon)
    return Simulation(name, space, context, measurements, begin, advance, behaviour, None)


def tree(exceptions):
    """Triage by a decision tree that is already the best. Its leaves also tell how ill a case is."""
    signs = ("fever", "lactate", "pulse", "cough")

    def rule(c):
        return np.where(c["fever"] > 0.4, 1 + (c["lactate"] > 0.5 - 0.8 * c["frail"]), 1 * (c["pulse"] > 1.2))

    def begin(n, rng):
        context = {"frail": 1.0 * (rng.random(n) < 0.3), "age": rng.normal(60, 15, n)}
        return context | dict(zip(signs, rng.normal(size=(4, n)), strict=True))

    def advance(c, step, a, rng):
        noise, need = rng.normal(size=(5, len(a))), rule(c)
        later = {
            name: 0.6 * c[name] + 0.8 * e + 0.2 * (a < need) for name, e in zip(signs, noise, strict=False)
        }
        paid = -1.2 * need - 0.3 * c["fever"].clip(0) ** 2 - 0.6 * np.abs(a - need) + noise[4]
        return c | later, paid, np.zeros(len(a), bool)

    return _following(
        "tree", rule, exceptions, ("home", "ward", "unit"), 5, ("frail", "age"), signs, begin, advance
    )


def points(exceptions):
    """A drug for a score of 2 points or more. The score misses that weak kidneys turn it to harm."""

    def score(c):
        return 1 * (c["age"] > 65) + (c["age"] > 75) + c["smoker"].astype(int) + (c["pressure"] > 145)

    def begin(n, rng):
        context = {"age": rng.normal(66, 10, n).round(), "smoker": 1.0 * (rng.random(n) < 0.35)}
        return context | {"pressure": rng.normal(140, 15, n), "kidney": rng.lognormal(4.2, 0.35, n)}

    def advance(c, step, a, rng):
        noise, luck = rng.normal(size=(3, len(a))), rng.random(len(a))
        stroke = luck < expit(-4.2 + 0.7 * score(c) - 0.9 * a)
        paid = 1 - 4 * stroke - a * (0.12 + 1.5 * expit((55 - c["kidney"]) / 4)) + 0.4 * noise[0]
        pressure = 140 + 0.7 * (c["pressure"] - 140) - 4 * a + 10 * noise[1]
        return c | {"pressure": pressure, "kidney": c["kidney"] * np.exp(0.08 * noise[2])}, paid, stroke

    def rule(c):
        return 1 * (score(c) >= 2)

    measured = "pressure", "kidney"
    return _following(
        "points", rule, exceptions, ("watch", "drug"), 6, ("age", "smoker"), measured, begin, advance
    )


def controller(exceptions):
    """A kiln's power, set by its error and the error's sum. Heat arrives late, and the load is ignored."""

    def rule(c):
        return np.digitize(-0.6 * c["error"] - 0.15 * c["summed"], [-1, -0.3, 0.3, 1])

    def begin(n, rng):
        error = rng.normal(0, 1.5, n)
        context = {"size": rng.uniform(0.6, 1.4, n), "outside": rng.normal(size=n)}
        return context | {"error": error, "summed": error, "load": rng.normal(size=n), "stored": np.zeros(n)}

    def advance(c, step, a, rng):
        noise, power = rng.normal(size=(3, len(a))), (a - 2) * 0.7 / c["size"]
        error = 0.85 * c["error"] + 0.6 * power + 0.4 * c["stored"] - 0.6 * c["load"] + 0.25 * noise[0]
        later = {
            "error": error,
            "summed": c["summed"] + error,
            "stored": power,
            "load": 0.6 * c["load"] + 0.8 * noise[1],
        }
        return c | later, -np.hypot(error, 0.5) + 0.2 * noise[2], np.zeros(len(a), bool)

    measured = "error", "summed", "load"
    return _following(
        "controller", rule, exceptions, tuple(range(5)), 8, ("size", "outside"), measured, begin, advance
    )


PROTOCOLS = tree, points, controller
