"""Does `fit` keep what a competent practice achieves, and add to it where it can?

    python -m benchmarks.safety
    python -m benchmarks.safety tree --seeds 1 --learner fitted-q    # an ablation

A score is the true gain over practice, as a share of what practice gains over random actions.
"""

import argparse
from itertools import product

import numpy as np

import tailorplan as tp
from benchmarks import measured
from benchmarks.protocols import PROTOCOLS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", help=" ".join(make.__name__ for make in PROTOCOLS))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--learner", nargs="+", default="auto")
    given, cells = parser.parse_args(), []
    print(
        "| Practice | Exceptions | Episodes | tailorplan | Imitation | LightGBM Q |\n"
        "|---|--:|--:|--:|--:|--:|"
    )
    for make, share, episodes in product(PROTOCOLS, (0.03, 0.1), (500, 2000)):
        if given.problems and make.__name__ not in given.problems:
            continue
        problem, values = make(share), []
        for seed in range(given.seeds):
            table, policy = (
                problem.table(episodes, seed),
                tp.fit(problem.log(episodes, seed), learner=given.learner),
            )
            peers = measured.imitation(problem, table), measured.backward(measured.lightgbm_q, problem, table)
            values.append([problem.value(each) for each in (policy, *peers)])
        cells.append(
            (np.mean(values, 0) - problem.behaviour_value)
            / (problem.behaviour_value - make(1).behaviour_value)
        )
        print(
            f"| {problem.name} | {share:.0%} | {episodes:,} |",
            *(f"{each:z.2f} |" for each in cells[-1]),
            flush=True,
        )
    ours, theirs = np.array(cells)[:, 0], np.array(cells)[:, 1:].max(1)
    print(f"\nWorst {ours.min():.2f}, mean {ours.mean():.2f}. The better peer's mean is {theirs.mean():.2f}.")


if __name__ == "__main__":
    main()
