"""Open a saved policy."""

import importlib
import os
import pkgutil
from typing import Any

from tailorplan import explaining, learning, regression, values
from tailorplan.data.tags import CLASSES
from tailorplan.errors import InputError
from tailorplan.persistence import archive
from tailorplan.policy import Policy
from tailorplan.values.tabular.known import KnownFunction
from tailorplan.values.tabular.model import Model
from tailorplan.values.tabular.soundness import check_model


def load(path: str | os.PathLike[str], *, dynamics: Any = None, allow_pickle: bool = False) -> Policy:
    """Read a file written by `Policy.save`. By default, loading runs no code from the file.

    dynamics: the function that the policy was learned with, if it was; a file cannot hold it.
    allow_pickle: accept an oracle that was saved as a pickle. Only for a file that you trust.
    """

    def check(root: Any, records: list[Any]) -> None:
        if not hasattr(root, "act"):
            raise ValueError(f"it holds a {type(root).__name__}")
        for record in records:
            if isinstance(record, Model):
                check_model(record, root.schema)
            if hasattr(record, "check_saved"):
                record.check_saved(root.schema)
        if dynamics is not None and not any(isinstance(record, KnownFunction) for record in records):
            raise InputError(
                f"{path} holds its own transitions, so `dynamics` would go unused. Leave it out."
            )

    policy: Policy = archive.read(path, _class_of, check, dynamics=dynamics, allow_pickle=allow_pickle)
    return policy


def _class_of(tag: str) -> type:
    """A class registers its tag when its module is imported, so import our modules until this one has."""
    for package in (values, regression, explaining, learning):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if tag in CLASSES:
                return CLASSES[tag]
            importlib.import_module(module.name)
    return CLASSES[tag]
