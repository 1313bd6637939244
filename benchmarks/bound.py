"""How often the 95% regret bound holds, and how far above the exact regret it lies.

    python -m benchmarks.bound [PROBLEM ...] [--seeds 2]

Each problem is learned online and from a log, at a small and a large budget. The bound's form was chosen on
the problems with a context and on the textbook's development problems, with other seeds. The held-out
problems had no say in it.
"""

import argparse

import numpy as np

import tailorplan as tp
from benchmarks import public, textbook
from benchmarks.held_out import HELD_OUT
from benchmarks.problems import ONLINE_ONLY, PROBLEMS

FIRST_SEED = 7


def with_context(make, seed):
    """Policies, each with its exact regret."""
    problem = make(seed)
    for episodes in (500, 2000):
        policies = [tp.learn(problem, episodes, seed=seed)]
        if problem.name not in ONLINE_ONLY:
            policies.append(tp.fit(problem.log(episodes, seed=seed), seed=seed))
        yield from ((policy, problem.regret(policy)) for policy in policies)


def from_textbook(entry, seed):
    mdp, rng = entry[0](), np.random.default_rng(seed)
    names, best = public.labels(mdp, False, rng), mdp.value(mdp.optimal)
    behaviour = public.practice(mdp, public.SKILL)
    logs = (public.as_log(mdp, public.play(mdp, behaviour, n, rng), *names) for n in entry[1])
    for policy in (*map(tp.fit, logs), tp.learn(public.Batched(mdp), entry[1][0], seed=seed)):
        yield policy, best - mdp.value(public.probabilities_of(policy, mdp, *names))


GROUPS = {
    "With a context": (with_context, PROBLEMS | HELD_OUT),
    "Textbook, development": (from_textbook, textbook.DEVELOPMENT),
    "Textbook, held out": (from_textbook, textbook.HELD_OUT),
}


def show(name, runs):
    bound, regret = np.transpose(runs)
    held, ratio = (bound >= regret - 1e-9).sum(), np.median(bound / regret.clip(1e-9))
    over = f"{ratio:.1f}" if (regret > 1e-9).mean() > 0.5 else "no regret"
    print(f"| {name} | {held} of {len(runs)} | {np.median(bound):.3g} | {over} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    for title, (trials, problems) in GROUPS.items():
        if not (chosen := [name for name in problems if name in (given.problems or problems)]):
            continue
        print(f"\n| {title} | Bound holds | Median bound | Median bound over regret |\n|---|--:|--:|--:|")
        seeds, everywhere = range(FIRST_SEED, FIRST_SEED + given.seeds), []
        for name in chosen:
            runs = [
                (p.regret_bound(), regret) for seed in seeds for p, regret in trials(problems[name], seed)
            ]
            show(name, runs)
            everywhere += runs
        show("all", everywhere)


if __name__ == "__main__":
    main()
