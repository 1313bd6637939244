"""How often a guardrail truly holds, and how much of the best guarded gain the policy keeps.

python -m benchmarks.guardrails --logs 100
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import tailorplan as tp


def effects(x, shape):
    """What treating adds to the reward and to the probability of harm, which is 0.05 without it."""
    if shape == 0:
        return 1 + 0.5 * x[:, 0], 0.5 * expit(2 * x[:, 1])
    return 1.2 * (x[:, 0] > -0.5) + 0.3 * x[:, 2], 0.05 + 0.4 * (np.abs(x[:, 1]) > 0.7) + 0.1 * expit(x[:, 0])


def rows(x, steps, shape, choose, rng):
    table = pd.DataFrame(x).add_prefix("x").assign(episode=range(len(x)))
    frame = pd.DataFrame()
    for step in range(steps):
        frame = pd.concat([frame, table.assign(step=step)], ignore_index=True)
        action, (gain, harm) = np.asarray(choose(frame), float)[-len(x) :], effects(x, shape)
        paid, harmed = (
            x[:, 2] + action * gain + rng.normal(size=len(x)),
            rng.random(len(x)) < 0.05 + action * harm,
        )
        frame.loc[frame.step == step, ["action", "reward", "harm"]] = np.c_[action, paid, harmed]
    return frame


def one(seed, episodes):
    """The true harm over its limit, and the share kept of the gain over nobody treated and over practice."""
    rng, shape, steps = np.random.default_rng(seed), seed % 2, 1 + 2 * (seed % 5 == 0)
    x, limit = rng.normal(size=(episodes, 4)), 0.15 * steps
    log = rows(x, steps, shape, lambda f: rng.random(len(f)) < expit(0.5 * f.x0 - 0.5), rng)
    policy = tp.fit(tp.read_log(log, "x*", outcomes="harm"), guardrails={"harm": limit})
    x = rng.normal(size=(20_000, 4))
    treated, (gain, harm) = (
        rows(x, steps, shape, policy.act, rng).action.to_numpy().reshape(steps, -1).sum(0),
        effects(x, shape),
    )
    order = np.argsort(-gain / harm)
    best = steps * gain[order][np.cumsum(harm[order]) <= 0.1 * len(x)].sum() / len(x)
    usual, kept = steps * np.mean(expit(0.5 * x[:, 0] - 0.5) * gain), np.mean(treated * gain)
    return (
        steps,
        (0.05 * steps + np.mean(treated * harm)) / limit,
        kept / best,
        (kept - usual) / (best - usual),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=5000)
    given = parser.parse_args()
    found = pd.DataFrame(
        [one(seed, given.episodes) for seed in range(given.logs)],
        columns=["steps", "harm", "kept", "over practice"],
    )
    print(found.assign(holds=found.harm <= 1).groupby("steps").mean().round(3))
    print(
        f"It holds in {np.sum(found.harm <= 1)} of {len(found)} logs, and keeps {found.kept.mean():.0%} of "
        f"the gain."
    )
