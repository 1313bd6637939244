"""Risks and their ratios under confounding, informative drop-out and a competing event.

python -m benchmarks.survival coverage --logs 200
python -m benchmarks.survival size --cases 100000 --steps 60
python -m benchmarks.survival peer FOLDER [--nhefs FILE]    then: Rscript benchmarks/survival.R FOLDER
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tailorplan as tp

READING = {"reward": "time", "event": "status", "competing": [2]}


def cohort(n, steps, seed, treat=None, length=None, rounded=False, drop_out=1):
    """The ill are treated more, have the event sooner and leave more, above all while treated.

    treat: everyone gets this action. length: of the follow-up; by default one unit for each step.
    """
    rng, length = np.random.default_rng(seed), length or steps
    age, smoker, illness = rng.normal(size=n), rng.random(n) < 0.4, rng.normal(size=n)
    there, stop, status, rows = np.ones(n, bool), np.full(n, float(length)), np.zeros(n, int), []
    for step in range(steps):
        action = rng.random(n) < 1 / (1 + np.exp(0.2 - 0.7 * illness - 0.5 * smoker))
        action = action if treat is None else np.full(n, bool(treat))
        known = {"episode": np.arange(n), "step": step, "age": age, "smoker": smoker * 1, "illness": illness}
        rows.append(pd.DataFrame(known | {"action": action * 1})[there])
        rates = [
            0.4 * np.exp(0.6 * illness + 0.7 * action * (age > 0) - 0.4 * smoker) * drop_out + 1e-12,
            0.4 * np.exp(0.6 * illness + 0.3 * np.abs(age) - 0.6 * action),
            0.2 * np.exp(0.5 * age + 0.5 * smoker),
        ]
        waits = rng.weibull([[1.0], [1.3], [1.0]] if steps == 1 else 1.0, (3, n)) * length / rates
        exits = there & (waits.min(0) < length / steps)
        stop[exits], status[exits] = step * length / steps + waits.min(0)[exits], waits.argmin(0)[exits]
        there &= ~exits
        illness = 0.7 * illness - 0.3 * action + rng.normal(0, 0.7, n)
    table = pd.concat(rows, ignore_index=True)
    stop = np.ceil(stop) - (status == 0) * (stop % 1 > 0) * 0.5 if rounded else stop
    return table.assign(time=stop[table.episode], status=status[table.episode])


def true_risk(steps, at, treat):
    """From a large cohort that nobody leaves."""
    cases = cohort(400_000, steps, 10**6, treat, drop_out=0).drop_duplicates("episode")
    return float(np.mean((cases.status == 1) & (cases.time <= at)))


def read(table, steps):
    return tp.read_log(table, ["age", "smoker"], measurements="illness", follow_up=steps, **READING)


def coverage(logs, cases):
    for steps in (1, 4):
        at, found = 0.75 * steps, []
        treated, usual = (true_risk(steps, at, treat) for treat in (1, None))
        truths = {"policy": treated, "logged": usual, "difference": treated - usual, "ratio": treated / usual}
        for seed in range(logs // 2):
            risk = tp.evaluate([1] * steps, read(cohort(cases, steps, seed), steps), repeats=1).risk(at)
            found.append([[(each := getattr(risk, name)).value, each.low, each.high] for name in truths])
        for (name, truth), (value, low, high) in zip(
            truths.items(), np.transpose(found, (1, 2, 0)), strict=True
        ):
            print(
                f"{steps} steps, {name}: truth {truth:.3f}, mean {value.mean():.3f}, deviation "
                f"{value.std():.3f}, half-width {np.median(high - low) / 2:.3f}, covered "
                f"{np.mean((low <= truth) & (truth <= high)):.1%}, cannot tell {np.isinf(low).mean():.0%}"
            )


def size(cases, steps):
    """With one step, the 60 intervals are those of its times."""
    table, began = cohort(cases, steps, 0, length=60, rounded=steps == 1), time.perf_counter()
    rows, log = len(table), read(table, 60)
    del table
    print(tp.evaluate(lambda rows: (rows["illness"] > 0) * 1, log).risk(30).policy)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{rows:,} rows: {time.perf_counter() - began:.0f} s, {peak:.2f} GB")


def peer(folder, nhefs):
    """Write the logs for lmtp, and print our estimates of them."""
    folder.mkdir(exist_ok=True)
    (table := cohort(4000, 4, 0)).to_csv(folder / "cohort.csv", index=False)
    _timed("cohort, risk by 4 if always treated", lambda: tp.evaluate([1] * 4, read(table, 4)).risk(4).policy)
    if nhefs:
        (table := pd.read_csv(nhefs)).to_csv(folder / "nhefs.csv", index=False)
        options = {"context": list(table.columns[2:11]), "episode": None, "action": "qsmk"}
        weight = tp.read_log(table, **options, reward="wt82_71", short_episodes="censored")
        deaths = tp.read_log(table, **options, reward="months", event="death", follow_up=120)
        for action in (0, 1):
            _timed(f"NHEFS, kg gained if qsmk = {action}", lambda a=action: tp.evaluate([a], weight).worth)
            _timed(
                f"NHEFS, risk by 120 if qsmk = {action}",
                lambda a=action: tp.evaluate([a], deaths).risk(120).policy,
            )


def _timed(name, estimate):
    began, found = time.perf_counter(), estimate()
    print(
        f"{name}: {found.value:.4f} ({found.low:.4f} to {found.high:.4f}), "
        f"{time.perf_counter() - began:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "size", "peer"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--nhefs", type=Path)
    for name, default in {"logs": 200, "cases": 2000, "steps": 60}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    if given.what == "peer":
        peer(given.folder, given.nhefs)
    else:
        coverage(given.logs, given.cases) if given.what == "coverage" else size(given.cases, given.steps)
