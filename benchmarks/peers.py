"""What users would run instead, with one setting for all problems.

A peer is given a log, and returns `decide(contexts, step, states) -> actions`, all in positions.
"""

from functools import partial

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

import tailorplan as tp
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform

EPSILON = 0.3
FEWEST_ROWS = 10


def continuing(log):
    """(m,) the rows that lead to a state with a future."""
    next_state = log.episodes.next_state
    return (next_state >= 0) & ~log.schema.space.is_terminal[next_state.clip(0)]


def counts(log):
    """Plan on frequencies and mean rewards that ignore the context and the step."""
    rows, (horizon, n_states, n_actions) = log.episodes, log.schema.space.shape
    moves, paid = np.zeros((n_states + 1, n_actions, n_states + 1)), np.zeros((n_states + 1, n_actions))
    np.add.at(moves, (rows.state, rows.action, np.where(continuing(log), rows.next_state, n_states)), 1)
    np.add.at(paid, (rows.state, rows.action), rows.reward)
    tried = moves.any(2)
    moves[~tried, n_states] = 1
    visits, allowed = moves.sum(2), tried | ~tried.any(1, keepdims=True)
    best = tp.solve((moves / visits[..., None])[None], (paid / visits)[None], horizon, allowed).actions[0]
    return lambda contexts, step, states: best[step, states]


def fitted_q(log, design, regress):
    """Q-learning as in the treatment-regime literature: one regression a step, from the last to the first."""
    rows, space, fits = log.episodes, log.schema.space, {}
    scale, goes_on = StandardScaler().fit(rows.contexts).transform, continuing(log)
    x = scale(rows.contexts)[rows.case]

    def q(x, step, states):
        if step not in fits or not len(x):
            return np.zeros((len(x), len(space.actions)))
        inputs = (design(space, x, states, np.full(len(x), a)) for a in range(len(space.actions)))
        return np.column_stack([fits[step].predict(given) for given in inputs])

    for step in reversed(range(space.horizon)):
        now, targets = rows.step == step, rows.reward.copy()
        targets[now & goes_on] += q(x[now & goes_on], step + 1, rows.next_state[now & goes_on]).max(1)
        if now.sum() >= FEWEST_ROWS:
            fits[step] = regress(design(space, x[now], rows.state[now], rows.action[now]), targets[now])
    return lambda contexts, step, states: q(scale(contexts), step, states).argmax(1)


def linear_design(space, x, states, actions, by_cell=False):
    """A lightly penalised intercept for each group, and slopes by state, by action and perhaps by both."""
    _, n_states, n_actions = space.shape
    cells = np.eye(n_states * n_actions)[states * n_actions + actions]
    groups = np.hstack([np.ones((len(x), 1)), np.eye(n_states)[states], np.eye(n_actions)[actions]])
    sloped = np.hstack([groups, cells]) if by_cell else groups
    return np.hstack([3 * groups, 3 * cells, np.einsum("ng,nd->ngd", sloped, x).reshape(len(x), -1)])


def tree_design(space, x, states, actions):
    _, n_states, n_actions = space.shape
    return np.column_stack([x, states, actions, np.eye(n_states)[states], np.eye(n_actions)[actions]])


def ridge(x, y):
    return RidgeCV(np.geomspace(0.1, 1e4, 11)).fit(x, y)


def extra_trees(x, y):
    return ExtraTreesRegressor(50, min_samples_leaf=5, random_state=0).fit(x, y)


def lightgbm(x, y, n_jobs=1):
    """Stop early on a fifth of the rows, then refit on all of them."""
    import lightgbm as lgb

    make = partial(
        lgb.LGBMRegressor, learning_rate=0.08, num_leaves=15, min_child_samples=10, n_jobs=n_jobs, verbose=-1
    )
    cut, stop = len(y) // 5, lgb.early_stopping(20, verbose=False)
    trial = make(n_estimators=500).fit(x[cut:], y[cut:], eval_X=x[:cut], eval_y=y[:cut], callbacks=[stop])
    return make(n_estimators=max(trial.best_iteration_, 20)).fit(x, y).booster_


FROM_LOGS = {
    "counts": counts,
    "ridge": partial(fitted_q, design=linear_design, regress=ridge),
    "ridge-by-cell": partial(fitted_q, design=partial(linear_design, by_cell=True), regress=ridge),
    "lightgbm": partial(fitted_q, design=tree_design, regress=lightgbm),
    "extra-trees": partial(fitted_q, design=tree_design, regress=extra_trees),
}


def epsilon_greedy(fit, problem, budgets, seed):
    """Explore in batches that grow by half, refitting after each. Yields a rule at each of the budgets."""
    env, behave = as_environment(problem), uniform
    for budget in budgets:
        while len(env) < budget:
            rollout(env, min(max(100, len(env) // 2), budget - len(env)), behave, seed)
            decide = fit(env.log)
            behave = partial(mostly_greedy, decide)
        yield decide


def mostly_greedy(decide, contexts, ids):
    def choose(turn):
        n_actions, greedy = turn.mask.shape[1], decide(contexts[turn.cases], turn.step, turn.states)
        return EPSILON / n_actions + (1 - EPSILON) * np.eye(n_actions)[greedy]

    return choose


ONLINE = {name: partial(epsilon_greedy, fit) for name, fit in FROM_LOGS.items()}
