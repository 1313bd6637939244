"""Corrections for a timeline's grid, on which an action comes some time into its period.

What came before the action was earned by the decision before it. And a case that ended while its action
could still have come is not untreated, which would be immortal-time bias: it gets the action of a like case
that was still waiting, drawn from the risk set as in Hsu and Taylor's risk score imputation.
"""

from dataclasses import replace

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.matched_shares import ACTION_CENSORED, ACTION_DELAY, BEFORE_ACTION, MATCHED_SHARE
from tailorplan.data.sampling import scattered
from tailorplan.data.table import Table
from tailorplan.data.transitions import Transitions
from tailorplan.ingest.log import Log

_SAMPLE = 50_000  # rows that the strata are learned from


def with_delayed_actions(log: Log, table: Table) -> Log:
    """`table` has the log's rows in its order. Without a timeline's columns, the log stays as it is."""
    log, imputed = _with_imputed_actions(log, table)
    episodes, name = log.episodes, log.schema.names.reward

    def parts(name: str, cells: np.ndarray, sign: float = 1) -> tuple[np.ndarray, np.ndarray | None]:
        """A column's new cells, and the part of them that is carried from the next row."""
        early = np.where(imputed, cells, 0) if table.find(name + MATCHED_SHARE) else 0
        if (before := _numbers(table, name + BEFORE_ACTION)) is None:
            return cells - early, None
        carried = _carried(episodes, sign * before + early)
        return cells - early + carried, carried

    reward, carried = parts(name, episodes.reward, log.schema.sign)
    note = f"{name + BEFORE_ACTION!r} is added to the reward of the decision before"
    return replace(
        log,
        episodes=replace(episodes, reward=reward, carried=carried),
        outcomes={name: parts(name, cells)[0] for name, cells in log.outcomes.items()},
        notes=log.notes + (note,) * (carried is not None),
    )


def _numbers(table: Table, name: str) -> np.ndarray | None:
    return None if (found := table.find(name)) is None else table.column(found, numeric=True).numbers()


def _carried(episodes: Episodes, before: np.ndarray) -> np.ndarray:
    """(m,) each next row's `before`. Where that is still open, its mean after the same step and action."""
    carried = np.where(
        episodes.followed, np.roll(before, -1), np.where(episodes.censored[episodes.case], np.nan, 0)
    )
    cell, seen = (
        episodes.step * (episodes.action.max() + 1) + episodes.action,
        episodes.followed & ~np.isnan(carried),
    )
    means = np.bincount(cell, np.where(seen, carried, 0)) / np.bincount(cell, seen).clip(1)
    return np.where(np.isnan(carried), means[cell], carried)


def _with_imputed_actions(log: Log, table: Table) -> tuple[Log, np.ndarray | bool]:
    """And (m,) the rows whose action was changed."""
    delay, marks = (_numbers(table, log.schema.names.action + end) for end in (ACTION_DELAY, ACTION_CENSORED))
    if delay is None or marks is None:
        return log, False
    episodes, unknown = log.episodes, (marks == 1) & np.isfinite(delay)
    known = np.flatnonzero(~unknown & np.isfinite(delay))
    if not (unknown.any() and len(known)):
        return log, False
    rows = Transitions(log.schema, replace(episodes, reward=np.nan_to_num(episodes.reward)))
    donor, own = _donors(_strata(rows, known), delay, unknown), np.arange(len(rows))
    changed = (episodes.action[donor] != episodes.action) & rows.bare.permitted[own, episodes.action[donor]]
    source = np.where(changed, donor, own)
    amount = None if episodes.amount is None else episodes.amount[source]
    note = (
        f"{unknown.sum():,} cases ended while an action could still have come; {changed.sum():,} of them "
        "count under the action that a like case went on to get"
    )
    episodes = replace(episodes, action=episodes.action[source], amount=amount)
    return replace(log, episodes=episodes, notes=(*log.notes, note)), changed


def _donors(stratum: np.ndarray, delay: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """(m,) for each `unknown` row, one of its stratum with a longer delay. Any other row is its own.

    A donor that is unknown too passes on its own donor, so the draws follow the Kaplan-Meier estimate.
    """
    stratum = np.where(np.isfinite(delay), stratum, -1)
    order = np.lexsort((unknown, delay, stratum))
    ranked, place = stratum[order], np.arange(len(order))
    later = np.searchsorted(ranked, ranked, "right") - 1 - place
    place += np.ceil(np.random.default_rng(0).random(len(order)) * later).astype(int) * unknown[order]
    while (place != (further := place[place])).any():
        place = further
    donor = np.empty_like(order)
    donor[order] = order[place]
    return donor


def _strata(rows: Transitions, known: np.ndarray) -> np.ndarray:
    """(m,) codes of rows at one step that practice treats alike: the leaves of a tree for the action."""
    from sklearn.linear_model import Ridge
    from sklearn.tree import DecisionTreeRegressor

    some, features = known[scattered(len(known), _SAMPLE)], rows.schema.space.features
    action, x = rows.episodes.action[some], np.column_stack([rows.stage, rows.known.values])
    taken = action[:, None] == np.unique(action) if features is None else features.values[action]
    # Linear scores let one split follow many slight causes.
    x = np.column_stack([x, Ridge().fit(x[some], taken).predict(x)])
    tree = DecisionTreeRegressor(min_samples_leaf=int(np.sqrt(len(some))), random_state=0)
    return tree.fit(x[some], taken).apply(x) * (rows.stage.max() + 1) + rows.stage
