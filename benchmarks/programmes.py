"""Programmes with no end and limited actions: regret beside two peers, and the cost of keeping to limits.

    python -m benchmarks.programmes                    # every section; the peers need pip install '.[peers]'
    python -m benchmarks.programmes pumps --scale 0.2  # one programme, quickly
    python -m benchmarks.programmes limits one         # only the timings

Regret is the discounted return lost against a policy that plans with prices on the true model. That policy
is near the best, so a regret can fall just below 0. No constant of the method was chosen on `pumps` or
`members`.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit, softmax
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import tailorplan as tp
from benchmarks import peers
from benchmarks.measuring import duration, parser_for, print_table, side_by_side
from tailorplan.deciding import capacity as limiting
from tailorplan.deciding.allocation import assign
from tailorplan.environments.built_in.tabular_problems import named
from tailorplan.environments.known_problem import TEST_SEED
from tailorplan.environments.programme import Programme
from tailorplan.fitting.pricing import clearing_prices
from tailorplan.planning.induction import action_counts, plan
from tailorplan.planning.mdps import MDPs, Steps, Support

SIZES = (500, 2000, 8000)
TEST_CASES = 8000
WEEKS = 10
SWEEPS = 20


def pumps():
    """Village pumps wear through six grades. A service may take one off, and an overhaul takes nearly all."""
    grades = np.arange(6)

    def population(n, rng):
        site = rng.lognormal(5, 0.5, n), rng.uniform(10, 70, n), rng.random(n) < 0.3, rng.gamma(3, 8, n)
        return np.column_stack([*site, rng.standard_normal((n, 6))])

    def law(x, step, s, a):
        people, depth, sandy, distance = x[:, :4].T
        wear = expit(-1.4 + 0.9 * (np.log(people) - 5) + (depth - 40) / 30 + 1.1 * sandy * (depth > 35))
        mended = np.choose(a, [0.0, expit(1.2 - 2 * sandy) * (s < 5), 0.95])[:, None]
        left = np.where(a == 2, 0, (s - 1).clip(0))
        worn = wear[:, None] * np.eye(6)[(s + 1).clip(max=5)] + (1 - wear[:, None]) * np.eye(6)[s]
        water = np.sqrt(people / 150) * (1 - (grades[s] / 5) ** 3)
        fee = np.array([0, 0.1, 0.5])[a] * (0.5 + distance / 48)
        return mended * np.eye(6)[left] + (1 - mended) * worn, (water - fee)[:, None]

    space = tp.Space(6, ("wait", "service", "overhaul"), 1, start=2)
    week = tp.Problem("pumps", space, named(irrelevant=10), population, law, 0.3)
    return Programme(week, {"service": 0.1, "overhaul": 0.03}, 0.94, np.tile([0.7, 0.2, 0.1], (6, 1)))


def members():
    """Members of four hidden kinds drift toward leaving. An offer keeps some, and reminds others to go."""
    rng = np.random.default_rng(0)
    kinds, states = rng.normal(0, 1, (4, 5)), ("regular", "occasional", "dormant", "in arrears", "left")
    usual = np.array(
        [[2, 0.5, -2, -1, -3], [0.3, 1.5, 0.3, -1, -2], [-2, -0.3, 2, -1, -0.5], [0, 0, 0, 1, 0]]
    )

    def population(n, rng):
        traits = kinds[rng.integers(4, size=n)] + 0.6 * rng.standard_normal((n, 5))
        return np.column_stack([traits, rng.choice([1, 1.5, 3], n, p=[0.5, 0.3, 0.2]), rng.random((n, 6))])

    def law(x, step, s, a):
        offer = np.tanh(x[:, 0] + x[:, 1] * (x[:, 2] > 0)) * 1.5 - 0.8 * (s == 2)
        visit = 2.2 * np.exp(-((x[:, 3] - 0.5) ** 2) / 2)
        pull = 0.4 * np.tanh(x[:, 4]) + np.choose(a, [0, offer, visit])
        logits = usual[s] + pull[:, None] * [0.7, 0.2, -0.2, -0.3, -1]
        return softmax(logits, axis=1), x[:, 5, None] * [1, 0.9, 0.8, 0.2, 0] - np.array([0, 0.2, 0.3])[
            a, None
        ]

    space = tp.Space(states, ("nothing", "offer", "visit"), 1, ["left"], start="occasional")
    week = tp.Problem("members", space, named(irrelevant=12), population, law, 0.25)
    return Programme(week, {"offer": 0.15, "visit": 0.06}, 0.9, np.tile([0.6, 0.25, 0.15], (5, 1)))


def _contexts(programme, rows):
    return np.column_stack([rows[name] for name in programme.context])


def _within_limits(programme, values):
    """The policy that shares the limited actions out by `values(rows, states)`, (m, A)."""
    space = programme.week.space

    def act(rows, capacity):
        found = values(rows, space.state_index(rows["state"]))
        counts = limiting.limits(limiting.resources(capacity, space), np.zeros(len(found), int))
        return space.action_labels[assign(found, counts)[0]]

    return act


def _priced(programme, p, r):
    """Our planner on the test cases' models p (n, S, A, S) and r (n, S, A): action values, and prices."""
    space, everything = programme.week.space, np.ones(p.shape[1:], bool)
    moves, paid = (Steps.of(table.reshape(len(p), -1).T[None], 1) for table in (p, r))
    mdps = MDPs(Support.where(everything), moves, paid, space.is_terminal, everything[..., :1])
    mdps, start = (
        replace(mdps, discount=programme.discount, ongoing=True),
        np.full(len(p), programme.week.start),
    )
    shares = np.array([programme.capacity.get(action, np.inf) for action in space.actions])

    def solved(prices):
        return plan(mdps, bonus=np.broadcast_to(-prices, mdps.shape), keep_q=True)

    def exceeded(prices):
        counts = action_counts(mdps, solved(prices).actions, start)[0]
        return counts > shares * counts.sum()

    prices = clearing_prices(exceeded, np.full(len(shares), r.std()))
    return np.moveaxis(solved(prices).q[0], -1, 0) + prices, prices


class Judge:
    """Regret on fixed test cases, against the policy that plans with prices on the true model."""

    def __init__(self, programme, cases):
        self.programme, self.contexts = (
            programme,
            programme.week.population(cases, np.random.default_rng(TEST_SEED)),
        )
        self.q, self.prices = _priced(
            programme, *(table[:, 0] for table in programme.week.model(self.contexts))
        )
        self.best = self._advantage(
            _within_limits(programme, lambda rows, states: self.q[rows["episode"], states])
        )

    def regret(self, act):
        return self.best - self._advantage(act)

    def _advantage(self, act):
        """The value less a constant. Summing the true advantages, not the rewards, takes out most luck."""
        space, gains = self.programme.week.space, []

        def watched(rows, capacity):
            actions = act(rows, capacity=capacity)
            q = self.q[rows["episode"], space.state_index(rows["state"])]
            gain = q[np.arange(len(q)), space.action_index(actions)] - (q - self.prices).max(1)
            gains.append(gain @ self.programme.discount ** rows["week"])
            return actions

        self.programme.value(watched, cases=len(self.contexts))
        return sum(gains) / len(self.contexts)


def ours(judge, table):
    programme = judge.programme
    log = tp.read_log(
        table, programme.context, step="week", ended="ended", ongoing=True, discount=programme.discount
    )
    return tp.fit(log, capacity=programme.capacity).act


def _positions(programme, table):
    """Standardised contexts, the function that makes them, and each row's state, action and next state."""
    space, scale = programme.week.space, StandardScaler().fit(x := _contexts(programme, table)).transform
    states = (space.state_index(table[name]) for name in ("state", "next_state"))
    return scale(x), scale, next(states), space.action_index(table["action"]), next(states)


def predict_then_plan(judge, table):
    """A logistic and a ridge regression for each state and action, then our planner and prices."""
    x, scale, state, action, arrival = _positions(judge.programme, table)
    tested, r = scale(judge.contexts), np.zeros(judge.q.shape)
    p = np.zeros((*r.shape, r.shape[1]))
    for s, a in np.ndindex(r.shape[1:]):
        rows = (state == s) & (action == a)
        if rows.sum() > 1:
            r[:, s, a], seen = (
                peers.ridge(x[rows], table["reward"][rows]).predict(tested),
                np.unique(arrival[rows]),
            )
            classifier = LogisticRegression(C=0.1) if len(seen) > 1 else DummyClassifier()
            p[:, s, a, seen] = classifier.fit(x[rows], arrival[rows]).predict_proba(tested)
    q = _priced(judge.programme, p, r)[0]
    return _within_limits(judge.programme, lambda rows, states: q[rows["episode"], states])


def fitted_q(judge, table):
    """Fitted Q iteration with LightGBM. The limited actions go to the cases with the most to gain."""
    from lightgbm import LGBMRegressor

    programme, space, targets = judge.programme, judge.programme.week.space, table["reward"]
    x, scale, state, action, arrival = _positions(programme, table)

    def q(x, states):
        each = (np.column_stack([x, states, np.full(len(x), a)]) for a in range(len(space.actions)))
        return np.column_stack([fit.booster_.predict(design, num_threads=1) for design in each])

    for _ in range(SWEEPS):
        fit = LGBMRegressor(n_estimators=40, learning_rate=0.2, num_leaves=15, n_jobs=1, verbose=-1)
        fit.fit(np.column_stack([x, state, action]), targets)
        targets = table["reward"] + programme.discount * q(x, arrival).max(1) * (1 - table["ended"])
    return _within_limits(programme, lambda rows, states: q(scale(_contexts(programme, rows)), states))


def regret(make, given):
    judge = Judge(programme := make(), given.count(TEST_CASES))
    for size in map(given.count, SIZES):
        tables = [programme.table(size, WEEKS, seed) for seed in range(given.repeats)]
        mine, *others = (
            np.mean([judge.regret(learn(judge, table)) for table in tables])
            for learn in (ours, predict_then_plan, fitted_q)
        )
        best, peer = min(zip(others, ("predict, then plan", "fitted Q"), strict=True))
        what = f"regret on {programme.name}, {size:,} cases"
        yield what, f"{mine:.3f}", peer, f"{best:.3f}", f"{mine / best:.2f}" if min(mine, best) > 0 else ""


def _cases(count):
    """A policy for saplings, and so many cases to decide."""
    programme = tp.problem("saplings")
    rng, space = np.random.default_rng(0), programme.week.space
    cases = dict(zip(programme.context, programme.week.population(count, rng).T, strict=True))
    cases["state"] = rng.choice(space.state_labels[~space.is_terminal], count)
    return programme, tp.fit(programme.log(1000), capacity=programme.capacity), cases


def _timed(work, call, beside, other, given):
    mine, theirs = side_by_side([call, other], given.repeats)
    return work, duration(mine), beside, duration(theirs), f"{mine / theirs:.2f}"


def limits(given):
    programme, policy, cases = _cases(count := given.count(1_000_000))
    counts = {action: int(share * count) for action, share in programme.capacity.items()}
    for method in (policy.act, policy.decide):
        work, free = f"`{method.__name__}`, {count:,} cases, two limits", partial(method, cases)
        yield _timed(work, partial(free, capacity=counts), "no limits", free, given)


def one(given):
    _, policy, case = _cases(1)
    yield _timed(
        "`explore`, one case",
        partial(policy.explore, case, episode=1),
        "`act`",
        partial(policy.act, case),
        given,
    )


PROGRAMMES = {"saplings": partial(tp.problem, "saplings"), "pumps": pumps, "members": members}
SECTIONS = {name: partial(regret, make) for name, make in PROGRAMMES.items()} | {"limits": limits, "one": one}

if __name__ == "__main__":
    print_table(parser_for(__doc__, SECTIONS), SECTIONS, ("What", "Ours", "Beside", "Its figure", "Ratio"))
