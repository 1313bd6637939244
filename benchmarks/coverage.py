"""Do the 95% intervals cover the true value, stay useful, and claim no gain where there is none?

    python -m benchmarks.coverage evaluate                   # one policy, judged on fresh logs
    python -m benchmarks.coverage cross-validate             # against the value of what `fit` learns
    python -m benchmarks.coverage shuffled                   # actions shuffled, so that no gain exists
    python -m benchmarks.coverage evaluate migraine --logs 20 --bad-model --no-propensities
    python -m benchmarks.coverage evaluate wound fermenter   # measurements, and no logged propensities
    python -m benchmarks.coverage evaluate saplings          # discounted, with no horizon
    python -m benchmarks.coverage evaluate saplings --capacity

It exits with 1 if a problem misses a target.
"""

import argparse
import sys
import time
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from sklearn.dummy import DummyRegressor

import tailorplan as tp
from benchmarks.problems import ONLINE_ONLY, PROBLEMS
from tailorplan.evaluation.results import estimand_of

MODES = ("evaluate", "cross-validate", "shuffled")
FORMS = {
    "covers": ".0%",
    "width": ".1f",
    "plain": ".2f",
    "claims": ".0%",
    "gain": "z.2f",
    "bias": "z.3f",
    "fits": ".1f",
}
TRAINING_SEED = 10_000
TEST_CASES = 20_000
REAL_GAIN = 0.25  # in standard deviations of the logged return; smaller gains need longer logs


@dataclass(frozen=True)
class Settings:
    episodes: int = 2000
    oracle: object = None
    propensities: bool = True
    capacity: dict | None = None


def shuffled(log, seed):
    """Each step's actions dealt out anew, with their true propensities: the step's shares."""
    episodes, rng = log.episodes, np.random.default_rng(seed)
    action, propensity = episodes.action.copy(), episodes.propensity.copy()
    for step in range(log.schema.space.horizon):
        rows = episodes.step == step
        action[rows] = rng.permutation(action[rows])
        propensity[rows] = np.bincount(action[rows])[action[rows]] / rows.sum()
    return replace(log, episodes=replace(episodes, action=action, propensity=propensity))


def true_value(problem, policy, capacity=None):
    """By simulation, or exactly on several sets of test contexts, since one set's mean is a little off."""
    if not isinstance(problem, tp.Problem):
        return problem.value(
            policy, cases=TEST_CASES, **{"capacity": capacity or {}} if hasattr(problem, "week") else {}
        )
    samples = (problem.population(1000, np.random.default_rng(seed)) for seed in range(5))
    return np.mean([replace(problem, population=lambda n, rng, x=x: x).value(policy) for x in samples])


def plain_width(estimate):
    """That of the per-decision doubly robust interval from the same model, with no calibration."""
    scorer = estimand_of(estimate).evaluation.policy.scores[0].scorer
    episodes = scorer.behaviour.rows.episodes
    ratio, agrees = np.where(scorer.ratio > 0, scorer.ratio, 1), scorer.ratio > 0
    weight = ratio * np.exp(episodes.before(np.log(ratio))) * agrees * (episodes.before(~agrees) == 0)
    terms = weight * estimate.log.schema.discount**episodes.step * scorer.td_residual[:, 0]
    scores = scorer.nuisances.value[episodes.first, 0] + np.bincount(episodes.case, terms)
    return 2 * 1.96 * scores.std() / np.sqrt(len(scores))


def trial(mode, problem, policy, seed, settings):
    """What one log's estimate shows."""
    log = problem.log(settings.episodes, seed=seed)
    if mode == "shuffled":
        log = shuffled(log, seed)
    if not settings.propensities:
        log = replace(log, episodes=replace(log.episodes, propensity=log.episodes.propensity * np.nan))
    began = time.process_time()
    if policy:
        estimate = tp.evaluate(policy, log, settings.oracle, seed)
    else:
        estimate = tp.cross_validate(log, settings.oracle, seed, capacity=settings.capacity)
    judged, width = time.process_time(), estimate.high - estimate.low
    found = {
        "value": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "width": width / (estimate.logged.high - estimate.logged.low),
        "plain": np.nan if log.schema.ongoing else plain_width(estimate),
        "claims": estimate.gain_low > 0,
        "logged": estimate.logged.value,
        "spread": log.episodes.discounted(log.schema.discount).std(),
        "fits": np.nan,
    }
    if mode == "cross-validate":
        learned = estimate.policy
        found["fits"] = (judged - began) / (time.process_time() - judged)
        found["truth"] = true_value(problem, learned, settings.capacity)
    return found


def measure(mode, problem, logs, settings, n_jobs=None):
    """The shares of logs that cover the truth and that claim a gain, median widths, and the true gain."""
    policy = None
    if mode == "evaluate":
        policy = tp.fit(problem.log(settings.episodes, seed=TRAINING_SEED), capacity=settings.capacity)
    trials = Parallel(n_jobs)(delayed(trial)(mode, problem, policy, seed, settings) for seed in range(logs))
    found = {name: np.array([each[name] for each in trials]) for name in trials[0]}
    truth = (
        true_value(problem, policy, settings.capacity)
        if policy
        else found.get("truth", found["logged"].mean())
    )
    return {
        "covers": np.mean((found["low"] <= truth) & (truth <= found["high"])),
        "bias": np.mean(found["value"] - truth) / found["spread"].mean(),
        "claims": found["claims"].mean(),
        "gain": np.mean(truth - found["logged"]) / found["spread"].mean(),
        # Most logs miss the plain estimator's heaviest weights, so its variance is averaged over the logs.
        "plain": np.median(found["high"] - found["low"]) / np.sqrt(np.mean(found["plain"] ** 2)),
    } | {name: np.median(found[name]) for name in ("width", "fits")}


def meets_targets(mode, result, tabular):
    if mode == "shuffled":
        return result["claims"] <= 0.05
    detects = result["claims"] >= 0.7 or result["gain"] < REAL_GAIN
    narrow = result["plain"] <= 0.5 or not tabular
    return result["covers"] >= 0.9 and narrow and detects and not result["fits"] > 8


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("problems", nargs="*", help="by default, the tabular ones with 5 to 10 steps")
    parser.add_argument("--logs", type=int, default=60)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--bad-model", action="store_true", help="use an oracle that ignores the context")
    parser.add_argument("--no-propensities", action="store_true", help="hide the logged propensities")
    parser.add_argument("--capacity", action="store_true", help="keep to a programme's own limits")
    parser.add_argument("--n-jobs", type=int, default=-1)
    given = parser.parse_args()
    names = given.problems or [
        name
        for name, make in PROBLEMS.items()
        if 5 <= make(0).space.horizon <= 10 and name not in ONLINE_ONLY
    ]
    oracle, met = DummyRegressor() if given.bad_model else None, True
    print(
        "| Problem | Covers | Width over the logged mean's | Over plain per-decision | Claims a gain "
        "| True gain, in deviations | Bias, in deviations | Cost, in fits |\n" + "|---" * 8 + "|"
    )
    for name in names:
        problem = PROBLEMS[name](0) if name in PROBLEMS else tp.problem(name)
        capacity = dict(problem.capacity) if given._capacity else None
        settings = Settings(given.episodes, oracle, not given.no_propensities, capacity)
        result = measure(given.mode, problem, given.logs, settings, given.n_jobs)
        cells = ["" if np.isnan(result[key]) else format(result[key], form) for key, form in FORMS.items()]
        print(f"| {' | '.join([name, *cells])} |", flush=True)
        met &= meets_targets(given.mode, result, name in PROBLEMS)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
