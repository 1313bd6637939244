"""What every estimate on one log shares: its folds, its behaviour policy and its models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.workers import checked_jobs, in_workers
from tailorplan.data.transitions import Transitions
from tailorplan.deciding.capacity import Resource
from tailorplan.errors import InputError, whole_number
from tailorplan.evaluation.canonical import Canonical
from tailorplan.evaluation.nuisances.featured_q import FeaturedQ
from tailorplan.evaluation.nuisances.fitted_q_evaluation import FittedQ
from tailorplan.evaluation.nuisances.tabular import TabularEstimates, read_fold
from tailorplan.evaluation.targets.policies import policy_target
from tailorplan.evaluation.targets.target import ByState, Target
from tailorplan.ingest.log import Log
from tailorplan.learners.tabular.fitting import fit_model, split_oracle
from tailorplan.off_policy.behaviour import FOLDS, Behaviour, MarkovBehaviour
from tailorplan.off_policy.featured_behaviour import AmountBehaviour, FeaturedBehaviour, ItemBehaviour
from tailorplan.policy import Policy
from tailorplan.regression.estimator import is_classifier
from tailorplan.regression.folds import group_kfold

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class CrossFitting:
    canonical: Canonical
    behaviour: Behaviour
    splits: list[np.ndarray]  # for each repeat, (n,) each episode's fold
    oracle: Any
    n_jobs: int | None

    @classmethod
    def of(
        cls, log: Log, oracle: Any, seed: int, folds: int, repeats: int, n_jobs: int | None, classifier: Any
    ) -> "CrossFitting":
        """Check the user's settings, and draw the folds."""
        rng = np.random.default_rng(whole_number(seed, "seed"))
        if not len(log):
            raise InputError("Found 0 episodes; holding some out takes at least 2. Give a longer log.")
        canonical = Canonical.of(log, seed)
        rows = Transitions(canonical.log.schema, canonical.log.episodes)
        if (count := int(rows.unit.max()) + 1) < 2:
            unit = "episode" if log.episodes.cluster is None else "cluster"
            raise InputError(f"Found {count} {unit}; holding some out takes at least 2. Give a longer log.")
        if classifier is not None and not _gives_probabilities(classifier):
            raise InputError(
                "`propensity` must be a scikit-learn classifier with `predict_proba`, such as "
                f"LogisticRegression(); found {classifier!r}. A column of propensities goes to `read_log`."
            )
        folds = min(whole_number(folds, "folds", 2), count)
        splits = [group_kfold(rows.unit, folds, rng) for _ in range(whole_number(repeats, "repeats", 1))]
        space = log.schema.space
        kind = AmountBehaviour if space.has_amounts else ItemBehaviour if space.features else Behaviour
        if space.features and not (oracle is None and classifier is None):
            raise InputError(
                "`oracle` and `propensity` are for actions that are plain labels. Leave them out."
            )
        behaviour = kind(rows, group_kfold(rows.unit, min(folds, FOLDS), rng), seed, classifier)
        return cls(canonical, behaviour, splits, oracle, checked_jobs(n_jobs))

    @property
    def log(self) -> Log:
        return self.canonical.log

    @property
    def rows(self) -> Transitions:
        return self.behaviour.rows

    @cached_property
    def by_present(self) -> FittedQ:
        return FittedQ(self.behaviour, self.rows.present, self._regressor)

    @cached_property
    def by_history(self) -> FittedQ:
        if isinstance(self.behaviour, FeaturedBehaviour):
            return FeaturedQ(self.behaviour, self.rows.known)
        return FittedQ(self.behaviour, self.rows.known, self._regressor)

    def tabulate(self, targets: Sequence[Target]) -> list[list[TabularEstimates] | None]:
        """For each target and repeat, what tabular models of the folds say; None where they cannot."""
        known = [(each.by_state, each.action) for each in targets if each.by_state is not None]
        if not (known and self._is_tabular):
            return [None] * len(targets)
        work = partial(_read, self.log, self.oracle, self.behaviour.seed, self.behaviour.markov, known)
        found = [TabularEstimates.of(self.log.episodes, self._joined(*each)) for each in self._by_fold(work)]
        positions = iter(zip(*found, strict=True))
        return [None if target.by_state is None else list(next(positions)) for target in targets]

    def cross_fit(
        self, fit: Callable[[Log], Policy], limited: Sequence[Resource]
    ) -> tuple[list[Target], list[TabularEstimates] | None]:
        """For each repeat: each fold's actions by the others' policy, and what its tabular model says."""
        behaviour = self.behaviour.markov if self._is_tabular else None
        targets, tables = [], []
        for split, folds in self._by_fold(
            partial(_learn, self.log, self.canonical.source, fit, limited, behaviour)
        ):
            parts, read = zip(*folds, strict=True)
            arrays = {
                name: self._joined(split, [getattr(part, name) for part in parts])
                for name in ("action", "values", "priorities")
                if getattr(parts[0], name) is not None
            }
            targets.append(replace(parts[0], markov=all(part.markov for part in parts), **arrays))
            if all(table is not None for table in read):
                tables += TabularEstimates.of(self.log.episodes, self._joined(split, read))
        return targets, tables if len(tables) == len(targets) else None

    @property
    def _is_tabular(self) -> bool:
        return self.rows.has_only_states and not (self.log.schema.ongoing or self.log.schema.follow_up)

    @property
    def _regressor(self) -> Any:
        given = split_oracle(self.oracle)[1]
        return given if hasattr(given, "get_params") and not hasattr(given, "fit_rewards") else None

    def _by_fold(self, work: Callable[[np.ndarray], R]) -> Iterator[tuple[np.ndarray, list[R]]]:
        """Each split, with what `work` gave for the mask (n,) of each of its folds."""
        folds = int(self.splits[0].max()) + 1
        with progress.task("Judging", len(self.splits) * folds) as advance:
            found: list[R] = []
            masks, splits = (split == k for split in self.splits for k in range(folds)), iter(self.splits)
            for result in in_workers(work, masks, self.n_jobs):
                found.append(result)
                advance()
                if len(found) == folds:
                    yield next(splits), found
                    found = []

    def _joined(self, split: np.ndarray, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The folds' rows, in the log's order."""
        joined = np.empty((len(self.rows), *parts[0].shape[1:]), parts[0].dtype)
        for k, part in enumerate(parts):
            joined[split[self.log.episodes.case] == k] = part
        return joined


def _gives_probabilities(given: Any) -> bool:
    return not isinstance(given, type) and is_classifier(given) and hasattr(given, "predict_proba")


def _read(
    log: Log,
    oracle: Any,
    seed: int,
    behaviour: MarkovBehaviour,
    targets: Sequence[tuple[ByState, np.ndarray]],
    held: np.ndarray,
) -> np.ndarray:
    model = fit_model(log.schema, log.episodes.take(~held), oracle, seed)[0]
    return read_fold(model, log, held, behaviour, targets)


def _learn(
    log: Log,
    source: Log,
    fit: Callable[[Log], Policy],
    limited: Sequence[Resource],
    behaviour: MarkovBehaviour | None,
    held: np.ndarray,
) -> tuple[Target, np.ndarray | None]:
    """The policy of the other folds on the rows of those `held`, and what its model says if it is tabular.

    source: `log` without its pseudo-outcomes, which were fitted to the held-out rewards too.
    """
    policy, rows = fit(source.take(~held)), held[log.episodes.case]
    target, table = policy_target(policy, log, log, limited), None
    model = policy._learned.table_model
    if behaviour is not None and target.by_state is not None and model is not None:
        own = replace(log, episodes=target.by_state.episodes)
        table = read_fold(model, own, held, behaviour, [(target.by_state, target.action)])
    values, priorities = (None if each is None else each[rows] for each in (target.values, target.priorities))
    return Target(target.action[rows], target.markov, None, values, priorities), table
