"""The built-in problems whose actions are amounts or items. Both are invented, and neither is advice."""

import numpy as np
from scipy.special import expit, softmax

from tailorplan.data.space import Space
from tailorplan.environments.batched import Columns
from tailorplan.environments.simulation import Simulation

Advanced = tuple[Columns, np.ndarray, np.ndarray]


def thyroid(seed: int) -> Simulation:
    """A hormone's daily dose is set at four visits, to bring a blood marker to 0 on its logarithmic scale.

    The need rises with weight and falls with age, and an antacid blocks some of the dose. Too much does more
    harm to a weak heart. Practice doses by weight alone, and corrects by the last test.
    """
    per_kg, blocked, ageing = np.random.default_rng(seed).uniform(0.85, 1.15, 3) * [1.5, 0.3, 0.008]
    doses = np.arange(0, 251, 5.0)

    def need(c: Columns) -> np.ndarray:
        return per_kg * c["weight"] * (1 - ageing * (c["age"] - 55)) / (1 - blocked * c["antacid"])

    def tested(c: Columns, rng: np.random.Generator) -> Columns:
        return c | {"marker": (c["level"] + 0.15 * rng.standard_normal(len(c["level"]))).round(2)}

    def begin(n: int, rng: np.random.Generator) -> Columns:
        context = {
            "age": rng.uniform(25, 85, n).round(),
            "weight": rng.normal(74, 12, n).round(),
            "antacid": 1.0 * (rng.random(n) < 0.25),
            "weak_heart": 1.0 * (rng.random(n) < 0.2),
        }
        return tested(context | {"level": rng.normal(1, 0.5, n)}, rng)

    def advance(c: Columns, step: int, a: np.ndarray, rng: np.random.Generator) -> Advanced:
        noise = rng.standard_normal((2, len(a)))
        level = 0.5 * c["level"] + 1.5 * np.tanh(1.5 * (1 - doses[a] / need(c))) + 0.2 * noise[0]
        symptoms = level**2 * (1 + 2 * c["weak_heart"] * (level < 0))
        return tested(c | {"level": level}, rng), 2 - symptoms + 0.3 * noise[1], np.zeros(len(a), bool)

    def behaviour(c: Columns, step: int) -> np.ndarray:
        return softmax(-(((doses - (1.4 * c["weight"] + 12 * c["marker"])[:, None]) / 30) ** 2) / 2, axis=1)

    return Simulation(
        "thyroid",
        Space(["on treatment"], doses.tolist(), 4),
        ("age", "weight", "antacid", "weak_heart"),
        ("marker",),
        begin,
        advance,
        behaviour,
        lambda c: np.column_stack([need(c), c["marker"], c["weak_heart"]]),
        reading={"continuous": True, "action_step": 5},
    )


def bookshop(seed: int) -> Simulation:
    """One of 120 books is shown to each visitor, who may buy it. Practice shows the recent ones most.

    Visitors like books near their usual length, some read only crime, and the thrifty mind the price.
    """
    draw, genres = np.random.default_rng(seed), np.array(["crime", "history", "science"], object)
    books = {
        "action": np.array([f"book {k}" for k in range(1, 121)], object),
        "genre": draw.choice(genres, 120),
        "pages": draw.integers(120, 800, 120),
        "price": draw.integers(6, 30, 120),
        "years_old": draw.integers(0, 20, 120),
    }

    def begin(n: int, rng: np.random.Generator) -> Columns:
        return {
            "reads_crime": 1.0 * (rng.random(n) < 0.5),
            "usual_pages": rng.uniform(150, 750, n).round(),
            "thrifty": 1.0 * (rng.random(n) < 0.4),
            "visits": rng.poisson(4, n),
        }

    def advance(c: Columns, step: int, a: np.ndarray, rng: np.random.Generator) -> Advanced:
        liking = (
            1.5 * (c["reads_crime"] == (books["genre"][a] == "crime"))
            - np.abs(c["usual_pages"] - books["pages"][a]) / 200
        )
        bought = rng.random(len(a)) < expit(liking - 0.12 * c["thrifty"] * (books["price"][a] - 12))
        return c, 1.0 * bought, np.zeros(len(a), bool)

    return Simulation(
        "bookshop",
        Space(["visiting"], books["action"].tolist(), 1),
        ("reads_crime", "usual_pages", "thrifty", "visits"),
        (),
        begin,
        advance,
        lambda c, step: np.tile(softmax(-books["years_old"] / 10), (len(c["visits"]), 1)),
        lambda c: np.column_stack([c["reads_crime"], c["usual_pages"], c["thrifty"]]),
        reading={"catalogue": books},
    )
