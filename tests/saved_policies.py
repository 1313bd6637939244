"""Write the newest format's policies, which every later release must open: `python tests/saved_policies.py`.

Each is stored with cases and its answers to them. Run this until that format is released, and never after.
"""

import json
from pathlib import Path

import numpy as np

import tailorplan as tp
from tailorplan.persistence.formats import NEWEST

FOLDER = Path(__file__).parent / "policies"
HORIZON = 3
# Action 0 drifts down a scale of three states, and action 1 up.
DRIFT = np.array(
    [
        [[0.9, 0.1, 0.0], [0.3, 0.7, 0.0]],
        [[0.6, 0.4, 0.0], [0.0, 0.4, 0.6]],
        [[0.0, 0.6, 0.4], [0.0, 0.1, 0.9]],
    ]
)


def law(x, step, states, actions):
    """Higher states pay more. The context sets the price of action 1, and how often a move slips to 0."""
    slip = 0.25 * (1 + x[:, 1:])
    probabilities = (1 - slip) * DRIFT[states, actions] + slip * np.eye(3)[0]
    return probabilities, 0.3 * np.arange(3) - (actions * (0.3 + x[:, 0]))[:, None]


def population(n, rng):
    return rng.uniform(-1, 1, (n, 2))


LADDER = tp.Problem("ladder", tp.Space(3, 2, HORIZON, start=0), ("price", "slip"), population, law, 0.1)


def rows_of(table, cases=12):
    """The first cases' rows, as JSON holds them."""
    kept = np.isin(table["episode"], np.unique(table["episode"])[:cases])
    return {
        name: [None if cell != cell else cell for cell in cells[kept].tolist()]
        for name, cells in table.items()
    }


def trial(n, rng):
    """A wide table. The first treatment acts only at the end, and the second suits a high score."""
    age, score = rng.integers(20, 80, n), rng.normal(size=n).round(2)
    first, second = rng.choice(["a", "b"], (2, n))
    outcome = ((first == "a") == (age > 50)) + (second == "a") * score + rng.normal(0, 0.3, n)
    return {"episode": np.arange(n), "age": age, "A1": first, "score": score, "A2": second, "reward": outcome}


def estimators():
    """Between them they have every kind of stage."""
    from sklearn import ensemble, linear_model, pipeline, preprocessing

    squares = preprocessing.PolynomialFeatures(2, interaction_only=True)
    classifier = linear_model.LogisticRegression(C=0.1)
    return {
        "transitions": pipeline.make_pipeline(preprocessing.MaxAbsScaler(), squares, classifier),
        "rewards": ensemble.AdaBoostRegressor(n_estimators=4),
    }


def policies():
    """Each policy's name, the policy and rows for it."""
    wound, saplings, rng = tp.problem("wound"), tp.problem("saplings"), np.random.default_rng(0)
    measured, rows = tp.fit(wound.log(400, seed=0)), rows_of(wound.table(12, seed=1))
    yield "measurements", measured, rows
    yield "tree", measured.approximate(leaves=6), rows
    limited = tp.fit(saplings.log(400, 8, seed=0), capacity=saplings.capacity)
    yield "ongoing", limited, rows_of(saplings.table(12, 4, seed=1))
    wide = {"action": ["A1", "A2"], "score": [None, "score"]}
    yield (
        "wide",
        tp.fit(tp.read_log(trial(300, rng), "age", wide=wide, no_repeat="b")),
        rows_of(trial(12, rng)),
    )
    yield "plain-estimators", tp.fit(LADDER.log(300), estimators()), rows_of(LADDER.log(12, seed=1).columns())


def answers(policy, stored):
    """The actions and values for what a policy's JSON has: `rows`, or `cases` at every step and state."""
    if "rows" in stored:
        asked = [(stored["rows"],)]
    else:
        first = policy.schema.space.first_step
        asked = [
            (stored["cases"], state, first + h) for h in range(policy.horizon) for state in policy.states
        ]
    return {
        "actions": [policy.act(*each).tolist() for each in asked],
        "values": [policy.action_values(*each).astype(float).round(6).tolist() for each in asked],
    }


if __name__ == "__main__":
    folder = FOLDER / f"format-{NEWEST}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, policy, rows in policies():
        policy.save(folder / f"{name}.tplan")
        (folder / f"{name}.json").write_text(
            json.dumps({"rows": rows} | answers(policy, {"rows": rows})) + "\n"
        )
