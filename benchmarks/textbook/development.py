"""The problems on which the constants for models of counts were chosen."""

from collections import defaultdict
from functools import partial
from importlib.metadata import distribution
from itertools import product

import gymnasium as gym
import numpy as np
from scipy.stats import binom, poisson

from benchmarks.textbook.tables import Tables, tabulated


def toy_text(name, horizon, **options):
    """One of Gymnasium's, from its own table."""
    env = gym.make(max(each for each in gym.registry if each.startswith(f"{name}-v")), **options).unwrapped

    def outcomes(state, action):
        return [(p, None if ended else to, reward) for p, to, reward, ended in env.P[state][action]]

    return tabulated(env.P, env.action_space.n, outcomes, dict(enumerate(env.initial_state_distrib)), horizon)


def sepsis():
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024). Its last three states are the ends."""
    with np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")) as given:
        moves, start, clinicians = (given[name][:-3] for name in ("tx_mat", "d_0", "expert_policy"))
        state, action, to = edges = np.nonzero(moves)
        outcomes = (
            state * moves.shape[1] + action,
            moves[edges],
            to.clip(max=len(start)),
            given["r_mat"][edges],
        )
    return Tables(*outcomes, start, 50, behaviour=clinicians)


def blackjack():
    """Gymnasium's rules, with its observations (total, dealer's card, usable ace) numbered in order."""
    cards = [(card, (4 if card == 10 else 1) / 13) for card in range(1, 11)]

    def hit(total, usable, card):
        hard = total - 10 * usable + card
        return (hard + 10, 1) if (usable or card == 1) and hard <= 11 else (hard, 0)

    def dealt(hands, stops):
        after = defaultdict(float)
        for (hand, chance), (card, p) in product(hands.items(), cards):
            after[hand if hand[0] >= stops else hit(*hand, card)] += chance * p
        return after

    dealer = {card: {hit(0, 0, card): 1.0} for card, _ in cards}
    for _ in range(12):
        dealer = {card: dealt(hands, 17) for card, hands in dealer.items()}

    def outcomes(state, action):
        total, shown, usable = state
        if action == 0:
            return [
                (p, None, 1 if end > 21 else np.sign(total - end)) for (end, _), p in dealer[shown].items()
            ]
        hands = [(p, *hit(total, usable, card)) for card, p in cards]
        return [(p, (to, shown, ace), -(to > 21)) for p, to, ace in hands]

    hands = dealt(dealt({(0, 0): 1.0}, 22), 22)
    start = {(total, card, ace): q * p for ((total, ace), q), (card, p) in product(hands.items(), cards)}
    return tabulated(sorted([*start, *((21, card, 0) for card, _ in cards)]), 2, outcomes, start, 10)


def river_swim(length=30):
    """Strehl and Littman (2008), with Osband's probabilities and a longer river."""

    def outcomes(s, action):
        if action == 0:
            return [(1.0, max(s - 1, 0), 0.005 * (s == 0))]
        if s == length - 1:
            return [(0.6, s, 1.0), (0.4, s - 1, 0.0)]
        return [(0.35, s + 1, 0.0), (0.6, s, 0.0), (0.05, max(s - 1, 0), 0.0)]

    return tabulated(range(length), 2, outcomes, dict.fromkeys(range(length), 1.0), 60)


def car_rental(most=10):
    """Jack's (Sutton and Barto, example 4.2), with smaller lots. Takings are their mean plus noise."""

    def lot(cars, asked, returned):
        after, counts = np.zeros(most + 1), np.arange(40)
        rented = np.minimum(counts, cars)
        left = np.minimum(cars - rented[:, None] + counts, most)
        np.add.at(after, left, np.outer(poisson.pmf(counts, asked), poisson.pmf(counts, returned)))
        return after, 10 * poisson.pmf(counts, asked) @ rented

    lots = [[lot(cars, *rates) for cars in range(most + 1)] for rates in ((3, 3), (4, 2))]
    states = list(product(range(most + 1), repeat=2))

    def outcomes(state, action):
        moved = int(np.clip(action - 3, -state[1], state[0]))
        (p, one), (q, two) = lots[0][min(state[0] - moved, most)], lots[1][min(state[1] + moved, most)]
        return [(p[i] * q[j], (i, j), one + two - 2 * abs(moved)) for i, j in states]

    return tabulated(states, 7, outcomes, dict.fromkeys(states, 1.0), 10, noise=20.0)


def garnet(n_states, n_actions, branching, seed):
    """Random tables (Archibald, McKinnon and Thomas, 1995): no two states have anything in common."""
    rng = np.random.default_rng(seed)

    def outcomes(state, action):
        arrivals, reward = rng.choice(n_states, branching, replace=False), rng.random()
        return [(p, to, reward) for p, to in zip(rng.dirichlet(np.ones(branching)), arrivals, strict=True)]

    return tabulated(range(n_states), n_actions, outcomes, dict.fromkeys(range(n_states), 1.0), 12, 0.3)


def gambler():
    """Sutton and Barto, example 4.3, with eight stakes."""

    def outcomes(capital, action):
        stake = min((1, 2, 3, 5, 8, 13, 25, 50)[action], capital, 100 - capital)
        return [(0.4, capital + stake, float(capital + stake == 100)), (0.6, capital - stake, 0.0)]

    return tabulated(range(1, 100), 8, outcomes, dict.fromkeys(range(1, 100), 1.0), 30)


def windy_grid():
    """Sutton and Barto, exercise 6.10: king's moves and a stochastic wind."""
    wind, moves = (
        (0, 0, 0, 1, 1, 1, 2, 2, 1, 0),
        [move for move in product((-1, 0, 1), repeat=2) if any(move)],
    )

    def outcomes(state, action):
        (row, column), (down, right) = state, moves[action]
        gusts = [wind[column] + gust * (wind[column] > 0) for gust in (-1, 0, 1)]
        return [
            (1 / 3, (min(max(row + down - g, 0), 6), min(max(column + right, 0), 9)), -1.0) for g in gusts
        ]

    cells = [cell for cell in product(range(7), range(10)) if cell != (3, 7)]
    return tabulated(cells, 8, outcomes, {(3, 0): 1.0}, 40)


def bus_engine():
    """Rust (1987): 90 bins of mileage, his estimates, and upkeep dear enough to matter in 60 months."""

    def outcomes(miles, replace):
        miles *= not replace
        cost = 10.0 * replace + 0.02 * miles
        return [(p, min(miles + more, 89), -cost) for more, p in enumerate((0.392, 0.595, 0.013))]

    return tabulated(range(90), 2, outcomes, dict.fromkeys(range(90), 1.0), 60, noise=1.28)


def sysadmin(machines=8):
    """Guestrin, Koller and Parr (2001): a ring of computers, of which one can be rebooted at each step."""
    states = list(product((0, 1), repeat=machines))

    def outcomes(state, rebooted):
        up = np.array([[0.01, 0.05], [0.67, 0.95]])[state, np.roll(state, 1)]
        up[rebooted : rebooted + 1] = 1
        return zip(np.where(states, up, 1 - up).prod(1), states, [sum(state)] * len(states), strict=True)

    return tabulated(states, machines + 1, outcomes, {states[-1]: 1.0}, 20)


def inventory(most=40):
    """Puterman, section 3.2: orders with a fixed charge, holding costs, Poisson demand and lost sales."""
    demand = poisson.pmf(np.arange(40), 6)

    def outcomes(stock, action):
        held = min(stock + 3 * action, most)
        cost = 4 * (held > stock) + 2 * (held - stock) + 0.3 * held
        return [(p, held - min(d, held), 8 * min(d, held) - cost) for d, p in enumerate(demand)]

    return tabulated(range(most + 1), 8, outcomes, {0: 1.0}, 12)


def access_control(servers=10):
    """Sutton and Barto, example 10.2: accept or reject customers who pay 1, 2, 4 or 8."""
    states = list(product(range(servers + 1), (1, 2, 4, 8)))

    def outcomes(state, accept):
        served = accept and state[0] > 0
        free = state[0] - served
        freed = binom.pmf(np.arange(servers + 1) - free, servers - free, 0.06)
        return [(freed[to[0]] / 4, to, served * state[1]) for to in states]

    return tabulated(states, 2, outcomes, dict.fromkeys(states[-4:], 1.0), 60)


def four_rooms():
    """After Sutton, Precup and Singh (1999): a third of the moves slip, and the far corner is the goal."""
    doors, moves = {(2, 5), (9, 5), (5, 1), (5, 8)}, ((0, 1), (1, 0), (0, -1), (-1, 0))
    cells = [cell for cell in product(range(11), repeat=2) if 5 not in cell or cell in doors]

    def outcomes(cell, action):
        for way, (down, right) in enumerate(moves):
            to = cell[0] + down, cell[1] + right
            yield 2 / 3 if way == action else 1 / 9, to if to in cells else cell, -1.0

    return tabulated(cells[:-1], 4, outcomes, dict.fromkeys(cells, 1.0), 60)


DEVELOPMENT = {
    "sepsis": (sepsis, (1000, 5000)),
    "blackjack": (blackjack, (2000, 8000)),
    "taxi": (partial(toy_text, "Taxi", 50), (300, 1000)),
    "lake": (partial(toy_text, "FrozenLake", 100, map_name="8x8"), (200, 1000)),
    "cliff": (partial(toy_text, "CliffWalking", 100, is_slippery=True), (30, 150)),
    "river": (river_swim, (20, 100)),
    "cars": (car_rental, (300, 2000)),
    "garnet": (partial(garnet, 500, 4, 5, 0), (500, 3000)),
    "rainy-taxi": (partial(toy_text, "Taxi", 50, is_rainy=True), (300, 1000)),
    "windy": (windy_grid, (100, 500)),
    "gambler": (gambler, (500, 3000)),
    "bus": (bus_engine, (50, 300)),
    "sysadmin": (sysadmin, (200, 1000)),
    "inventory": (inventory, (200, 1000)),
    "access": (access_control, (30, 150)),
    "rooms": (four_rooms, (60, 300)),
    "dense-garnet": (partial(garnet, 200, 8, 20, 1), (500, 3000)),
}
