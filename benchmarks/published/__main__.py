"""Regret on published benchmarks, beside simple peers.

    python -m benchmarks.published
    python -m benchmarks.published sepsis --seeds 1 --learner fitted-q    # an ablation

Regret is from the best policy in sepsis, and in EpiCare from one that is told the hidden disease.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np

import tailorplan as tp
from benchmarks import measured
from benchmarks.published.epicare import epicare
from benchmarks.published.sepsis import sepsis

CELLS = [
    *((partial(epicare, seed), episodes) for seed, episodes in ((1, 2048), (2, 2048), (3, 8192))),
    *(
        (partial(sepsis, share), episodes)
        for share, episodes in ((1, 300), (1, 2000), (0.5, 1000), (0.1, 1000))
    ),
]
PEERS = {
    "ridge Q": partial(measured.backward, measured.ridge),
    "myopic LightGBM": partial(measured.pooled, 1),
    "LightGBM Q": partial(measured.pooled, 10),
    "imitation": measured.imitation,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="the problems whose names have these")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--learner", nargs="+", default="auto")
    given, ratios = parser.parse_args(), []
    print("| Problem | Episodes | Regret | Best peer | Its regret | Ratio |\n|---|--:|--:|---|--:|--:|")
    for make, episodes in CELLS:
        problem, rule = make()
        if not all(word in problem.name for word in given.words):
            continue
        best, seeds = replace(problem, behaviour=rule).behaviour_value, range(given.seeds)
        ours = best - np.mean(
            [problem.value(tp.fit(problem.log(episodes, s), learner=given.learner), 2000) for s in seeds]
        )
        theirs = {
            name: best
            - np.mean([problem.value(fit(problem, problem.table(episodes, s)), 2000) for s in seeds])
            for name, fit in PEERS.items()
        }
        peer = min(theirs, key=theirs.get)
        ratios.append(ours / max(theirs[peer], 0.07 * best))  # imitation can be optimal
        cells = f"{problem.name} | {episodes:,} | {ours:.3g} | {peer} | {theirs[peer]:.3g} | {ratios[-1]:.2f}"
        print(f"| {cells} |", flush=True)
    print(
        f"\nGeometric mean {np.exp(np.log(np.clip(ratios, 0.1, None)).mean()):.2f}, worst {max(ratios):.2f}."
    )


if __name__ == "__main__":
    main()
