"""Amounts and catalogues: shifts against their truth and lmtp, and speed against boosted Q-learning.

python -m benchmarks.doses coverage --logs 100
python -m benchmarks.doses peer FOLDER    then: Rscript benchmarks/doses.R FOLDER
python -m benchmarks.doses speed
python -m benchmarks.doses size --cases 10000 --items 10000
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

import tailorplan as tp

SHIFT = 0.5


def dosed(n, steps, seed, shift=0.0):
    """The ill get more, and a dose lowers the next level. Only the last step pays."""
    rng, rows = np.random.default_rng(seed), []
    age, smoker, level = rng.normal(size=n), 1 * (rng.random(n) < 0.4), rng.normal(size=n)
    for step in range(steps):
        dose = 2 + 0.6 * level + 0.4 * smoker + rng.normal(size=n) + shift
        row = {"episode": np.arange(n), "step": step, "age": age, "smoker": smoker, "level": level}
        level = 0.7 * level - 0.5 * np.tanh(dose - 2) * (1 + smoker) + rng.normal(0, 0.5, n)
        reward = np.abs(age) - level - 0.15 * (dose - 2 - age / 2) ** 2 + rng.normal(size=n)
        rows.append(pd.DataFrame(row | {"action": dose, "reward": reward * (step == steps - 1)}))
    return pd.concat(rows, ignore_index=True)


def shifted(table):
    log = tp.read_log(table, ["age", "smoker"], measurements="level", continuous=True)
    return tp.evaluate(tp.Shift(lambda rows, usual: usual + SHIFT), log, repeats=1)


def coverage(logs):
    for steps in (1, 3):
        value, usual = (dosed(500_000, steps, 10**6, shift).reward.sum() / 500_000 for shift in (SHIFT, 0))
        found = [shifted(dosed(1000, steps, seed)) for seed in range(logs // 2)]
        values = np.mean([each.low <= value <= each.high for each in found])
        gains = np.mean([each.gain_low <= value - usual <= each.gain_high for each in found])
        unknown = np.mean([np.isinf(each.low) for each in found])
        print(
            f"{steps} steps: value covered {values:.0%}, gain covered {gains:.0%}, cannot tell {unknown:.0%}"
        )


def peer(folder):
    folder.mkdir(exist_ok=True)
    for steps in (1, 3):
        (table := dosed(3000, steps, 0)).to_csv(folder / f"doses-{steps}.csv", index=False)
        found, seconds = _timed(shifted, table)
        print(f"{steps} steps: {found.value:.4f} ({found.low:.4f} to {found.high:.4f}), {seconds:.1f} s")


def boosted(table, columns, taken, candidates):
    """Backward Q-learning with the action's features as inputs. It tries every candidate."""
    x, step, models, future = np.asarray(table[columns], float), table.step.to_numpy(), {}, 0

    def values(rows, t):
        return np.array([models[t].predict(np.c_[rows, np.tile(a, (len(rows), 1))]) for a in candidates])

    for t in range(step.max(), -1, -1):
        inputs = np.c_[x[step == t], taken[step == t]]
        models[t] = LGBMRegressor(verbose=-1).fit(inputs, table.reward[step == t] + future).booster_
        future = t and values(x[step == t], t).max(0)
    return lambda rows: [
        values(np.asarray(part[columns], float), t).argmax(0) for t, part in rows.groupby("step")
    ]


def speed():
    for name, cases in (
        ("thyroid", 100),
        ("thyroid", 500),
        ("thyroid", 10_000),
        ("bookshop", 2000),
        ("bookshop", 50_000),
    ):
        problem = tp.problem(name)
        table, rows = pd.DataFrame(problem.table(cases)), pd.DataFrame(problem.table(5000, 1))
        actions = pd.DataFrame(problem.reading.get("catalogue") or {"action": problem.space.actions})
        features = pd.get_dummies(actions.set_index("action", drop=name == "bookshop"), dtype=float)
        columns, taken = [*problem.context, *problem.measurements], features.loc[table.action].to_numpy()
        policy, ours = _timed(tp.fit, problem.log(cases))
        rival, theirs = _timed(boosted, table, columns, taken, features.to_numpy())
        deciding = _timed(rival, rows)[1] / _timed(policy.act, rows)[1]
        if cases > 100:  # the first is a warm-up
            print(
                f"{name}, {cases:,} cases: fit {ours:.2f} s, {theirs / ours:.2f}x the peer; act "
                f"{deciding:.1f}x"
            )


def size(cases, count):
    rng = np.random.default_rng(0)
    items, x = rng.normal(size=(count, 6)), rng.normal(size=(cases, 8))
    shown = rng.integers(count, size=cases)
    table = pd.DataFrame(x).add_prefix("x").assign(action=shown, reward=(x[:, :6] * items[shown]).sum(1))
    catalogue = pd.DataFrame(items).add_prefix("f").assign(action=range(count))
    policy, fitting = _timed(tp.fit, tp.read_log(table, "x*", episode=None, catalogue=catalogue))
    deciding = _timed(policy.decide, table.filter(like="x"))[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"fit {fitting:.1f} s, decide {deciding:.1f} s, {peak:.2f} GB")


def _timed(work, *given):
    began, found = time.perf_counter(), work(*given)
    return found, time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "peer", "speed", "size"])
    parser.add_argument("folder", type=Path, nargs="?")
    for name, default in {"logs": 100, "cases": 10_000, "items": 10_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    options = {"coverage": [given.logs], "peer": [given.folder], "size": [given.cases, given.items]}
    {each.__name__: each for each in (coverage, peer, speed, size)}[given.what](*options.get(given.what, []))
