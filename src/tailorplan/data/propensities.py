"""Check a log's own propensities against the actions that were taken."""

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema

_IMPOSSIBLE, _UNLIKELY, _PLAUSIBLE = 6.0, 4.0, 3.0  # standard errors


def contradicted(episodes: Episodes) -> bool:
    """True propensities give 1[action = a] / propensity a mean of at most 1, for every action a."""
    known = ~np.isnan(episodes.propensity)
    action, inverse = episodes.action[known], 1 / episodes.propensity[known]
    excess = np.bincount(action, inverse) - len(known)
    spread = np.sqrt(np.bincount(action, inverse**2))
    return bool(((excess > _IMPOSSIBLE * spread) & (excess > 0.1 * len(known))).any())


def treatment_of(episodes: Episodes) -> int | None:
    """The action whose probability the column holds on every row, whichever was taken, if that is so.

    Such a column foretells that action. With two actions, a true one does so only once it is turned round
    on the other's rows.
    """
    known = ~np.isnan(episodes.propensity)
    action, given = episodes.action[known], episodes.propensity[known]
    actions = np.unique(action)
    if len(actions) == 2:
        first = action == actions[0]
        if _misfit(first, np.where(first, given, 1 - given)) < _UNLIKELY:
            return None
    elif len(actions) < 2 or not contradicted(episodes):
        return None
    misfits = [_misfit(action == each, given) for each in actions]
    return int(actions[np.argmin(misfits)]) if min(misfits) < _PLAUSIBLE else None


def about_treatment(schema: Schema, treatment: int) -> str:
    """What is made of such a column."""
    made = "On other rows, 1 less that is used" if len(schema.space.actions) == 2 else "It is set aside"
    return (
        f"The column {schema.names.propensity!r} holds the probability of the treatment "
        f"{schema.space.actions[treatment]!r}, and not that of each row's logged action. {made}."
    )


def _misfit(happened: np.ndarray, probability: np.ndarray) -> float:
    """In standard errors: how far the probabilities are off in their mean, or in their slope."""
    tests = np.array([np.ones(len(happened)), probability - probability.mean()])
    errors = np.sqrt(tests**2 @ (probability * (1 - probability)) + 1e-6)
    return float((np.abs(tests @ (happened - probability)) / errors).max())
