"""Verdicts where practice follows a rule, on policies that were learned from another log of that practice.

    python -m benchmarks.verdicts adversarial
    python -m benchmarks.adversarial FOLDER && Rscript benchmarks/lmtp.R FOLDER    # beside R's lmtp

One policy is ours. The other is greedy for a LightGBM model of the reward, and so seeks out its errors.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import tailorplan as tp
from benchmarks.measured import lightgbm_q
from benchmarks.protocols import PROTOCOLS

EPISODES = 2000
EXCEPTIONS = 0.01, 0.03, 0.1
CLEAR = 0.25  # of what practice gains over random actions


def greedy(problem):
    table, labels = problem.table(EPISODES), problem.space.action_labels

    def inputs(rows):
        return np.column_stack([rows[name] for name in (*problem.context, *problem.measurements)])

    fit = lightgbm_q(inputs(table), 1.0 * (table["action"][:, None] == labels), table["reward"])

    def act(rows):
        x = inputs(rows)
        return labels[np.argmax([fit(x, np.tile(one, (len(x), 1))) for one in np.eye(len(labels))], axis=0)]

    return act


def policies(problem):
    return {"fit": tp.fit(problem.log(EPISODES)), "greedy": greedy(problem)}


def judged(make, exceptions, logs):
    """A row for each policy and log."""
    problem, rows = make(exceptions), []
    unit = abs(problem.behaviour_value - make(1).behaviour_value)
    for name, policy in policies(problem).items():
        truth = problem.value(policy) - problem.behaviour_value
        for seed in range(1, 1 + logs):
            found = tp.evaluate(policy, problem.log(EPISODES, seed))
            rows.append(
                {"practice": problem.name, "exceptions": exceptions, "policy": name, "truth": truth}
                | {"covers": found.gain_low <= truth <= found.gain_high, "clear": truth > CLEAR * unit}
                | {"gain": found.outcome == "gain", "unknown": found.outcome == "cannot tell"}
                | {"wrong": found.outcome == ("loss" if truth > 0 else "gain")}
            )
    return pd.DataFrame(rows)


def adversarial(logs, n_jobs):
    found = pd.concat(Parallel(n_jobs)(delayed(judged)(*c, logs) for c in product(PROTOCOLS, EXCEPTIONS)))
    print("| Practice | Exceptions | Policy | True gain | Covers | Gain | Wrong sign | Cannot tell |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for (practice, share, name), some in found.groupby(["practice", "exceptions", "policy"], sort=False):
        counts = (f"{some[column].sum()} |" for column in ("covers", "gain", "wrong", "unknown"))
        print(f"| {practice} | {share:.0%} | {name} | {some.truth.mean():z.2f} |", *counts)
    print(
        f"\nOf {len(found)}, {found.covers.mean():.0%} cover, {found.wrong.mean():.0%} have the wrong sign "
        f"and {found.unknown.mean():.0%} cannot tell. {found.gain[found.clear].sum()} of {found.clear.sum()} "
        "clear gains are found."
    )
    return found.covers.mean() >= 0.9 and found.wrong.mean() <= 0.03


def export(folder):
    """Write a log and a policy's actions for lmtp, and print our estimates. No episode here ends early."""
    for make, exceptions in product(PROTOCOLS[::2], EXCEPTIONS[1:]):
        problem = make(exceptions)
        table = pd.DataFrame(problem.table(EPISODES, 1))
        for name, policy in policies(problem).items():
            wanted = policy(table) if name == "greedy" else policy.act(table)
            file = folder / f"{problem.name}-{exceptions}-{name}.csv"
            table.assign(wanted=np.asarray(wanted)).drop(columns="censored").to_csv(file, index=False)
            found = tp.evaluate(policy, problem.log(EPISODES, 1))
            truth = problem.value(policy) - problem.behaviour_value
            print(
                f"{file.name} {truth:.2f}: {found.gain:.2f} ({found.gain_low:.2f} to {found.gain_high:.2f})"
            )


if __name__ == "__main__":
    export(Path(sys.argv[1]))
