"""Time to equal regret: how soon we reach the regret of the best peer. It needs the extra `peers`.

    python -m benchmarks.equal_regret
    python -m benchmarks.equal_regret wound epicare --seed 1

Each peer is fitted once to the whole log, and the one of highest value sets the goal. We try ever slower
settings on the same log, and the first that meets the goal counts: `learner="quick"`, and then the default.
Both sides start from the same table, on one thread, and compiling is not timed. Times are CPU seconds.
"""

import argparse
import time
from functools import partial

from threadpoolctl import threadpool_limits

import tailorplan as tp
from benchmarks import measured, peers
from benchmarks.problems import PROBLEMS
from benchmarks.published.__main__ import PEERS
from benchmarks.published.epicare import epicare
from benchmarks.published.sepsis import sepsis
from benchmarks.regret import tabulate
from tailorplan._runtime.compiling import limited_to

WITH_STATES = ("tutoring", "maintenance", "funnel")
CELLS = {name: (partial(PROBLEMS[name], 0), 8000) for name in WITH_STATES} | {
    "wound": (partial(tp.problem, "wound"), 8000),
    "fermenter": (partial(tp.problem, "fermenter"), 2000),
    "epicare": (lambda: epicare(1)[0], 2048),
    "sepsis": (lambda: sepsis(1)[0], 2000),
}
OTHERS = {name: PEERS[name] for name in ("ridge Q", "myopic LightGBM")} | {
    "LightGBM Q, pooled": partial(measured.pooled, 5),
    "LightGBM Q": partial(measured.backward, measured.lightgbm_q),
    "A-learning": partial(measured.backward, measured.a_learning),
}
SETTINGS = ("quick", "auto")
TEST_CASES = 4000
TARGET = 2


def ours(learner, problem, table):
    log = tp.read_log(table, problem.context, measurements=problem.measurements, short_episodes="ended")
    return tp.fit(log, learner=learner)


def tried(fit, score):
    """The policy's value, and the seconds that it took to fit."""
    start = time.process_time()
    policy = fit()
    seconds = time.process_time() - start
    return score(policy), seconds


def with_measurements(problem, episodes, seed):
    """Each peer's value and seconds, and a function from a setting to ours."""
    table, score = problem.table(episodes, seed), lambda policy: problem.value(policy, TEST_CASES)
    theirs = {peer: tried(partial(fit, problem, table), score) for peer, fit in OTHERS.items()}
    return theirs, lambda setting: tried(partial(ours, setting, problem, table), score)


def with_states(problem, episodes, seed):
    """The same, where a value is the exact regret, negated."""
    log = problem.log(episodes, seed)
    theirs = {
        peer: tried(
            partial(peers.FROM_LOGS[peer], log), lambda rule: -problem.regret(tabulate(problem, rule))
        )
        for peer in ("ridge", "ridge-by-cell", "lightgbm")
    }
    return theirs, lambda setting: tried(partial(tp.fit, log, learner=setting), lambda p: -problem.regret(p))


def row(name, seed):
    make, episodes = CELLS[name]
    theirs, with_setting = (with_states if name in WITH_STATES else with_measurements)(make(), episodes, seed)
    peer = max(theirs, key=theirs.get)
    goal, their_seconds = theirs[peer]
    for setting in SETTINGS:
        value, seconds = with_setting(setting)
        if value >= goal:
            break
    ratio = f"{their_seconds / seconds:.2f}" if value >= goal else "not reached"
    met = "yes" if value >= goal and their_seconds >= TARGET * seconds else "**no**"
    mine = f"{setting} | {value:.4g} | {seconds:.1f}"
    return f"| {name} | {episodes:,} | {peer} | {goal:.4g} | {their_seconds:.1f} | {mine} | {ratio} | {met} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", help=f"by default: {' '.join(CELLS)}")
    parser.add_argument("--seed", type=int, default=0)
    given, wound = parser.parse_args(), tp.problem("wound")
    if unknown := set(given.problems) - set(CELLS):
        parser.error(f"unknown problem {unknown.pop()!r}; choose from {', '.join(CELLS)}")
    ours("auto", wound, wound.table(200))  # this also loads the libraries whose threads are limited
    tp.fit(tp.problem("tutoring").log(200))
    print("| Problem | Episodes | Best peer | Its value | Its time | Setting | Value | Time | Ratio | Met |")
    print("|---|--:|---|--:|--:|---|--:|--:|--:|---|")
    with limited_to(1), threadpool_limits(1):
        for name in given.problems or CELLS:
            print(row(name, given.seed), flush=True)


if __name__ == "__main__":
    main()
