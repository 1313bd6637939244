"""Write the policies that every later release must open: `python tests/saved_policies.py`.

Each is stored with cases and its answers to them. Run this once for a new format, and never again after
that format's release.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

import tailorplan as tp
from tailorplan.persistence.formats import NEWEST

FOLDER = Path(__file__).parent / "policies"
HORIZON = 3
N_CASES = 12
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
    chances = (1 - slip) * DRIFT[states, actions] + slip * np.eye(3)[0]
    return chances, 0.3 * np.arange(3) - (actions * (0.3 + x[:, 0]))[:, None]


def population(n, rng):
    return rng.uniform(-1, 1, (n, 2))


LADDER = tp.Problem("ladder", tp.Space(3, 2, HORIZON, start=0), ("price", "slip"), population, law, 0.1)


def clinic_cases(n, rng):
    return {
        "age": [None if rng.random() < 0.1 else int(age) for age in rng.integers(20, 80, n)],
        "marker": rng.lognormal(0, 1, n).round(2).tolist(),
        "site": rng.choice(["north", "south", "007"], n).tolist(),
        "operable": (rng.random(n) < 0.8).tolist(),
    }


def clinic_log(n, rng):
    """Costs, categories, gaps, eligibility and binned states. The best action is not linear in the case."""
    import pandas as pd

    cases, pain, steps = pd.DataFrame(clinic_cases(n, rng)), rng.uniform(0, 10, n), []
    responds = (cases.age.fillna(50) > 50) != (cases.marker > 1)
    for step in range(1, HORIZON + 1):
        operate = cases.operable & (rng.random(n) < 0.5)
        after = pain + np.where(operate == responds, -2, 2) + rng.normal(0, 1, n)
        cost = 1.0 * (operate != responds) + 0.5 * operate * (cases.site == "south") + 0.1 * pain
        action = np.where(operate, "operate", "wait")
        steps.append(cases.assign(episode=range(n), step=step, pain=pain, action=action, cost=cost))
        pain = after
    return tp.read_log(
        pd.concat(steps),
        ["age", "marker", "site"],
        state="pain",
        bins={"pain": [3, 7]},
        cost="cost",
        eligible={"operate": "operable"},
    )


def policies():
    """Each policy's name, the policy and cases for it."""
    rng = np.random.default_rng(0)
    yield "pooled", tp.fit(clinic_log(400, rng)), clinic_cases(N_CASES, rng)
    log, cases = LADDER.log(400), population(N_CASES, rng).round(3).tolist()
    yield "adaptive", tp.learn(LADDER, episodes=200), cases
    yield "scikit-learn", tp.fit(log, {"transitions": LogisticRegression(), "rewards": Ridge()}), cases
    yield "known-array", tp.fit(log, dynamics=LADDER.dynamics([0, 0])[0]), cases
    yield "known-function", tp.fit(log, dynamics=LADDER.dynamics), cases
    yield "paper", tp.learn(LADDER, episodes=3000, method="ucdd"), cases


def answers(policy, cases):
    """The actions (cells, n) and values (cells, n, A) at every step and state."""
    first = policy.schema.space.first_step
    cells = [(state, first + step) for step in range(policy.horizon) for state in policy.states]
    return {
        "actions": [policy.act(cases, *cell).tolist() for cell in cells],
        "values": [policy.action_values(cases, *cell).astype(float).round(6).tolist() for cell in cells],
    }


if __name__ == "__main__":
    folder = FOLDER / f"format-{NEWEST}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, policy, cases in policies():
        policy.save(folder / f"{name}.tplan")
        (folder / f"{name}.json").write_text(json.dumps({"cases": cases, **answers(policy, cases)}) + "\n")
