"""Fit a whole model to episodes: the same support, folds and pessimism for every oracle."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.episodes import Episodes
from tailorplan.model import Model
from tailorplan.oracles.protocol import Validation
from tailorplan.schema import Schema
from tailorplan.storage import saveable


@saveable("fit-report")
@dataclass(frozen=True)
class FitReport:
    episodes: int
    transitions: tuple[Validation, ...]
    rewards: tuple[Validation, ...]


def fit_model(
    schema: Schema,
    episodes: Episodes,
    oracle: Any = None,
    seed: int = 0,
    *,
    dynamics: Any = None,
    warm: Model | None = None,
    weights: np.ndarray | None = None,
) -> tuple[Model, FitReport]:
    raise NotImplementedError
