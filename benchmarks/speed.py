"""Speed beside the peers, in one run and on the same cores. It needs the extra: pip install '.[peers]'

    python -m benchmarks.speed                     # every section
    python -m benchmarks.speed solve act           # some sections
    taskset -c 0 python -m benchmarks.speed solve  # everyone on one core

A ratio is the peer's time over ours, so above 1 we are faster. Compiling is not timed, for anyone.
"""

import warnings
from functools import cache, partial
from importlib import import_module

import numpy as np
from threadpoolctl import ThreadpoolController

import tailorplan as tp
from benchmarks import deep_peers, peers
from benchmarks.measuring import command, duration, parser_for, print_table, python, side_by_side, timed
from benchmarks.problems import PROBLEMS
from benchmarks.regret import tabulate
from tailorplan._runtime.compiling import threads

SIZES = [(6, 4, 6), (7, 3, 9), (16, 5, 12), (33, 3, 17), (64, 8, 30), (75, 5, 30)]
TRANSITION_NUMBERS = 12_000_000  # in one call of `solve`, whatever the size
EPISODES = 8000
CASES = 50_000
ONE_BY_ONE = 200


def row(work, ours, peer, theirs, target):
    met = "yes" if theirs / ours >= target else "**no**"
    return work, duration(ours), peer, duration(theirs), f"{theirs / ours:.2f}", f"{target:g}", met


def jax_solver(p, r, horizon):
    """The arrays are already on the device when it is timed."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def one(p, r):
        def back(value, _):
            q = r + p @ value
            return q.max(1), q.argmax(1)

        return jax.lax.scan(back, jax.numpy.zeros(len(r)), length=horizon, reverse=True)

    many, arrays = jax.jit(jax.vmap(one)), jax.device_put((p, r))
    return lambda: jax.block_until_ready(many(*arrays))[0]


def quantecon_solver(p, r, horizon):
    from quantecon.markov import DiscreteDP, backward_induction

    def solve():
        with warnings.catch_warnings(action="ignore"):  # that a discount of 1 rules out infinite horizons
            return [backward_induction(DiscreteDP(r[i], p[i], 1.0), horizon)[0][0] for i in range(len(p))]

    return solve


def solve(given):
    rng = np.random.default_rng(0)
    for n_states, n_actions, horizon in SIZES:
        n = given.count(min(TRANSITION_NUMBERS // (n_states**2 * n_actions), 20_000))
        p = rng.dirichlet(np.ones(n_states), (n, n_states, n_actions))
        r = rng.random(p.shape[:-1])
        others = {"JAX": jax_solver(p, r, horizon), "QuantEcon": quantecon_solver(p, r, horizon)}
        for other in others.values():
            np.testing.assert_allclose(other(), tp.solve(p, r, horizon).values, rtol=1e-10)
        ours, *theirs = side_by_side([partial(tp.solve, p, r, horizon), *others.values()], given.repeats)
        seconds, peer = min(zip(theirs, others, strict=True))
        yield row(f"`solve`, {n:,} of {n_states, n_actions, horizon}", ours, peer, seconds, 4)


def fitted_q(log):
    return peers.fitted_q(log, peers.tree_design, partial(peers.lightgbm, n_jobs=0))  # OpenMP's count


def beside_lightgbm(ours, theirs, repeats):
    """Our seconds, and the peer's on one thread or on all, whichever is faster."""
    import_module("lightgbm")  # so that the controller finds its OpenMP
    pools = ThreadpoolController()
    limited = [pools.wrap(limits=count, user_api="openmp")(theirs) for count in {1, threads()}]
    ours, *theirs = side_by_side([ours, *limited], repeats)
    return np.array([ours, min(theirs)])


@cache
def trained(name, episodes):
    """A problem, and our policy and the peer's rule from one log of it."""
    problem = PROBLEMS[name](0)
    log = problem.log(episodes)
    return problem, tp.fit(log), fitted_q(log)


def act(given):
    for name in given.problems:
        (problem, policy, rule), n = trained(name, given.count(EPISODES)), given.count(CASES)
        x = problem.population(n, np.random.default_rng(1))
        calls = partial(policy.act, x, problem.space.start, 0), partial(rule, x, 0, np.full(n, problem.start))
        ours, theirs = beside_lightgbm(*calls, given.repeats)
        yield row(f"`act`, {n:,} cases of {name}", ours, "LightGBM fitted Q", theirs, 2)


def fit(given):
    """Both sides read the same CSV file with `read_log`."""
    path, n = given.folder / "log.csv", given.count(EPISODES)
    for name in given.problems:
        PROBLEMS[name](0).log(n).save(path)
        calls = [lambda learn=learn: learn(tp.read_log(path, context="x*")) for learn in (tp.fit, fitted_q)]
        ours, theirs = beside_lightgbm(*calls, given.repeats)
        yield row(f"`read_log` and `fit`, {n:,} episodes of {name}", ours, "LightGBM fitted Q", theirs, 2)


def learn(given):
    """Our time is that of the first of doubling budgets whose regret is no worse than PPO's.

    Both sides run the same Gymnasium environment.
    """
    most = given.count(EPISODES)
    for name in given.problems:
        problem, ppo = PROBLEMS[name](0), deep_peers.ONLINE["ppo"]
        tp.learn(problem.gymnasium(), 40)
        next(ppo(problem, [1], 0))
        theirs, rule = timed(partial(next, ppo(problem, [most], 0)))
        goal = problem.regret(tabulate(problem, rule))
        for halvings in reversed(range(7)):
            budget = max(20, most >> halvings)
            ours, policy = timed(partial(tp.learn, problem.gymnasium(), budget))
            if (regret := problem.regret(policy)) <= goal:
                break
        work = f"`learn` on {name}: regret {regret:.3f} in {budget:,} episodes"
        *cells, met = row(work, ours, f"PPO: {goal:.3f} in {most:,}", theirs, 10)
        yield *cells, met if regret <= goal else "**no**"


def one(given):
    for name in given.problems:
        problem, policy, rule = trained(name, given.count(EPISODES))
        policy.save(path := given.folder / "policy.tplan")
        cases = problem.test_contexts[:ONE_BY_ONE, None]
        rules = (
            partial(tp.load(path).act, state=problem.space.start, step=0),
            partial(rule, step=0, states=np.array([problem.start])),
        )
        calls = [lambda decide=decide, cases=cases: list(map(decide, cases)) for decide in rules]
        ours, theirs = beside_lightgbm(*calls, given.repeats) / ONE_BY_ONE
        yield row(f"one decision, {name}", ours, "LightGBM fitted Q", theirs, 1)


def start(given):
    problem, policy, _ = trained(given.problems[0], given.count(EPISODES))
    saved, cases, output = (given.folder / name for name in ("policy.tplan", "cases.csv", "out.csv"))
    policy.save(saved)
    names = ",".join(policy._schema.encoder.columns)
    np.savetxt(cases, problem.test_contexts[:10], delimiter=",", header=names, comments="")
    calls = [
        partial(command, "--help"),
        partial(command, "decide", saved, cases, "-o", output),
        partial(python, "-c", "import sklearn.linear_model"),
    ]
    helping, deciding, theirs = np.median([[c()[0] for c in calls] for _ in range(given.repeats + 1)][1:], 0)
    yield row("`tailorplan --help`", helping, "`import sklearn.linear_model`", theirs, 4)
    yield row("`tailorplan decide`, ten cases", deciding, "`import sklearn.linear_model`", theirs, 1)


SECTIONS = {section.__name__: section for section in (solve, act, fit, learn, one, start)}


def main(arguments=None):
    parser = parser_for(__doc__, SECTIONS)
    usual = ["tutoring", "maintenance", "seats"]
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=usual, metavar="NAME")
    header = "Work", "tailorplan", "Peer", "Its time", "Ratio", "Target", "Met"
    print_table(parser, SECTIONS, header, arguments)


if __name__ == "__main__":
    main()
