"""Live batches beside a uniformly randomised trial of the same size.

    python -m benchmarks.live                           # every problem
    python -m benchmarks.live tutoring --seeds 2 --cap 0.3

"On the way" is the optimal mean return minus that of the cases in the study. "At the end" is the exact
regret of the policy fitted to all of them.
"""

import argparse

import numpy as np

import tailorplan as tp
from benchmarks.problems import PROBLEMS
from tailorplan.environments.rollout import rollout, uniform
from tailorplan.environments.simulator import Simulator


def exploring(policy, space, cap):
    """The behaviour that draws from the probabilities of `policy.explore`."""
    labels = np.array(space.states, object)

    def behave(contexts, ids):
        return lambda turn: (
            policy.explore(
                contexts[turn.cases], labels[turn.states], turn.step, ids[turn.cases], cap=cap
            ).probabilities
        )

    return behave


def live(problem, batches, size, seed, cap=1.0):
    """The loss on the way and at the end, refitting after each batch. The first batch is never capped."""
    cases, policy = Simulator(problem.batched()), tp.start(problem.space)
    for batch in range(batches):
        rollout(cases, size, exploring(policy, problem.space, cap if batch else 1.0), seed)
        policy = tp.fit(cases.log, seed=seed)
    return losses(problem, cases.log, policy)


def trial(problem, episodes, seed):
    """The same two losses when every decision is uniform."""
    cases = Simulator(problem.batched())
    rollout(cases, episodes, uniform, seed)
    return losses(problem, cases.log, tp.fit(cases.log, seed=seed))


def losses(problem, log, policy):
    return problem.optimal_value - log.episodes.returns.mean(), problem.regret(policy)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", help=f"by default: {' '.join(PROBLEMS)}")
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--size", type=int, default=200, help="cases in a batch")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=1.0)
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.problems if name not in PROBLEMS]:
        parser.error(f"unknown problem {unknown[0]!r}; choose from {', '.join(PROBLEMS)}")
    print("| Problem | On the way: live | trial | At the end: live | trial |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in given.problems or PROBLEMS:
        problem, seeds = PROBLEMS[name](0), range(given.seeds)
        ours = np.mean([live(problem, given.batches, given.size, seed, given.cap) for seed in seeds], 0)
        theirs = np.mean([trial(problem, given.batches * given.size, seed) for seed in seeds], 0)
        print(f"| {name} | {ours[0]:.3f} | {theirs[0]:.3f} | {ours[1]:.3f} | {theirs[1]:.3f} |", flush=True)
        ratios.append(np.maximum(ours, 1e-3) / np.maximum(theirs, 1e-3))
    on_the_way, at_the_end = np.exp(np.log(ratios).mean(0))
    print(f"\nLive over trial, geometric mean: {on_the_way:.2f} on the way, {at_the_end:.2f} at the end.")


if __name__ == "__main__":
    main()
