"""The actions of cases that ended while their period's action could still have come.

To count them as untreated is immortal-time bias. Each gets the action of a like case that was still waiting
at that moment: a draw from the risk set, as in Hsu and Taylor's risk score imputation.
"""

from dataclasses import replace

import numpy as np

from tailorplan.data.matched_shares import ACTION_CENSORED, ACTION_DELAY, MATCHED_SHARE
from tailorplan.data.sampling import scattered
from tailorplan.data.table import Table
from tailorplan.data.transitions import Transitions
from tailorplan.ingest.log import Log

_SAMPLE = 50_000  # rows that the strata are learned from


def with_imputed_actions(log: Log, table: Table) -> Log:
    """`table` has the log's rows in its order. Without a timeline's two columns, the log stays as it is."""
    names = [table.find(log.schema.names.action + suffix) for suffix in (ACTION_DELAY, ACTION_CENSORED)]
    if names[0] is None or names[1] is None:
        return log
    delay, marks = (table.column(str(name), numeric=True).numbers() for name in names)
    episodes, unknown = log.episodes, (marks == 1) & np.isfinite(delay)
    known = np.flatnonzero(~unknown & np.isfinite(delay))
    if not (unknown.any() and len(known)):
        return log
    rows = Transitions(log.schema, replace(episodes, reward=np.nan_to_num(episodes.reward)))
    donor = donors(_strata(rows, known), delay, unknown)
    changed = np.flatnonzero(episodes.action[donor] != episodes.action)
    changed = changed[rows.bare.permitted[changed, episodes.action[donor[changed]]]]
    source = np.arange(len(rows))
    source[changed] = donor[changed]

    def after_action(name: str, cells: np.ndarray) -> np.ndarray:
        """All that such a row summed came before its action, which cost nothing since it never came."""
        return (
            np.where(source == np.arange(len(rows)), cells, 0) if table.find(name + MATCHED_SHARE) else cells
        )

    episodes = replace(
        episodes,
        action=episodes.action[source],
        amount=None if episodes.amount is None else episodes.amount[source],
        reward=after_action(log.schema.names.reward, episodes.reward),
    )
    note = (
        f"{unknown.sum():,} cases ended while an action could still have come; {len(changed):,} of them "
        "count under the action that a like case went on to get"
    )
    outcomes = {name: after_action(name, cells) for name, cells in log.outcomes.items()}
    return replace(log, episodes=episodes, outcomes=outcomes, notes=(*log.notes, note))


def donors(stratum: np.ndarray, delay: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """(m,) for each `unknown` row, one of its stratum with a longer delay. Any other row is its own.

    A donor that is unknown too passes on its own donor, so the draws follow the Kaplan-Meier estimate.
    """
    order = np.lexsort((unknown, delay, np.where(np.isfinite(delay), stratum, -1)))
    ranked, place = np.where(np.isfinite(delay), stratum, -1)[order], np.arange(len(order))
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
