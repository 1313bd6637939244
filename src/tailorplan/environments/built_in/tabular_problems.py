"""The built-in problems. All are invented, and none is advice. `seed` varies their coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from tailorplan.data.labels import listed
from tailorplan.data.space import Space
from tailorplan.environments.built_in.featured_problems import bookshop, thyroid
from tailorplan.environments.built_in.measured_problems import fermenter, wound
from tailorplan.environments.known_problem import Problem
from tailorplan.environments.programme import Programme
from tailorplan.environments.simulation import Simulation
from tailorplan.errors import InputError, whole_number

Pair = tuple[np.ndarray, np.ndarray]


def problem(name: str, seed: int = 0) -> Any:
    """A built-in problem to try methods on. All are invented, and none is advice.

    Args:
        name: "tutoring", "maintenance", "irrigation", "collections" or "migraine", which have discrete
            states; "wound" or "fermenter", which have measurements; "thyroid", whose action is a dose;
            "bookshop", which has a catalogue; or "saplings", which has no horizon and limited actions.
        seed: Varies the problem's coefficients.

    Returns:
        A `Problem` for discrete states, a `Programme` for "saplings", and otherwise a `Simulation`. Each has
        `log` to draw past cases, and `value` and `regret` to score a policy.

    Examples:
        >>> import tailorplan as tp
        >>> tutoring = tp.problem("tutoring")
        >>> len(tutoring.log(50))
        50
        >>> tutoring.random_value < tutoring.blind_value < tutoring.optimal_value
        True
    """
    if name not in BUILT_IN:
        raise InputError(f"Unknown problem {name!r}. The built-in problems are {listed(BUILT_IN)}.")
    return BUILT_IN[name](whole_number(seed, "seed"))


def walk(states: np.ndarray, n_states: int, logits: dict[int, np.ndarray | float]) -> np.ndarray:
    """(n, S) a random walk's transition probabilities, from each move's logit. Moves stop at the ends."""
    shares = softmax(np.broadcast_arrays(states, *logits.values())[1:], axis=0)
    probabilities = np.zeros((len(states), n_states))
    for move, share in zip(logits, shares, strict=True):
        probabilities[np.arange(len(states)), (states + move).clip(0, n_states - 1)] += share
    return probabilities


def named(*features: str, irrelevant: int = 0) -> tuple[str, ...]:
    return (*features, *(f"other_{j + 1}" for j in range(irrelevant)))


def tutoring(seed: int) -> Problem:
    """A pupil climbs six levels of mastery. Correlated aptitudes decide, linearly, which lesson helps."""
    aptitudes = ("reading", "numeracy", "attention", "confidence", "home_support", "attendance")
    features = named(*aptitudes, irrelevant=4)
    lessons = ("worked example", "practice", "group work", "tutor")
    suits = np.array(
        [[0.9, -0.2, 0.3, -0.5, 0, 0], [-0.3, 0.8, 0.5, 0, 0.3, 0], [0, -0.3, -0.5, 0.9, 0, 0.3], [0] * 6]
    ) + np.random.default_rng(seed).normal(0, 0.15, (4, 6))
    by_level, fee = np.array([-0.25, 0.2, 0, 0]), np.array([0, 0, 0.02, 0.12])

    def population(n: int, rng: np.random.Generator) -> np.ndarray:
        return 0.9 * rng.standard_normal((n, len(features))) + 0.4 * rng.standard_normal((n, 1))

    def law(x: np.ndarray, step: int, s: np.ndarray, a: np.ndarray) -> Pair:
        benefit = (x[:, :6] * suits[a]).sum(1) + by_level[a] * (s - 2) + 1.1 * (a == 3) - 0.15 * s
        probabilities = walk(s, 6, {-1: -1.2 - 0.6 * benefit, 0: 0.0, 1: benefit - 0.4})
        return probabilities, 0.2 * np.arange(6) - fee[a, None]

    return Problem("tutoring", Space(6, lessons, 6, start=1), features, population, law, 0.2)


def maintenance(seed: int) -> Problem:
    """A pump wears out, and a rare breakdown costs many services. Features are raw and skewed."""
    features = named("hours_run", "load_kw", "sand_ppm", "km_to_depot", "spare_on_site", irrelevant=4)
    states = ("new", "good", "worn", "poor", "critical", "broken")
    space = Space(states, ("run", "slow down", "service", "replace"), 10, ["broken"], start="good")
    age_effect, load_effect, sand_effect = np.random.default_rng(seed).uniform(0.6, 1.0, 3)

    def population(n: int, rng: np.random.Generator) -> np.ndarray:
        x = rng.lognormal([9, 4, 3, 3.5, 0, 1, 5, 0, 7], [0.7, 0.6, 1, 0.9, 1, 1, 0.3, 1.5, 0.5], (n, 9))
        x[:, 4] = x[:, 4] > 1.3
        return x

    def law(x: np.ndarray, step: int, s: np.ndarray, a: np.ndarray) -> Pair:
        age, load, sand, distance = (np.log(x[:, :4]) - [9, 4, 3, 3.5]).T
        wear = np.select([a == 2, a == 3], [np.maximum(s - 2, 0), 0], s)
        strain = load_effect * load + sand_effect * sand - 1.6 * (a == 1)
        failure = expit(-7.2 + 1.15 * wear + 2.2 * age_effect * age + 0.6 * strain)[:, None]
        probabilities = np.hstack(
            [(1 - failure) * walk(wear, 5, {0: 0.0, 1: strain - 0.3, 2: strain - 2.2}), failure]
        )
        travel = 0.9 * np.exp(distance)
        work = np.choose(a, [0, 0.3 * np.exp(1.5 * load), 1.2 + travel, 5 - 4 * x[:, 4] + travel])
        return probabilities, -(work + 0.08 * wear)[:, None] - 30 * np.eye(6)[5]

    return Problem("maintenance", space, features, population, law, 0.1)


def irrigation(seed: int) -> Problem:
    """A field's soil moisture over a season: the weather dries and the crop's thirst peaks as weeks pass."""
    features = named(
        "sandiness", "heat", "rainfall", "root_depth", "sowing_delay", "water_price", irrelevant=2
    )
    drainage, evaporation, rain = np.random.default_rng(seed).uniform(0.35, 0.6, 3)
    levels = np.arange(7)

    def population(n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-1.7, 1.7, (n, len(features)))

    def law(x: np.ndarray, step: int, s: np.ndarray, a: np.ndarray) -> Pair:
        sand, heat, wet, roots, delay, price = x[:, :6].T
        summer = step / 7
        loss = (
            0.4
            + summer * (1.2 + 1.5 * evaporation * heat)
            + drainage * sand * s / 4
            - rain * wet * (1 - summer)
        )
        probabilities = softmax(-((levels - (s + a - loss)[:, None]) ** 2) / 1.1, axis=1)
        thirst = 0.3 + np.exp(-((step - 3.5 - 1.3 * delay) ** 2) / 5)
        growth = np.exp(-((levels - (3.4 - 0.7 * roots)[:, None]) ** 2) / 4)
        return probabilities, thirst[:, None] * growth - (0.13 * np.exp(0.45 * price) * a)[:, None]

    space = Space(7, ("none", "light", "medium", "heavy"), 8, start=3)
    return Problem("irrigation", space, features, population, law, 0.15)


def collections(seed: int) -> Problem:
    """An overdue invoice moves between states that have no order. Most of its raw features are idle."""
    features = named("amount", "turnover", "years_known", "late_before", "opens_email", irrelevant=9)
    states = ("disputed", "paid", "silent", "on a plan", "written off", "promised", "in contact")
    actions = ("wait", "email", "call", "offer a plan", "agency")
    rng = np.random.default_rng(seed)
    usual = np.array(
        [
            [1.5, -1.0, -0.5, -2.0, -1.0, -1.0, 0.0],
            [0, 0, 0, 0, 0, 0, 0],
            [-1.5, -2.0, 1.8, -3.0, -1.2, -1.5, 0.0],
            [-2.0, 0.3, -0.5, 1.5, -2.0, -3.0, -2.0],
            [0, 0, 0, 0, 0, 0, 0],
            [-1.5, 0.4, 0.3, -1.5, -2.5, 0.5, -0.5],
            [-0.5, -1.0, 0.3, -1.0, -2.5, 0.0, 0.7],
        ]
    )
    # What each action does, when it suits the case, to the logit of each next state.
    effect = np.array(
        [
            [-0.5, 0.5, 0, 0, -0.5, 0, 0],
            [0, 0.8, -0.8, 0, 0, 0.4, 0.6],
            [-0.7, 0.4, -1.0, 0, 0, 1.0, 0.4],
            [-0.3, 0, -0.4, 1.6, -0.6, 0, 0],
            [-0.8, 1.3, -0.3, 0, -0.3, 0, 0],
        ]
    )
    suits = np.array(
        [
            [0, 0.4, 0.7, -0.7, 0],
            [-0.3, 0, 0, -0.3, 1.0],
            [0, 0, 0.6, 0.3, -0.6],
            [0.5, -0.9, 0, 0, 0],
            [0, 0.7, -0.7, 0.6, 0],
        ]
    ) + rng.normal(0, 0.12, (5, 5))
    effort, fee = np.array([0, 0.005, 0.04, 0.03, 0.1]), np.array([0, 0, 0, 0.05, 0.15])

    def population(n: int, rng: np.random.Generator) -> np.ndarray:
        relevant = [
            rng.lognormal(7, 0.8, n),
            rng.lognormal(13, 1.2, n),
            rng.exponential(5, n),
            rng.poisson(1.5, n),
        ]
        return np.column_stack(
            [*relevant, rng.random(n) < 0.45, rng.gamma(0.8, 10.0 ** (np.arange(9) % 4), (n, 9))]
        )

    def law(x: np.ndarray, step: int, s: np.ndarray, a: np.ndarray) -> Pair:
        z = (np.log1p(x[:, :5]) - [7, 13, 1.5, 0.8, 0.31]) / [0.8, 1.2, 0.8, 0.5, 0.35]
        probabilities = softmax(usual[s] + effect[a] * (0.4 + (z * suits[a]).sum(1))[:, None], axis=1)
        recovered = np.sqrt(x[:, 0] / 1100) * (1 - fee[a]) * 0.96**step
        return probabilities, recovered[:, None] * np.eye(7)[1] - effort[a, None]

    space = Space(states, actions, 6, ["paid", "written off"], start="silent")
    return Problem("collections", space, features, population, law)


def migraine(seed: int) -> Problem:
    """Which preventive works depends on thresholds and interactions, with no useful linear trend for some."""
    features = named("age", "bmi", "blood_pressure", "sleep_hours", "aura", "anxiety", irrelevant=6)
    states = ("remission", "mild", "moderate", "severe", "chronic")
    actions = ("lifestyle", "beta blocker", "antidepressant", "anticonvulsant")
    shift = np.random.default_rng(seed).uniform(-1, 1, 4) * [4, 1.5, 5, 0.4]

    def population(n: int, rng: np.random.Generator) -> np.ndarray:
        measured = rng.normal([42, 26, 125, 6.8], [12, 4, 15, 1.2], (n, 4))
        return np.column_stack([measured, rng.random((n, 2)) < [0.4, 0.45], rng.standard_normal((n, 6))])

    def law(x: np.ndarray, step: int, s: np.ndarray, a: np.ndarray) -> Pair:
        (age, bmi, pressure, sleep), aura, anxiety = (x[:, :4] + shift).T, x[:, 4], x[:, 5]
        lifestyle = 1.4 * (np.abs(sleep - 6.8) > 1.2) - 0.35 * s
        blocker = 1.9 * ((pressure > 128) & (age < 52)) - 0.9 * (pressure < 112) - 0.4
        antidepressant = 1.5 * (aura != anxiety) - 1.0 * (bmi > 29) - 0.5
        anticonvulsant = 1.3 * np.tanh((bmi - 26) * (42 - age) / 30) + 0.2 * (s - 2)
        relief = np.choose(a, [lifestyle, blocker, antidepressant, anticonvulsant])
        probabilities = walk(s, 5, {-1: relief - 0.5, 0: 0.3, 1: -0.7 - 0.7 * relief})
        return probabilities, -0.25 * np.arange(5) - 0.05 * (a > 0)[:, None]

    return Problem("migraine", Space(states, actions, 6, start="severe"), features, population, law, 0.2)


def saplings(seed: int) -> Programme:
    """Young street trees dry out, drown or catch pests, and a city has few tankers and fewer arborists.

    Water helps on sand and harms on clay. Pruning is worth most where the pests would not soon be back.
    """
    features = named("clay_percent", "sun_hours", "paving_percent", "pest_count", "trunk_cm", irrelevant=3)
    states = ("thriving", "dry", "waterlogged", "infested", "dying", "dead")
    space = Space(states, ("leave", "mulch", "water", "prune"), 1, ["dead"], start="thriving")
    thirst, soaking, spreading = np.random.default_rng(seed).uniform(0.7, 1.0, 3)
    usual = np.array(
        [
            [2.0, 0.2, -1.2, -0.8, -6.0, -7.0],
            [-0.6, 1.5, -3.0, -1.0, -0.8, -5.0],
            [0.2, -2.5, 1.2, -1.0, -1.0, -5.0],
            [-1.6, -3.0, -3.0, 1.8, -0.6, -4.5],
            [-2.0, -0.8, -3.0, -2.0, 1.5, -0.8],
        ]
    )
    shade, fees = np.array([1, 0.6, 0.6, 0.5, 0.1, -4]), np.array([0, 0.06, 0.08, 0.15])

    def population(n: int, rng: np.random.Generator) -> np.ndarray:
        site = rng.uniform([0, 2, 0], [60, 12, 100], (n, 3))
        tree = rng.poisson(rng.gamma(2, 2, n)), rng.lognormal(2, 0.3, n)
        return np.column_stack([site, *tree, rng.standard_normal((n, 3))]).round(1)

    def law(x: np.ndarray, step: int, s: np.ndarray, a: np.ndarray) -> Pair:
        clay, sun, paving = ((x[:, :3] - [30, 7, 50]) / [17, 3, 29]).T
        mulch, water, prune, logits = a == 1, a == 2, a == 3, usual[s]
        logits[:, 0] += 1.2 * water * np.isin(s, (1, 4)) + 3.2 * prune * (s == 3) + 1.5 * prune * (s == 4)
        logits[:, 1] += thirst * (0.6 * sun + 0.4 * paving - 0.5 * clay) - 2.5 * water
        logits[:, 1] -= 1.2 * mulch * expit(-2 * paving)
        logits[:, 2] += soaking * clay + water * (1.5 + clay) + 0.4 * mulch
        logits[:, 3] += spreading * (np.log1p(x[:, 3]) - 1.4) - 0.8 * prune
        return softmax(logits, axis=1), shade * x[:, 4, None] / 8 - fees[a, None]

    behaviour = np.array([[7, 1, 1, 1], [3, 2, 4, 1], [6, 1, 1, 2], [4, 1, 1, 4], [3, 1, 3, 3], [7, 1, 1, 1]])
    week = Problem("saplings", space, features, population, law, 0.2)
    return Programme(week, {"water": 0.12, "prune": 0.04}, 0.93, behaviour / 10)


PROBLEMS: dict[str, Callable[[int], Problem]] = {
    make.__name__: make for make in (tutoring, maintenance, irrigation, collections, migraine)
}
BUILT_IN: dict[str, Callable[[int], Problem | Simulation | Programme]] = {
    **PROBLEMS,
    "wound": wound,
    "fermenter": fermenter,
    "saplings": saplings,
    "thyroid": thyroid,
    "bookshop": bookshop,
}
