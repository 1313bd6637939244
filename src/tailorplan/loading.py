"""Open a saved policy. Every module with a saveable class is imported here, to register it."""

import os
from typing import Any

from tailorplan.errors import InputError
from tailorplan.learning import adaptive  # noqa: F401
from tailorplan.learning.paper import report  # noqa: F401
from tailorplan.persistence import archive
from tailorplan.policy import Policy
from tailorplan.values.tabular import fitting  # noqa: F401
from tailorplan.values.tabular.known import KnownFunction
from tailorplan.values.tabular.soundness import check_model


def load(path: str | os.PathLike[str], *, dynamics: Any = None, allow_pickle: bool = False) -> Policy:
    """Read a file written by `Policy.save`. By default, loading runs no code from the file.

    dynamics: the function that the policy was learned with, if it was; a file cannot hold it.
    allow_pickle: accept an oracle that was saved as a pickle. Only for a file that you trust.
    """
    policy: Policy = archive.read(path, _check, dynamics=dynamics, allow_pickle=allow_pickle)
    if dynamics is not None and not isinstance(policy.tabular.transitions, KnownFunction):
        raise InputError(f"{path} holds its own transitions, so `dynamics` would go unused. Leave it out.")
    return policy


def _check(root: Any) -> None:
    if not isinstance(root, Policy):
        raise ValueError(f"it holds a {type(root).__name__}")
    check_model(root.tabular, root.schema)
