"""Fit a whole model to episodes: the same support, folds and pessimism for every oracle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import call
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.display import Displayed, Sheet
from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema
from tailorplan.data.space import Space
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError
from tailorplan.planning.mdps import Support
from tailorplan.regression.estimator import is_classifier
from tailorplan.values.tabular.adapter.oracle import EstimatorOracle
from tailorplan.values.tabular.families import families_sheet
from tailorplan.values.tabular.known import known_dynamics
from tailorplan.values.tabular.model import Model
from tailorplan.values.tabular.oracle import FOLDS, Fitted, Oracle, Rows, Validation
from tailorplan.values.tabular.ordering import action_ranks, state_ranks
from tailorplan.values.tabular.pessimism import penalty
from tailorplan.values.tabular.pooled.oracle import PooledOracle
from tailorplan.values.tabular.support import find_support


@saveable("fit-report")
@dataclass(frozen=True, repr=False)
class FitReport(Displayed):
    """The families that were tried. There are none for a part that is known, or has too few rows."""

    episodes: int
    transitions: tuple[Validation, ...]
    rewards: tuple[Validation, ...]

    def sheet(self) -> Sheet:
        return families_sheet(self.episodes, self.transitions, self.rewards)


def fit_model(
    schema: Schema,
    episodes: Episodes,
    oracle: Any = None,
    seed: int = 0,
    *,
    dynamics: Any = None,
    warm: Model | None = None,
    cautious: bool = True,
) -> tuple[Model, FitReport]:
    """Fit rewards and, unless `dynamics` gives them, transitions. See `split_oracle` for `oracle`.

    A model that only guides exploring need not be `cautious`, which spares working out its penalty.
    """
    space = schema.space
    for_transitions, for_rewards = map(_as_oracle, split_oracle(oracle))
    rank = state_ranks(space, episodes)
    if dynamics is None:
        known, (support, prior) = None, find_support(space, episodes, rank)
    else:
        support, known = known_dynamics(dynamics, schema)
        prior = np.zeros(len(support))
    rows = _rows(space, episodes, support, prior, rank, seed)

    def fit_transitions() -> Fitted:
        if known is not None:
            return Fitted(known, ())
        return for_transitions.fit_transitions(_moves(rows), seed, warm.transitions if warm else None)

    def fit_rewards() -> Fitted:
        return for_rewards.fit_rewards(rows, seed, warm.rewards if warm else None)

    # A user's estimator may use every core itself, and need not be safe in threads.
    transitions, rewards = (in_threads if oracle is None else map)(call, (fit_transitions, fit_rewards))
    seen = (float(episodes.reward.min()), float(episodes.reward.max())) if len(episodes) else (0.0, 0.0)
    given = space.reward_range and sorted(schema.sign * bound for bound in space.reward_range)
    model = Model(
        rows.support,
        transitions.part,
        rewards.part,
        space.is_terminal,
        schema.allowed,
        episodes.visits(space.shape),
        (given[0], given[1]) if given else seen,
    )
    if cautious and len(episodes):
        model = replace(model, penalty=penalty(model, episodes, seed))
    return model, FitReport(len(episodes), transitions.validation, rewards.validation)


def check_choices(schema: Schema, oracle: Any, dynamics: Any) -> None:
    """Refuse a bad `oracle` or `dynamics` before any episode is spent."""
    for given in split_oracle(oracle):
        _as_oracle(given)
    # Terminal states may not be known yet, so only the shape of the dynamics can be judged.
    if dynamics is not None:
        known_dynamics(dynamics, replace(schema, allowed=np.zeros_like(schema.allowed)))


def split_oracle(oracle: Any) -> tuple[Any, Any]:
    """What the user gave for transitions and for rewards; None stands for the default.

    `oracle` is None, an estimator, an `Oracle`, or a dict of those under "transitions" and "rewards".
    A classifier alone is for the transitions, and an `Oracle` for the parts that it can fit.
    """
    if fits := [part for part in ("transitions", "rewards") if hasattr(oracle, f"fit_{part}")]:
        oracle = dict.fromkeys(fits, oracle)
    if not isinstance(oracle, Mapping):
        return oracle, None if oracle is None or _classifies(oracle) else oracle
    if unknown := [key for key in oracle if key not in ("transitions", "rewards")]:
        raise InputError(f"`oracle` has the key {listed(unknown)}. Use 'transitions' and 'rewards'.")
    return oracle.get("transitions"), oracle.get("rewards")


def _classifies(oracle: Any) -> bool:
    return not isinstance(oracle, type) and is_classifier(oracle)


def _as_oracle(given: Any) -> Oracle:
    if given is None:
        return PooledOracle()
    return (
        given
        if hasattr(given, "fit_transitions") or hasattr(given, "fit_rewards")
        else EstimatorOracle(given)
    )


def _rows(
    space: Space, episodes: Episodes, support: Support, prior: np.ndarray, rank: np.ndarray, seed: int
) -> Rows:
    horizon, n_states, n_actions = space.shape
    group = episodes.groups
    pair = episodes.state * n_actions + episodes.action
    following = episodes.arrivals(n_states)
    return Rows(
        support=support,
        horizon=horizon,
        prior=prior,
        rank=rank,
        action_rank=action_ranks(space, episodes, rank),
        contexts=episodes.contexts,
        fold=np.random.default_rng(seed).permutation(group.max(initial=-1) + 1)[group] % FOLDS,
        case=episodes.case,
        step=episodes.step,
        pair=pair,
        edge=np.where(episodes.following == UNKNOWN, -1, support.find(pair, following)),
        reward=episodes.reward,
        weight=np.ones(len(pair)),
        continues=~np.append(space.is_terminal, True)[support.following],
    )


def _moves(rows: Rows) -> Rows:
    """The rows whose next state is known.

    A row censored before the horizon had not ended, so leaving it out would overstate the chance of
    ending. Its weight passes to the rows of its cell, or else of its pair, that are known to continue.
    """
    known = rows.edge >= 0
    going = np.append(rows.continues, False)[rows.edge]
    waiting, weight = ~known & (rows.step < rows.horizon - 1), rows.weight.copy()
    for group in (rows.pair * rows.horizon + rows.step, rows.pair):
        heirs = np.bincount(group, weight * going)[group]
        passed = np.bincount(group, weight * waiting)[group]
        weight[going] *= 1 + passed[going] / heirs[going]
        waiting &= heirs == 0
    kept = {name: getattr(rows, name)[known] for name in ("case", "step", "pair", "edge", "reward")}
    return replace(rows, **kept, weight=weight[known] / (weight[known].mean() if known.any() else 1))
