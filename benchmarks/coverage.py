"""Do the 95% intervals cover the exact value, stay useful, and claim no gain where there is none?

    python -m benchmarks.coverage evaluate                   # one policy, judged on fresh logs
    python -m benchmarks.coverage cross-validate             # against the value of what `fit` learns
    python -m benchmarks.coverage shuffled                   # actions shuffled, so that no gain exists
    python -m benchmarks.coverage evaluate migraine --logs 20 --bad-model --no-propensities

It exits with 1 if a problem misses a target.
"""

import argparse
import sys
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from sklearn.dummy import DummyRegressor

import tailorplan as tp
from benchmarks.problems import ONLINE_ONLY, PROBLEMS

MODES = ("evaluate", "cross-validate", "shuffled")
TRAINING_SEED = 10_000
REAL_GAIN = 0.25  # in standard deviations of the logged return; smaller gains need longer logs


def shuffled(log, seed):
    """Each step's actions dealt out anew, with their true propensities: the step's shares."""
    episodes, rng = log.episodes, np.random.default_rng(seed)
    action, propensity = episodes.action.copy(), episodes.propensity.copy()
    for step in range(log.schema.space.horizon):
        rows = episodes.step == step
        action[rows] = rng.permutation(action[rows])
        propensity[rows] = np.bincount(action[rows])[action[rows]] / rows.sum()
    return replace(log, episodes=replace(episodes, action=action, propensity=propensity))


def exact_value(problem, policy):
    """The mean over several sets of test contexts, since one set's mean is itself a little off."""
    samples = (problem.population(1000, np.random.default_rng(seed)) for seed in range(5))
    return np.mean([replace(problem, population=lambda n, rng, x=x: x).value(policy) for x in samples])


def trial(mode, problem, policy, seed, episodes=2000, oracle=None, propensities=True):
    """One log's estimate, and the exact value where it is not the same for every log."""
    log = problem.log(episodes, seed)
    if mode == "shuffled":
        log = shuffled(log, seed)
    if not propensities:
        log = replace(log, episodes=replace(log.episodes, propensity=log.episodes.propensity * np.nan))
    estimate = tp.evaluate(policy, log, oracle, seed) if policy else tp.cross_validate(log, oracle, seed)
    truth = exact_value(problem, estimate.policy) if mode == "cross-validate" else np.nan
    return estimate, truth


def measure(mode, problem, logs, episodes=2000, oracle=None, propensities=True, n_jobs=None):
    """The shares of logs that cover the truth and that claim a gain, the median width, and the true gain."""
    policy = tp.fit(problem.log(episodes, TRAINING_SEED)) if mode == "evaluate" else None
    jobs = (
        delayed(trial)(mode, problem, policy, seed, episodes, oracle, propensities) for seed in range(logs)
    )
    estimates, truths = zip(*Parallel(n_jobs)(jobs), strict=True)
    returns = np.concatenate([each.log.episodes.returns for each in estimates])
    if mode != "cross-validate":
        truths = [exact_value(problem, policy) if policy else returns.mean()] * logs
    return {
        "covers": np.mean(
            [each.low <= truth <= each.high for each, truth in zip(estimates, truths, strict=True)]
        ),
        "width": np.median(
            [(each.high - each.low) / (each.logged.high - each.logged.low) for each in estimates]
        ),
        "claims": np.mean([each.gain_low > 0 for each in estimates]),
        "gain": (np.mean(truths) - returns.mean()) / returns.std(),
    }


def meets_targets(mode, result):
    if mode == "shuffled":
        return result["claims"] <= 0.05
    detects = result["claims"] >= 0.7 or result["gain"] < REAL_GAIN
    return result["covers"] >= 0.9 and result["width"] <= 5 and detects


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("problems", nargs="*", help="by default, all with 6 to 10 steps")
    parser.add_argument("--logs", type=int, default=60)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--bad-model", action="store_true", help="use an oracle that ignores the context")
    parser.add_argument("--no-propensities", action="store_true", help="hide the logged propensities")
    parser.add_argument("--n-jobs", type=int, default=-1)
    given = parser.parse_args()
    names = given.problems or [
        name
        for name, make in PROBLEMS.items()
        if 6 <= make(0).space.horizon <= 10 and name not in ONLINE_ONLY
    ]
    oracle, met = DummyRegressor() if given.bad_model else None, True
    print("| Problem | Covers | Width over the logged mean's | Claims a gain | True gain, in deviations |")
    print("|---|---|---|---|---|")
    for name in names:
        options = given.logs, given.episodes, oracle, not given.no_propensities, given.n_jobs
        result = measure(given.mode, PROBLEMS[name](0), *options)
        print(
            "| {} | {covers:.0%} | {width:.1f} | {claims:.0%} | {gain:z.2f} |".format(name, **result),
            flush=True,
        )
        met &= meets_targets(given.mode, result)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
