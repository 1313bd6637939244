"""The problems that are only for reporting."""

from itertools import product

import numpy as np
from scipy.stats import betabinom

from benchmarks.textbook.tables import tabulated


def forest(ages=25):
    """The MDP Toolbox's example (Chades and others, 2014): wait or cut, with a risk of fire."""

    def outcomes(age, cut):
        oldest = age == ages - 1
        if cut:
            return [(1.0, 0, float(age > 0) + oldest)]
        return [(0.1, 0, 4.0 * oldest), (0.9, min(age + 1, ages - 1), 4.0 * oldest)]

    return tabulated(range(ages), 2, outcomes, dict.fromkeys(range(ages), 1.0), 30, noise=0.5)


def queue(most=40):
    """De Farias and Van Roy (2003): one queue, and four rates of service that cost their cube."""

    def outcomes(jobs, action):
        rate = 0.2 * (action + 1)
        moves = (0.2, min(jobs + 1, most)), (rate, max(jobs - 1, 0)), (0.8 - rate, jobs)
        return [(p, to, -jobs - 60 * rate**3) for p, to in moves]

    return tabulated(range(most + 1), 4, outcomes, dict.fromkeys(range(most + 1), 1.0), 50)


def wet_chicken():
    """Hans and Udluft (2009), on a grid: a canoe earns more near a waterfall, which sends it back."""
    paddles = (0, 0), (-1, 0), (-2, 0), (0, -1), (0, 1)

    def outcomes(state, action):
        (x, y), (forward, sideways) = state, paddles[action]
        stream = 0.6 * y
        for turbulence in np.linspace(-0.975, 0.975, 40):
            far = max(round(x + forward + stream + (3.5 - stream) * turbulence), 0)
            to = (0, 0) if far > 4 else (far, min(max(y + sideways, 0), 4))
            yield 1 / 40, to, float(to[0])

    return tabulated(list(product(range(5), repeat=2)), 5, outcomes, {(0, 0): 1.0}, 30)


def job_search(wages=30):
    """McCall (1970), with separation: take the wage, or draw benefit and another offer."""
    offers, pay = betabinom.pmf(np.arange(wages), wages - 1, 3, 3), np.linspace(10, 60, wages)

    def outcomes(wage, work):
        kept, paid = (0.9, pay[wage]) if work else (0.0, 25.0)
        return [(kept, wage, paid), *(((1 - kept) * p, to, paid) for to, p in enumerate(offers))]

    return tabulated(range(wages), 2, outcomes, dict(enumerate(offers)), 25)


def pig(goal=25):
    """The dice game, played alone (Neller and Presser, 2004): reach the goal in few turns."""
    states = [(score, held) for score in range(goal) for held in range(goal - score)]

    def outcomes(state, roll):
        score, held = state
        if not roll:
            return [(1.0, (score + held, 0), -1.0)]
        return [(1 / 6, (score, 0), -1.0), *((1 / 6, (score, held + pips), 0.0) for pips in range(2, 7))]

    return tabulated(states, 2, outcomes, {(0, 0): 1.0}, 40)


def mountain_car(cells=16):
    """Moore (1990), with each action held four times, and the state rounded at random to a grid."""
    places, speeds = np.linspace(-1.2, 0.5, cells), np.linspace(-0.07, 0.07, cells)

    def rounded(value, grid):
        low, share = divmod(float(np.interp(value, grid, np.arange(cells))), 1)
        return (1 - share, int(low)), (share, int(low) + 1)

    def outcomes(state, push):
        place, speed = places[state[0]], speeds[state[1]]
        for _ in range(4):
            speed = np.clip(speed + 0.001 * (push - 1) - 0.0025 * np.cos(3 * place), -0.07, 0.07)
            place, speed = max(place + speed, -1.2), speed * (place + speed > -1.2)
        corners = product(rounded(place, places), rounded(speed, speeds))
        return [(p * q, None if place >= 0.5 else (i, j), -1.0) for (p, i), (q, j) in corners]

    states = list(product(range(cells), repeat=2))
    return tabulated(states, 3, outcomes, dict.fromkeys(states, 1.0), 50)


def savings(harvest=20, most=9):
    """Stachurski (2009), section 5.1: eat the stock or store it, before a uniform harvest."""

    def outcomes(stock, action):
        stored = min(action, stock)
        return [(1 / (harvest + 1), stored + more, (stock - stored) ** 0.5) for more in range(harvest + 1)]

    stocks = range(harvest + most + 1)
    return tabulated(stocks, most + 1, outcomes, dict.fromkeys(stocks, 1.0), 15)


def two_queues(most=10):
    """Buyukkoc, Varaiya and Walrand (1985): one server, and two kinds of job that cost and take unequally."""
    states = list(product(range(most + 1), repeat=2))

    def outcomes(jobs, served):
        events = (0.15, 0, 1), (0.2, 1, 1), ((0.3, 0.6)[served], served, -1), ((0.35, 0.05)[served], 0, 0)
        for p, kind, change in events:
            to = tuple(min(max(n + change * (k == kind), 0), most) for k, n in enumerate(jobs))
            yield p, to, -1.5 * jobs[0] - jobs[1]

    return tabulated(states, 2, outcomes, dict.fromkeys(states, 1.0), 40)


HELD_OUT = {
    "forest": (forest, (30, 150)),
    "queue": (queue, (50, 300)),
    "wet-chicken": (wet_chicken, (40, 200)),
    "job-search": (job_search, (30, 150)),
    "pig": (pig, (200, 1000)),
    "mountain-car": (mountain_car, (100, 500)),
    "savings": (savings, (100, 500)),
    "two-queues": (two_queues, (100, 500)),
}
