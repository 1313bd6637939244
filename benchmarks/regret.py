"""Exact regret beside the peers, from logs or online.

    python -m benchmarks.regret log                             # measure tailorplan, and show the table
    python -m benchmarks.regret online tutoring --run ucdd ppo  # measure others, on one problem
    python -m benchmarks.regret log --run --plot regret.png     # measure nothing: show what is kept

Each seed's regret is kept in the results file, so that the peers need not run again.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import tailorplan as tp
from benchmarks import deep_peers, peers
from benchmarks.held_out import HELD_OUT
from benchmarks.problems import ONLINE_ONLY, PROBLEMS
from tailorplan._runtime.atomic import replacing
from tailorplan.paper.schedule import METHODS as PAPER

PEERS = {"log": peers.FROM_LOGS | deep_peers.FROM_LOGS, "online": peers.ONLINE | deep_peers.ONLINE}
OURS = "tailorplan"
NO_CONTEXT = {"helpdesk"}  # counts are the true model here, so the aim is to match them, not to beat them
LOWEST_RATIO = 0.1  # in the geometric mean, so that one easy problem cannot carry the rest


def regrets(mode, method, problem, budgets, seed):
    """The method's regret at each of the budgets."""
    if method in PEERS[mode]:
        peer = PEERS[mode][method]
        rules = (
            (peer(problem.log(n, seed)) for n in budgets) if mode == "log" else peer(problem, budgets, seed)
        )
        return [problem.regret(tabulate(problem, rule)) for rule in rules]
    if mode == "log":
        return [problem.regret(tp.fit(problem.log(n, seed), seed=seed)) for n in budgets]
    options = {} if method == OURS else {"method": method}
    if method == "kcdd":
        options["dynamics"] = problem.dynamics
    if method == "kcfd":
        options["dynamics"] = problem.dynamics(problem.test_contexts).mean(0)
    return [problem.regret(tp.learn(problem, episodes=n, seed=seed, **options)) for n in budgets]


def tabulate(problem, decide):
    """(n, H, S) a peer's actions on the test contexts."""
    x, (horizon, n_states, _) = problem.test_contexts, problem.space.shape
    case, states = np.indices((len(x), n_states)).reshape(2, -1)
    return np.stack([decide(x[case], step, states).reshape(len(x), -1) for step in range(horizon)], 1)


def load(path):
    """Results as {mode: {problem: {method: {episodes: [each seed's regret]}}}}."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def keep(path, mode, name, method, measured):
    results = load(path)
    results.setdefault(mode, {}).setdefault(name, {}).setdefault(method, {}).update(measured)
    with replacing(path) as draft:
        draft.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def table(results, mode, names, budgets):
    """Markdown: our mean regret and the best peer's, chosen afresh in each row."""
    lines = [
        "| Problem | Episodes | tailorplan | Best peer | Its regret | Ratio |",
        "|---|--:|--:|---|--:|--:|",
    ]
    ratios = []
    for name in names:
        for n in budgets:
            means = {m: np.mean(by[str(n)]) for m, by in results.get(name, {}).items() if str(n) in by}
            best = min((m for m in means if m in PEERS[mode]), key=means.get, default="none")
            ours, theirs = means.get(OURS, np.nan), means.get(best, np.nan)
            ratio = np.nan if name in NO_CONTEXT else ours / theirs
            lines.append(
                f"| {name} | {n:,} | {ours:.4f} | {best} | {theirs:.4f} | {ratio:.2f} |".replace(" nan ", " ")
            )
            ratios += [ratio] if np.isfinite(ratio) else []
    if ratios:
        mean = np.exp(np.log(np.maximum(ratios, LOWEST_RATIO)).mean())
        lines += ["", f"Ratio to the best peer: geometric mean {mean:.2f}, worst {max(ratios):.2f}."]
    return "\n".join(lines)


def episodes_needed(by_budget, goal):
    """Where a curve first falls to `goal`, interpolated on log scales, as text."""
    budgets = sorted(map(int, by_budget))
    means = np.array([np.mean(by_budget[str(n)]) for n in budgets])
    if means.min() > goal:
        return f"over {budgets[-1]:,}"
    if (i := np.argmax(means <= goal)) == 0:
        return f"under {budgets[0]:,}"
    share = np.log(means[i - 1] / goal) / np.log(means[i - 1] / means[i])
    return f"{round(budgets[i - 1] * (budgets[i] / budgets[i - 1]) ** share, -1):,.0f}"


def needs(results, mode, names, budget):
    """Markdown: the episodes that our methods need for the regret that the best peer has at `budget`."""
    methods = [m for m in (OURS, *PAPER) if all(m in results[name] for name in names)]
    lines = [f"| Problem | Best peer at {budget:,} | Its regret | {' | '.join(methods)} |"]
    lines.append("|---|---|--:|" + "--:|" * len(methods))
    for name in names:
        kept = results[name]
        goal, peer = min((np.mean(kept[m][str(budget)]), m) for m in PEERS[mode] if m in kept)
        cells = " | ".join(episodes_needed(kept[m], goal) for m in methods)
        lines.append(f"| {name} | {peer} | {goal:.3f} | {cells} |")
    return "\n".join(lines)


def plot(results, names, path):
    """A panel for each problem, of regret against episodes."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    columns = min(len(names), 3 if len(names) % 3 == 0 else 4)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(3.2 * columns + 1.5, 2.6 * rows), layout="constrained")
    others = sorted({method for name in names for method in results[name]} - {OURS})
    colours, lines = dict(zip([OURS, *others], ["black", *colormaps["tab10"].colors * 2], strict=False)), {}
    for panel, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, panel, title=name, xscale="log", yscale="log")
        for method, by_budget in results[name].items():
            episodes = sorted(map(int, by_budget))
            means = [np.mean(by_budget[str(n)]) for n in episodes]
            style = {"color": colours[method], "linewidth": 2.5 if method == OURS else 1.2}
            (lines[method],) = axes.plot(episodes, means, ".--" if method in PAPER else ".-", **style)
            axes.set_xticks(episodes, [f"{n:,}" for n in episodes])
        axes.set_xticks([], minor=True)
    figure.supxlabel("Episodes")
    figure.supylabel("Regret (lower is better)")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=PEERS)
    parser.add_argument("problems", nargs="*", help=f"by default: {' '.join(PROBLEMS)}")
    parser.add_argument("--held-out", action="store_true", help="the problems that nothing is tuned on")
    parser.add_argument("--run", nargs="*", default=[OURS], metavar="METHOD", help="what to measure")
    parser.add_argument("--budgets", nargs="+", type=int, default=[500, 2000, 8000])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("regret.json"))
    parser.add_argument("--plot", type=Path, help="an image to write")
    parser.add_argument("--needs", action="store_true", help="also show the episodes for equal regret")
    given = parser.parse_args(arguments)
    makers, mode, budgets = PROBLEMS | HELD_OUT, given.mode, sorted(given.budgets)
    usual = [
        n for n in (HELD_OUT if given.held_out else PROBLEMS) if mode == "online" or n not in ONLINE_ONLY
    ]
    names, methods = given.problems or usual, [OURS, *PEERS[mode], *(PAPER if mode == "online" else ())]
    for chosen, known in ((names, makers), (given.run, methods)):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    for name in names:
        problem = makers[name](0)
        for method in given.run:
            by_seed = np.array([regrets(mode, method, problem, budgets, seed) for seed in range(given.seeds)])
            measured = dict(zip(map(str, budgets), by_seed.T.round(5).tolist(), strict=True))
            keep(given.results, mode, name, method, measured)
    results = load(given.results).get(mode, {})
    print(table(results, mode, names, budgets))
    if given.needs:
        print("\n" + needs(results, mode, names, budgets[-1]))
    if given.plot:
        plot(results, [name for name in names if name in results], given.plot)


if __name__ == "__main__":
    main()
