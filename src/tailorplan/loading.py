"""Open a saved policy."""

import importlib
import os
import pkgutil
from typing import Any

import numpy as np

from tailorplan import explaining, fitting, learners, off_policy, online, paper, regression
from tailorplan.data.observations import Observations, Past
from tailorplan.data.tags import CLASSES
from tailorplan.errors import InputError
from tailorplan.persistence import archive
from tailorplan.policy import Policy


def load(path: str | os.PathLike[str], *, dynamics: Any = None, allow_pickle: bool = False) -> Policy:
    """Read a file written by `Policy.save`. By default, loading runs no code from the file.

    Args:
        path: A policy file from this release or an earlier one.
        dynamics: The function that the policy was learned with, if it was. A file cannot hold it.
        allow_pickle: Accept an oracle that was saved as a pickle. Only for a file that you trust.

    Returns:
        The policy, or the tree, which decides as it did when it was saved. It has no `log`.

    Raises:
        InputError: The file is damaged, is no policy, or needs a newer tailorplan or another scikit-learn.

    Examples:
        >>> import tempfile
        >>> import tailorplan as tp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tp.start(tp.Space(["low", "high"], ["wait", "call"], horizon=2)).save(f"{folder}/p.tplan")
        ...     tp.load(f"{folder}/p.tplan").actions
        ['wait', 'call']
    """
    policy: Policy = archive.read(path, _class_of, _check, dynamics=dynamics, allow_pickle=allow_pickle)
    model = policy._learned.table_model
    if dynamics is not None and not (model and getattr(model.transitions, "external", False)):
        raise InputError(f"{path} holds its own transitions, so `dynamics` would go unused. Leave it out.")
    return policy


def _check(root: Any, records: list[Any]) -> None:
    """Raise unless each record is sound by its own test, and the whole gives values for a made-up row."""
    if not isinstance(root, Policy):
        raise ValueError(f"it holds a {type(root).__name__}")
    schema, learned = root._schema, root._learned
    for record in records:
        if hasattr(record, "check_saved"):
            record.check_saved(schema)
    if learned.table_model is None:  # a table's own check is thorough, and never calls the user's function
        first, every = np.zeros(1, np.int64), np.ones((1, len(schema.space.actions)), bool)
        contexts, measured = np.zeros((1, len(schema.encoder.sources))), np.zeros((1, schema.measured.width))
        obs = Observations(contexts, every, first + schema.space.is_terminal.argmin(), first, every, measured)
        found = learned.values(learned.situate(obs, Past.unknown(1)))
        if found.shape != every.shape or np.isnan(found).any():
            raise ValueError("it gives no value for each action")


def _class_of(tag: str) -> type:
    """A class registers its tag when its module is imported, so import our modules until this one has."""
    for package in (learners, regression, off_policy, explaining, online, paper, fitting):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if tag in CLASSES:
                return CLASSES[tag]
            importlib.import_module(module.name)
    return CLASSES[tag]
