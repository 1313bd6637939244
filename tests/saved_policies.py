"""Write the newest format's policies, which every later release must open: `python tests/saved_policies.py`.

Each is stored with cases and its answers to them. Run this until that format is released, and never after.
"""

import json
from pathlib import Path

import numpy as np

import tailorplan as tp
from tailorplan.persistence.archive import NEWEST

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


def habits(n, rng):
    """A rule on age that has few exceptions, and no effect."""
    age = rng.integers(20, 80, n)
    action = np.where((age > 50) == (rng.random(n) < 0.93), "a", "b")
    return {"episode": np.arange(n), "age": age, "action": action, "reward": rng.normal(size=n)}


def policies():
    """Each policy's name, the policy and rows for it."""
    wound, rng = tp.problem("wound"), np.random.default_rng(0)
    log, rows = wound.log(300, seed=0), rows_of(wound.table(12, seed=1))
    for learner in ("model-based", "short-fitted-q", "latent-state", "imitation"):
        yield learner, tp.fit(log, learner=learner), rows
    log, rows = tp.read_log(habits(600, rng), "age"), rows_of(habits(12, rng))
    yield "cautious-tabular", tp.fit(log), rows
    yield "fixed-action", tp.fit(log, learner="fixed-action"), rows
    table = habits(600, rng) | {"action": rng.choice(["a", "b"], 600)}
    table |= {"reward": table["reward"] + (table["age"] - 40) / 20 * (table["action"] == "a")}
    table |= {"harm": 1 * (table["action"] == "a"), "time": rng.exponential(np.exp(table["reward"] / 2))}
    log = tp.read_log(table, "age", outcomes="harm", action_costs={"a": 0.3})
    yield "guarded", tp.fit(log, learner="myopic", guardrails={"harm": 0.4}), rows
    log = tp.read_log(
        table | {"died": rng.random(600) < 0.8}, "age", reward="time", event="died", follow_up=2
    )
    yield "survival", tp.fit(log, learner="myopic"), rows
    for name, cases in (("thyroid", 200), ("bookshop", 1500)):
        problem = tp.problem(name)
        yield name, tp.fit(problem.log(cases)), rows_of(problem.table(4, seed=1))


def answers(policy, stored):
    """The actions and values for what a policy's JSON has: `rows`, or `cases` at every step and state."""
    if "rows" in stored:
        asked = [(stored["rows"],)]
    else:
        first = policy._schema.space.first_step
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
