"""What the estimator needs to know of one policy, wherever it comes from."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.transitions import Features


@dataclass(frozen=True, eq=False)
class Mixture:
    """A distribution of actions at each of m rows: a way to average Q under it, and its density ratio."""

    candidates: np.ndarray  # (m, K) actions
    shares: np.ndarray  # (m, K)
    ratio: np.ndarray  # (m,) the logged action's probability or density, over that under practice
    suspect: np.ndarray  # (m,) bool: it favours actions that practice seldom or never takes there
    natural: np.ndarray | None = None  # (m,) what a shift makes of the logged action
    logged: np.ndarray | None = (
        None  # (m,) what the logged amounts count as, where they are judged by windows
    )
    unseen: np.ndarray | None = None  # (m,) the share of it that lies beyond all logged actions


@dataclass(frozen=True, eq=False)
class Nuisances:
    """Out-of-fold estimates at each of m rows, for J outcomes: the reward, or others in its place."""

    action: np.ndarray | None  # (m,) the policy's, or -1 for one that the log lacks; None for the behaviour's
    outcome: np.ndarray  # (m, J) what followed each row
    value: np.ndarray  # (m, J) V(row)
    expected: np.ndarray  # (m, J) Q(row, logged action); V(row) for the behaviour policy
    ahead: np.ndarray  # (m, J) the mean of V(next row) for an episode that goes on; matters under censoring
    ratio: np.ndarray  # (m,) a guess at the row's probability under the policy, over that in the log
    summaries: np.ndarray  # (m, any) predictions that the weights should balance,
    features: Features | None  # as they should these; None for the context alone
    mixture: Mixture | None = None  # in place of `action`
    # (m,) V(row) before the logged action is known, which a shift's own `value` depends on
    prior_value: np.ndarray | None = None
