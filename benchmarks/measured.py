"""Regret and speed on the problems with measurements, beside fitted Q and A-learning.

python -m benchmarks.measured regret
python -m benchmarks.measured speed
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV

import tailorplan as tp
from benchmarks.measuring import duration, parser_for, print_table, side_by_side, timed

PROBLEMS = ("wound", "fermenter")
EPISODES = (500, 2000, 8000)


class Features:
    """What an analyst would build: the context, latest values, changes, means, last actions and counts."""

    def __init__(self, problem, log):
        self.problem, self.columns = problem, None
        raw = self._raw(log)
        self.columns, self.centre, self.spread = raw.columns, raw.mean(), raw.std().replace(0, 1)

    def __call__(self, rows):
        return ((self._raw(rows) - self.centre) / self.spread).fillna(0).to_numpy()

    def _raw(self, rows):
        case = rows.episode
        now = (
            pd.get_dummies(rows[list(self.problem.measurements)].infer_objects(), dtype=float)
            .groupby(case)
            .ffill()
        )
        last = pd.get_dummies(rows.action.groupby(case).shift(), dtype=float)
        parts = {
            "context": rows[list(self.problem.context)],
            "now": now,
            "change": now.groupby(case).diff(),
            "mean": now.groupby(case).cumsum().div(rows.step + 1, axis=0),
            "last": last,
            "count": last.groupby(case).cumsum(),
        }
        raw = pd.concat(parts, axis=1).astype(float)
        return raw if self.columns is None else raw.reindex(columns=self.columns, fill_value=0.0)


def by_action(x, indicators):
    """The indicators, alone and times each feature."""
    return np.einsum("na,nf->naf", indicators, np.column_stack([np.full(len(x), 3.0), x])).reshape(len(x), -1)


def ridge(x, taken, y):
    model = RidgeCV(np.logspace(-1, 4, 11)).fit(np.hstack([x, by_action(x, taken)]), y)
    return lambda x, taken: model.predict(np.hstack([x, by_action(x, taken)]))


def boosted(x, y):
    """LightGBM on one thread, with its rounds chosen on a fifth of the rows."""
    import lightgbm

    options = {
        "num_leaves": 15,
        "learning_rate": 0.07,
        "min_data_in_leaf": 10,
        "num_threads": 1,
        "verbose": -1,
    }
    held = np.arange(len(y)) % 5 == 0
    stopped = lightgbm.train(
        options,
        lightgbm.Dataset(x[~held], y[~held]),
        600,
        [lightgbm.Dataset(x[held], y[held])],
        callbacks=[lightgbm.early_stopping(25, verbose=False)],
    )
    return partial(
        lightgbm.train(options, lightgbm.Dataset(x, y), max(stopped.best_iteration, 20)).predict,
        num_threads=1,
    )


def lightgbm_q(x, taken, y):
    predict = boosted(np.hstack([x, taken]), y)
    return lambda x, taken: predict(np.hstack([x, taken]))


def a_learning(x, taken, y):
    """A lasso for the contrasts, on residuals of the outcome and the action from two folds."""
    y, surprise, odd = y.copy(), taken.copy(), np.arange(len(y)) % 2 == 1
    for held, outcome in ((odd, y[~odd]), (~odd, y[odd])):
        y[held] -= boosted(x[~held], outcome)(x[held])
        behaviour = LogisticRegression(C=0.1).fit(x[~held], taken[~held].argmax(1))
        surprise[np.ix_(held, behaviour.classes_)] -= behaviour.predict_proba(x[held])
    model = LassoCV(cv=3, alphas=12, eps=0.02, tol=1e-2).fit(by_action(x, surprise), y)
    return lambda x, taken: model.predict(by_action(x, taken))


def backward(regress, problem, table):
    """One regression for each step, from the last."""
    log, labels = pd.DataFrame(table), problem.space.action_labels
    features, fits, later = Features(problem, log), {}, np.zeros(log.episode.max() + 1)
    x, taken = features(log), (log.action.to_numpy()[:, None] == labels).astype(float)

    def values(step, x):
        return np.column_stack([fits[step](x, np.tile(one, (len(x), 1))) for one in np.eye(len(labels))])

    for step in range(log.step.max(), -1, -1):
        here = (log.step == step).to_numpy()
        case, seen = log.episode[here].to_numpy(), (log.censored[here] == 0).to_numpy()
        y = log.reward[here].to_numpy() + later[case]
        fits[step] = regress(x[here][seen], taken[here][seen], y[seen])
        q = values(step, x[here])
        regret = q.max(1) - (q * taken[here]).sum(1)
        later[case] = np.where(seen, y, y[seen].mean()) + regret if regress is a_learning else q.max(1)

    return acting(problem, features, lambda step, x: values(min(step, max(fits)), x))


def pooled(iterations, problem, table):
    """Fitted Q-iteration with one LightGBM model for all steps. One iteration is myopic."""
    log, labels = pd.DataFrame(table), problem.space.action_labels
    features, followed = Features(problem, log), (log.episode == log.episode.shift(-1)).to_numpy()
    x, taken, later = features(log), (log.action.to_numpy()[:, None] == labels).astype(float), 0

    def values(step, x):
        x = np.column_stack([x, step + np.zeros(len(x))])
        return np.column_stack([fit(x, np.tile(one, (len(x), 1))) for one in np.eye(len(labels))])

    for _ in range(iterations):
        fit = lightgbm_q(np.column_stack([x, log.step]), taken, log.reward.to_numpy() + later)
        later = followed * np.roll(values(log.step.to_numpy(), x).max(1), -1)
    return acting(problem, features, values)


def imitation(problem, table):
    """The likeliest logged action, by LightGBM."""
    log = pd.DataFrame(table)
    x = (features := Features(problem, log))(log)
    fits = [boosted(x, (log.action == label).to_numpy(float)) for label in problem.space.actions]
    return acting(problem, features, lambda step, x: np.column_stack([fit(x) for fit in fits]))


def acting(problem, features, values):
    """`act(rows)` from `values(step, x)`. It is right for the newest step."""

    def act(rows):
        rows = pd.DataFrame(rows)
        newest, actions = (rows.step == rows.step.max()).to_numpy(), np.zeros(len(rows), int)
        actions[newest] = values(rows.step.max(), features(rows)[newest]).argmax(1)
        return problem.space.action_labels[actions]

    return act


PEERS = {"ridge Q": ridge, "LightGBM Q": lightgbm_q, "A-learning": a_learning}


def ours(problem, table):
    return tp.fit(
        tp.read_log(table, problem.context, measurements=problem.measurements, short_episodes="ended")
    )


def regret(given):
    for problem in map(tp.problem, PROBLEMS):
        for episodes in map(given.count, EPISODES):
            tables = [problem.table(episodes, seed) for seed in range(given.repeats)]
            learners = {name: partial(backward, peer) for name, peer in PEERS.items()} | {"": ours}
            found = {
                name: np.mean([problem.regret(fit(problem, table)) for table in tables])
                for name, fit in learners.items()
            }
            own, best = found.pop(""), min(found, key=found.get)
            yield (
                f"regret, {episodes:,} episodes of {problem.name}",
                f"{own:.3f}",
                best,
                f"{found[best]:.3f}",
                f"{own / found[best]:.2f}",
            )


def speed(given):
    for problem in map(tp.problem, PROBLEMS):
        table, rows = problem.table(given.count(8000)), pd.DataFrame(problem.table(given.count(20_000), 1))
        middle = problem.space.horizon // 2
        rows = rows[(rows.step <= middle) & rows.episode.isin(rows.episode[rows.step == middle])]
        fits = partial(ours, problem, table), partial(backward, lightgbm_q, problem, table)
        policy, peer = (timed(fit)[1] for fit in fits)
        acts = partial(policy.act, rows), partial(peer, rows)
        for work, calls in (
            (f"`fit`, 8,000 episodes of {problem.name}", fits),
            (f"`act`, {len(rows):,} rows of {problem.name}", acts),
        ):
            own, other = side_by_side(calls, given.repeats)
            yield work, duration(own), "LightGBM Q", duration(other), f"{own / other:.2f}"


if __name__ == "__main__":
    SECTIONS = {"regret": regret, "speed": speed}
    print_table(
        parser_for(__doc__, SECTIONS), SECTIONS, ("Work", "tailorplan", "Peer", "Its figure", "Ours over its")
    )
