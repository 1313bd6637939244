"""Open a saved policy. Every module with a saveable class is imported here, to register it."""

import os
from typing import Any

from tailorplan import storage
from tailorplan.errors import InputError
from tailorplan.oracles import fitting  # noqa: F401
from tailorplan.policy import Policy


def load(path: str | os.PathLike[str], **options: Any) -> Policy:
    """Read a file written by `Policy.save`. Loading runs no code from the file."""
    policy = storage.read(path, **options)
    if not isinstance(policy, Policy):
        raise InputError(f"{path} holds no policy. Give a file written by `Policy.save`.")
    return policy
