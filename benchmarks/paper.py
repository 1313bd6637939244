"""The regret of the paper's four methods, beside its schedules: `python -m benchmarks.paper`."""

import argparse
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tailorplan as tp
from benchmarks.layered import ACTIONS, FEATURES, STEPS, WIDTH, layered
from tailorplan.paper.schedule import LOSSES, METHODS, rounded

LAYERS = [1] + [WIDTH] * (STEPS - 1)
STYLES = {"squared": "-", "absolute": "--"}


def measure(method, loss, budgets, seeds):
    """(seeds, budgets) regrets, and (seeds,) the context-blind policy's. Absolute loss gets no noise."""
    regrets, blind = [], []
    for seed in range(seeds):
        problem, dynamics = layered(method, seed, noisy=loss == "squared", recurring=True)
        options = {"method": method, "dynamics": dynamics, "loss": loss, "seed": seed}
        regrets.append([problem.regret(tp.learn(problem, episodes, **options)) for episodes in budgets])
        blind.append(problem.optimal_value - problem.blind_value)
    return np.array(regrets), np.array(blind)


def prescribed(method, loss, epsilon):
    return tp.budget(method, LAYERS, ACTIONS, epsilon, 0.05, FEATURES + 1, loss, reach=0.5).episodes


def plot(results, budgets, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    ran, asked = figure.subplots(1, 2, sharey=True)
    epsilons = np.geomspace(1e-3, 0.9, 20).tolist()
    for (method, loss), (regrets, _) in results.items():
        look = {"color": f"C{METHODS.index(method)}", "linestyle": STYLES[loss]}
        ran.loglog(budgets, regrets.mean(0), marker="o", label=f"{method.upper()}, {loss}", **look)
        asked.loglog([float(prescribed(method, loss, e)) for e in epsilons], epsilons, **look)
    blind = np.mean([blind for _, blind in results.values()])
    ran.axhline(blind, color="grey", linestyle=":", label="context-blind")
    ran.set(title="Measured", xlabel="Episodes", ylabel="Regret, or the paper's epsilon")
    ran.set_xticks(budgets, [f"{episodes:,}" for episodes in budgets])
    ran.set_xticks([], minor=True)
    asked.set(title="Prescribed by the paper", xlabel="Episodes")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--budgets", nargs="+", type=int, default=[2_500, 5_000, 10_000, 20_000, 40_000])
    parser.add_argument("--seeds", type=int, default=5, help="each draws its own problem")
    parser.add_argument("--plot", type=Path, default=Path("docs/paper.png"))
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".*too few samples")
    print(f"After {given.budgets[-1]:,} episodes")
    print("| Method | Loss | Regret | Context-blind | Worst ratio | Prescribed for epsilon 0.1 |")
    print("|---" * 6 + "|")
    results = {}
    for method in given.methods:
        for loss in LOSSES:
            regrets, blind = results[method, loss] = measure(method, loss, given.budgets, given.seeds)
            print(
                f"| {method.upper()} | {loss} | {regrets[:, -1].mean():.4f} | {blind.mean():.3f} | "
                f"{np.max(regrets[:, -1] / blind):.3f} | {rounded(prescribed(method, loss, 0.1))} |",
                flush=True,
            )
    plot(results, given.budgets, given.plot)


if __name__ == "__main__":
    main()
