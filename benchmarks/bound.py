"""How often the 95% regret bound holds, and how far above the exact regret it lies.

python -m benchmarks.bound [PROBLEM ...] [--seeds 2]
"""

import argparse

import numpy as np

import tailorplan as tp
from benchmarks.held_out import HELD_OUT
from benchmarks.problems import PROBLEMS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--budgets", nargs="+", type=int, default=[500, 2000])
    parser.add_argument("--seeds", type=int, default=2)
    given, makers, everywhere = parser.parse_args(), PROBLEMS | HELD_OUT, []

    def show(name, ratios):
        print(
            f"| {name} | {sum(r >= 1 for r in ratios)} of {len(ratios)} | {np.median(ratios):.1f} |",
            flush=True,
        )

    print("| Problem | Bound holds | Median bound over regret |\n|---|--:|--:|")
    for name in given.problems or makers:
        ratios = []
        for seed in range(7, 7 + given.seeds):  # the bound was calibrated on lower seeds
            problem = makers[name](seed)
            for policy in (tp.learn(problem, episodes, seed=seed) for episodes in given.budgets):
                ratios.append(policy.regret_bound() / max(problem.regret(policy), 1e-9))
        show(name, ratios)
        everywhere += ratios
    show("all", everywhere)


if __name__ == "__main__":
    main()
