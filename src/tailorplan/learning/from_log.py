"""Learn a policy from a log."""

from typing import Any

from tailorplan.errors import InputError, whole_number
from tailorplan.log import Log
from tailorplan.oracles.fitting import fit_model
from tailorplan.policy import Policy


def fit(log: Log, oracle: Any = None, seed: int = 0, *, dynamics: Any = None) -> Policy:
    """Fit rewards and transitions to the log, and return the policy that plans on them.

    oracle: any scikit-learn regressor or pipeline; None is our own.
    dynamics: the transitions, if they are known.
    """
    if not isinstance(log, Log):
        raise InputError(f"`fit` needs the result of `read_log(...)`, found {type(log).__name__}.")
    model, report = fit_model(log.schema, log.episodes, oracle, whole_number(seed, "seed"), dynamics=dynamics)
    return Policy(log.schema, model, report, log=log)
