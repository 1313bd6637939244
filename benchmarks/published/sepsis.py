"""Oberst and Sontag's (2019) sepsis simulator, over 20 steps and with no discount.

An action's three bits give antibiotics, vasopressors and ventilation. Three abnormal vitals are death, and
none, with no treatment, is discharge.
"""

from functools import cache

import numpy as np
from scipy.sparse import csr_array

import tailorplan as tp
from tailorplan.environments.simulation import Simulation

SIZES = {
    "diabetic": 2,
    "heart": 3,
    "pressure": 3,
    "oxygen": 2,
    "glucose": 5,
    "antibiotics": 2,
    "vasopressors": 2,
}
SIZES["ventilation"] = 2
NORMAL = {"heart": 1, "pressure": 1, "oxygen": 1, "glucose": 2}
TREATMENTS, STEPS, DRAWS = list(SIZES)[-3:], 20, 200


def abnormal(cases):
    return sum(cases[name] != level for name, level in NORMAL.items())


def advance(cases, step, actions, rng):
    luck, diabetic = rng.random((8, len(actions))), cases["diabetic"] == 1
    now = {name: (actions >> bit) % 2 == 1 for bit, name in enumerate(TREATMENTS)}
    stopped = {name: (cases[name] == 1) & ~now[name] for name in TREATMENTS}
    free = {name: ~now[name] & ~stopped[name] for name in TREATMENTS}

    def drift(die, chance):
        return 1 * (die < chance) - (die > 1 - chance)

    def by_antibiotics(level, die):
        eased, relapsed = now["antibiotics"] & (die < 0.5), stopped["antibiotics"] & (die < 0.1)
        return level - eased * (level == 2) + relapsed * (level == 1)

    heart = by_antibiotics(cases["heart"], luck[0]) + free["antibiotics"] * drift(luck[1], 0.1)
    pressure = by_antibiotics(cases["pressure"], luck[2])
    raised = np.where(diabetic, 1 * (luck[3] < 0.9) + (luck[3] < 0.4), luck[3] < 0.7)
    fallen = stopped["vasopressors"] & (luck[3] < np.where(diabetic, 0.05, 0.1))
    pressure += (
        now["vasopressors"] * raised
        - fallen
        + (free["antibiotics"] & free["vasopressors"]) * drift(luck[4], 0.1)
    )
    oxygen = cases["oxygen"] + now["ventilation"] * (luck[5] < 0.7) - stopped["ventilation"] * (luck[5] < 0.1)
    oxygen += free["ventilation"] * drift(luck[6], 0.1)
    sugar = np.where(
        now["vasopressors"], diabetic & (luck[7] < 0.5), drift(luck[7], np.where(diabetic, 0.3, 0.1))
    )
    vitals = {"heart": heart, "pressure": pressure, "oxygen": oxygen, "glucose": cases["glucose"] + sugar}
    later = cases | {name: (level * 1).clip(0, SIZES[name] - 1) for name, level in (vitals | now).items()}
    paid = 1.0 * ((abnormal(later) == 0) & (actions == 0)) - (abnormal(later) >= 3)
    return later, paid, paid != 0


def begin(n, rng):
    size = 3 * n + 50
    diabetic = rng.random(size) < 0.2
    glucose = [
        rng.choice(5, size, p=p) for p in ([0.01, 0.05, 0.15, 0.6, 0.19], [0.05, 0.15, 0.6, 0.15, 0.05])
    ]
    heart, pressure = rng.choice(3, (2, size), p=[0.25, 0.5, 0.25])
    cases = {
        "diabetic": 1 * diabetic,
        "heart": heart,
        "pressure": pressure,
        "oxygen": 1 * (rng.random(size) < 0.8),
    }
    cases |= {"glucose": np.where(diabetic, *glucose), **dict.fromkeys(TREATMENTS, np.zeros(size, int))}
    ill = np.flatnonzero(np.isin(abnormal(cases), (1, 2)))[:n]
    return {name: column[ill] for name, column in cases.items()}


def state_of(cases):
    return np.ravel_multi_index([cases[name] for name in SIZES], tuple(SIZES.values()))


@cache
def best_actions():
    """(H, S) by backward induction on many draws of each move."""
    *levels, actions, _ = np.indices((*SIZES.values(), 8, DRAWS)).reshape(len(SIZES) + 2, -1)
    later, paid, ended = advance(dict(zip(SIZES, levels, strict=True)), 0, actions, np.random.default_rng(0))
    size = len(actions) // DRAWS
    moves = csr_array(
        (~ended / DRAWS, (np.arange(len(actions)) // DRAWS, state_of(later))), (size, size // 8)
    )
    values, found = np.zeros(size // 8), []
    for _ in range(STEPS):
        q = (paid.reshape(size, -1).mean(1) + moves @ values).reshape(-1, 8)
        values, found = q.max(1), [q.argmax(1), *found]
    return np.array(found)


def sepsis(exceptions):
    """The simulation, whose log is uniform in this share of its rows and else the best, and the best rule."""

    def best(cases, step):
        return np.eye(8)[best_actions()[step, state_of(cases)]]

    def behaviour(cases, step):
        return (1 - exceptions) * best(cases, 0) + exceptions / 8

    name, space = f"sepsis, {exceptions:.0%} uniform", tp.Space(1, 8, STEPS)
    return Simulation(name, space, ("diabetic",), tuple(SIZES)[1:], begin, advance, behaviour, None), best
