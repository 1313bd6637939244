"""How often is a gain or a loss claimed where no action matters? Do differences and subgroups cover?

    python -m benchmarks.verdicts null                 # 200 logs of mixed kinds
    python -m benchmarks.verdicts questions            # 100 confounded logs with real effects
    python -m benchmarks.verdicts adversarial          # 4 logs for each practice that follows a rule
    python -m benchmarks.verdicts null --logs 16       # a quick look

It exits with 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit

import tailorplan as tp
from benchmarks.adversarial import adversarial

STEPS = 3
RULES = {
    "always": lambda rows: np.ones(len(rows["sick"]), int),
    "never": lambda rows: np.zeros(len(rows["sick"]), int),
    "if sick": lambda rows: (rows["sick"] > 0) * 1,
}


def ward(n, rng, effect=0.0, rule=None, dropout=False):
    """Three steps at which the sicker are treated more often and do worse. Treating helps women more."""
    woman, age, sick, last = rng.integers(2, size=n), *rng.normal(size=(2, n)), np.zeros(n)
    here, rows = np.ones(n, bool), []
    for step in range(STEPS):
        row = {"episode": np.arange(n), "step": np.full(n, step), "woman": woman, "age": age, "sick": sick}
        action = rule(row) if rule else (rng.random(n) < expit(0.8 * sick + 0.3 * age + last - 0.5)) * 1
        reward = rng.normal(effect * action * (woman + 0.5 * sick) - np.logaddexp(0, 2 * sick) - 0.3 * age)
        leaves = dropout * (step < STEPS - 1) * rng.random(n) > expit(1.5 - 0.7 * sick)
        row |= {"action": action, "reward": reward, "censored": leaves, "side_effect": action * woman}
        rows.append({name: cells[here] for name, cells in row.items()})
        sick, last, here = rng.normal(0.6 * sick - effect * action, 0.8), action, here & ~leaves
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def read_ward(table, **options):
    return tp.read_log(table, ["woman", "age"], measurements="sick", **options)


def one_step(rng, action, reward, **columns):
    table = {"x": rng.normal(size=len(action)), "action": action * 1, "reward": reward, **columns}
    return tp.read_log(table, "x", episode=None, cluster="site" if "site" in columns else None)


def confounded(rng):
    return tp.evaluate(RULES["if sick"], read_ward(ward(1500, rng)))


def binned(rng):
    table = ward(1500, rng)
    return tp.evaluate([0] * STEPS, tp.read_log(table, ["woman", "age"], state="sick", bins={"sick": 3}))


def censored(rng):
    return tp.evaluate(RULES["always"], read_ward(ward(1500, rng, dropout=True)))


def learned(rng):
    return tp.cross_validate(read_ward(ward(600, rng)), folds=2, repeats=1)


def rare_harm(rng):
    return tp.evaluate([1], one_step(rng, rng.random(2000) < 0.05, -1.0 * (rng.random(2000) < 0.01)))


def rare_sums(rng):
    spend = (rng.random(5000) < 0.01) * rng.lognormal(4, 1, 5000)
    return tp.cross_validate(one_step(rng, rng.integers(12, size=5000), spend, propensity=1 / 12), folds=3)


def clusters(rng):
    site = np.repeat(range(8), [500, 200, 100, 60, 50, 40, 30, 20])
    action = rng.integers(2, size=len(site))
    reward = rng.normal(rng.normal(size=8)[site] + (2 * action - 1) * rng.normal(0, 0.3, 8)[site])
    return tp.evaluate([1], one_step(rng, action, reward, site=site, propensity=0.5))


def copies(rng):
    case = rng.integers(300, size=1200)
    x, action, reward = (
        rng.normal(size=300)[case],
        rng.integers(2, size=300)[case],
        rng.normal(size=300)[case],
    )
    return tp.cross_validate(one_step(rng, action, reward, x=x), folds=3)


def weekly_price(rng, effect=0.0):
    """All 50 stores get the week's price, and share the week's luck."""
    week = np.arange(2000) // 50
    action = rng.integers(2, size=40)[week]
    table = {
        "week": week,
        "action": action,
        "reward": rng.normal(effect * action + rng.normal(size=40)[week]),
    }
    return tp.evaluate([1], tp.read_log(table, "week", episode=None))


def tiring(rng, n=1000, steps=16):
    """Each message pays now and costs at every later step, so that always sending one gains nothing."""
    sent, keen = rng.integers(2, size=(n, steps)), rng.normal(size=(n, 1))
    reward = rng.normal(0.3 * keen + 0.3 * sent - 0.6 / (steps - 1) * (sent.cumsum(1) - sent))
    table = {"episode": np.arange(n * steps) // steps, "keen": keen.repeat(steps)}
    table |= {"action": sent.ravel(), "reward": reward.ravel()}
    return tp.evaluate([1] * steps, tp.read_log(table, "keen"))


KINDS = (confounded, binned, censored, learned, rare_harm, rare_sums, clusters, copies, weekly_price, tiring)


def null_outcome(seed):
    return KINDS[seed % len(KINDS)](np.random.default_rng(seed)).outcome


def null(logs, n_jobs):
    outcomes = np.array(Parallel(n_jobs)(delayed(null_outcome)(seed) for seed in range(logs)))
    claims = np.isin(outcomes, ("gain", "loss"))
    print("| Kind | Logs | A gain or a loss | Cannot tell |\n|---|--:|--:|--:|")
    kinds = {kind.__name__.replace("_", " "): slice(k, None, len(KINDS)) for k, kind in enumerate(KINDS)}
    for name, some in (kinds | {"all": slice(None)}).items():
        unknown = np.sum(outcomes[some] == "cannot tell")
        print(f"| {name} | {len(claims[some])} | {claims[some].sum()} | {unknown} |")
    return claims.mean() <= 0.07


def truths(effect):
    """Each question's answer, from a million cases under each rule."""
    n, found = 1_000_000, {}
    for name, rule in {**RULES, "logged": None}.items():
        table = ward(n, np.random.default_rng(0), effect, rule)
        found[name] = {key: table[key].reshape(STEPS, n).sum(0) for key in ("reward", "side_effect")}
    gain, woman = found["if sick"]["reward"] - found["logged"]["reward"], table["woman"][:n] == 1
    return {
        "difference of two rules": (found["if sick"]["reward"] - found["never"]["reward"]).mean(),
        "gain for men": gain[~woman].mean(),
        "gain for women": gain[woman].mean(),
        "projection on sex": gain[woman].mean() - gain[~woman].mean(),
        "another outcome": found["if sick"]["side_effect"].mean(),
    }


def answers(seed, effect, n=2000):
    """The intervals for `truths`. Each comes from its own call, so that none allows for the others."""
    log = read_ward(ward(n, np.random.default_rng(seed), effect), outcomes="side_effect")
    estimate = tp.evaluate(RULES["if sick"], log)
    return [
        tp.compare({name: RULES[name] for name in ("if sick", "never")}, log).difference("if sick", "never"),
        *(each.gain_over_logged for each in estimate.by("woman").values()),
        estimate.projection("woman")["woman"],
        estimate.other_outcomes["side_effect"].policy,
    ]


def questions(logs, n_jobs, effect=0.5):
    found = Parallel(n_jobs)(delayed(answers)(seed, effect) for seed in range(logs))
    print("| Question | Truth | Mean estimate | Median width | Covers |\n|---|--:|--:|--:|--:|")
    covered = []
    for (name, truth), intervals in zip(truths(effect).items(), zip(*found, strict=True), strict=True):
        value, low, high = np.array([(each.value, each.low, each.high) for each in intervals]).T
        covered.append(np.mean((low <= truth) & (truth <= high)))
        print(
            f"| {name} | {truth:.2f} | {value.mean():.2f} | {np.median(high - low):.2f} | {covered[-1]:.0%} |"
        )
    return np.mean(covered) >= 0.92


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    modes = {"null": (null, 200), "questions": (questions, 100), "adversarial": (adversarial, 4)}
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--logs", type=int)
    parser.add_argument("--n-jobs", type=int, default=-1)
    given = parser.parse_args()
    run, logs = modes[given.mode]
    sys.exit(0 if run(given.logs or logs, given.n_jobs) else 1)


if __name__ == "__main__":
    main()
