"""Action values, in the user's labels."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet
from tailorplan.data.labels import Label
from tailorplan.data.masks import under
from tailorplan.data.schema import Schema
from tailorplan.data.tags import UNSAVED, saveable
from tailorplan.data.training import Training
from tailorplan.deciding import answers, choosing, exploring
from tailorplan.deciding.answers import Decisions, Exploration
from tailorplan.deciding.capacity import Given, Resource, limits_at, resources
from tailorplan.deciding.drift_reference import DriftReference
from tailorplan.deciding.within_limits import WithinLimits
from tailorplan.errors import InputError, number_between
from tailorplan.explaining import decisions, growing, summary, tree
from tailorplan.ingest.action_spaces import in_catalogue
from tailorplan.ingest.cases import Asked, read_cases
from tailorplan.ingest.log import Log
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.regret import regret_of
from tailorplan.learners.tabular import bound
from tailorplan.learners.tabular.dense_arrays import dense_arrays
from tailorplan.learners.tabular.model import Model, action_table
from tailorplan.persistence import archive

_SAVED_NAMES = {
    f"_{name}": name for name in ("schema", "learned", "training", "posterior_regret", "capacity", "baseline")
}


@dataclass(frozen=True, eq=False)
class DenseModel:
    """The learned MDPs of n cases, in the order of `policy.states` and `policy.actions`.

    A terminal state leads to itself and pays nothing. Where episodes end in no named state,
    a row of `transitions` falls short of 1 by the probability of ending.
    """

    transitions: np.ndarray  # (n, H, S, A, S)
    rewards: np.ndarray  # (n, H, S, A), or costs


@saveable("policy", **_SAVED_NAMES | {"_posterior_regret": "shortfalls"})
@dataclass(frozen=True, eq=False, repr=False)
class Policy(Displayed):
    """What to do for each case. It comes from `fit`, `learn`, `start` or `load`.

    Attributes:
        report: How it was learned. Print it.
        log: The episodes that it was learned from; None once it has been saved and loaded.

    Examples:
        >>> import tailorplan as tp
        >>> tutoring = tp.problem("tutoring")
        >>> policy = tp.fit(tutoring.log(200))
        >>> policy.act(tutoring.test_contexts[:3], state=1, step=0).shape
        (3,)
        >>> policy.action_values(tutoring.test_contexts[0], state=1, step=0).shape == (1, len(policy.actions))
        True
    """

    _schema: Schema
    _learned: ActionValues
    report: Any = None  # how it was learned: each way of learning has its own saveable record
    log: Log | None = field(default=None, metadata=UNSAVED)
    _training: Training | None = None  # what is saved in place of the log
    _posterior_regret: bound.PosteriorRegret | None = None  # worked out from the log on first use
    _capacity: tuple[Resource, ...] = ()  # the limits for one case that `fit` planned for
    _baseline: DriftReference | None = None  # for `check`; made on first use

    def __post_init__(self) -> None:
        if self.log is not None and len(self.log):
            vars(self)["_training"] = Training.of(self._schema, self.log.paid.episodes)

    @property
    def states(self) -> list[Label]:
        return list(self._schema.space.states)

    @property
    def actions(self) -> list[Label]:
        return list(self._schema.space.actions)

    @property
    def horizon(self) -> int:
        return self._schema.space.horizon

    def act(
        self,
        contexts: Any,
        state: Any = None,
        step: Any = None,
        *,
        capacity: Given | None = None,
        mask: Any = None,
        catalogue: Any = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """The best action for each row.

        Args:
            contexts: The cases' rows so far, as a frame or a mapping matched by column name. The newest may
                lack its action and reward. An array (n, d) of contexts, or one case, works too.
            state: One for all rows or one for each, or a simulator's observation. By default the rows' own
                column, or else the start state.
            step: Likewise. By default the rows' own column, or else their order.
            capacity: {action: the most of these cases that may get it}, a `Capacity`, or a list of those.
            mask: (A,) or (n, A) the actions that are open now, such as a simulator's `info["action_mask"]`.
            catalogue: Today's items with their features, which may be new. By default the log's.
            n_jobs: How many of joblib's workers share the rows.

        Returns:
            Labels (n,), each chosen from what was known before that row's own action.
        """
        if catalogue is not None:
            return self.with_catalogue(catalogue).act(
                contexts, state, step, capacity=capacity, mask=mask, n_jobs=n_jobs
            )
        asked = self._ask(contexts, state, step, mask)
        if capacity is not None:
            return self._within_limits(capacity, n_jobs).actions(asked)
        choices = choosing.over_workers(self._learned.choose, asked.obs, n_jobs)
        return asked.labels(np.concatenate([choice.actions for choice in choices]))

    def decide(
        self,
        contexts: Any,
        state: Any = None,
        step: Any = None,
        *,
        capacity: Given | None = None,
        mask: Any = None,
        catalogue: Any = None,
        n_jobs: int | None = None,
    ) -> Decisions:
        """The actions of `act`, with a flag on each one that the data does not fully support.

        Args:
            contexts: The rows to decide. This and the other arguments are those of `act`.

        Returns:
            The actions, their flags and which follow practice; and under `capacity` each case's priority and
            next-best action.
        """
        if catalogue is not None:
            return self.with_catalogue(catalogue).decide(
                contexts, state, step, capacity=capacity, mask=mask, n_jobs=n_jobs
            )
        asked = self._ask(contexts, state, step, mask)
        if capacity is not None:
            within_limits = self._within_limits(capacity, n_jobs)
            return within_limits.decide(within_limits.limits(asked), within_limits.priorities(asked))
        actions, flags, follows = choosing.flagged_actions(self._learned, asked.obs, n_jobs)
        flags = answers.flags(asked, self._training, flags)
        return Decisions(asked.labels(actions), flags, follows_practice=follows & ~asked.idle)

    def action_values(
        self, contexts: Any, state: Any = None, step: Any = None, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Each action's expected return from here on, with the best actions after it.

        They carry no penalty for uncertainty, so in a close call `act` may prefer a better-known action.

        Args:
            contexts: The rows. This and the other arguments are those of `act`.

        Returns:
            (n, A) in the order of `actions`. An action that is not permitted, was never tried for such a
            case, or belongs to other steps, gets -inf (inf for costs).
        """
        obs = self._ask(contexts, state, step).obs
        return self._schema.sign * np.concatenate(choosing.over_workers(self._learned.values, obs, n_jobs))

    def explore(
        self,
        contexts: Any,
        state: Any = None,
        step: Any = None,
        episode: Any = None,
        seed: int = 0,
        *,
        cap: float = 1.0,
        capacity: Given | None = None,
    ) -> Exploration:
        """Randomised actions for live cases, mostly plausibly best ones.

        Args:
            contexts: The rows to decide. This, `state` and `step` are as in `act`.
            episode: Each case's id, unless the rows have that column.
            seed: The same seed, id and step always give the same draw.
            cap: The highest probability, for any case, of departing from the action of `act`.
            capacity: As in `act`. Every draw keeps to it, so a case's action then depends on the others.

        Returns:
            The actions with their exact probabilities, to be appended to the log.
        """
        asked = self._ask(contexts, state, step)
        if capacity is not None:
            within_limits = self._within_limits(capacity)
            return within_limits.explore(
                within_limits.limits(asked), within_limits.random_priorities(asked, seed, episode), cap
            )
        drawn = exploring.explore(self._learned, asked.obs, asked.ids(episode), seed, cap)
        return answers.exploration(self._schema, *drawn, asked.idle, answers.flags(asked, self._training))

    def with_catalogue(self, catalogue: Any, *, decimal: str | None = None) -> "Policy":
        """The policy for other items, to decide with, explore, save or serve.

        Args:
            catalogue: A file or a frame with the columns of the log's catalogue. Its items may be new.
            decimal: As in `read_log`.

        Returns:
            A policy that chooses among these items. Rules and limits on an item hold if it is still there.
        """
        return self._in_schema(in_catalogue(self._schema, catalogue, decimal, self._learned.uses_history))

    def _in_schema(self, schema: Schema) -> "Policy":
        """For other items. Each keeps its price and its use of the limits, and a new one is free."""
        assert schema.space.features is not None
        if schema is self._schema:
            return self
        learned, was = self._learned.among(schema.space.features.values), self._learned.prices
        positions = self._schema.space.action_finder(schema.space.actions)
        if was is not None:
            learned = learned.priced(np.pad(was, ((0, 0), (0, 1)))[:, positions])
        limited = tuple(limits_at(self._capacity, positions))
        return Policy(schema, learned, self.report, _training=self._training, _capacity=limited)

    def regret_bound(self, delta: float = 0.05) -> float:
        """An estimated upper bound, with confidence 1 - delta, on the mean loss against the best policy.

        It is no guarantee. It comes from draws of the model, and so assumes that the model can express
        the problem, that cases are like those of the log, and that no reward lies outside the range
        given in the space or else seen. An action that was never tried counts at its worst.

        Args:
            delta: The probability that the bound fails.

        Returns:
            The bound, in the units of a return. It is infinite while every reward has been the same. With
            measurements, it is the range of returns unless the log shows every sequence of actions.
        """
        return self._regret().bound(number_between(delta, "delta", 0, 1))

    def _regret(self) -> bound.PosteriorRegret:
        if (
            self._posterior_regret is None
            and self._schema.space.features is None
            and self.log is not None
            and len(self.log)
        ):
            vars(self)["_posterior_regret"] = regret_of(self._learned, self._schema, self.log.paid.episodes)
        return self._posterior_regret or bound.NO_EVIDENCE

    def _drift_baseline(self) -> DriftReference | None:
        """What `check` compares new rows with; None if the policy has no record of a log."""
        if self._baseline is None and self.log is not None and len(self.log):
            vars(self)["_baseline"] = DriftReference.of(self._schema, self._learned, self.log.paid.episodes)
        return self._baseline

    def explain(self, contexts: Any, state: Any = None, step: Any = None) -> decisions.Explanation:
        """The reasons for the actions of `act`.

        Args:
            contexts: The rows to decide. This and the other arguments are those of `act`.

        Returns:
            For each row, the values, the margin, the data behind it and the columns that moved it most.
        """
        read = read_cases(self._schema, contexts, state, step, self._learned.uses_history)
        return decisions.explain(
            self._learned, self._training, read, self.decide(contexts, state, step).flags
        )

    def approximate(self, cases: Any = None, state: Any = None, leaves: int = 8) -> "TreePolicy":
        """A small decision tree, over the log's own columns, that keeps as much of the value as it can.

        Args:
            cases: A log, or a table of cases' rows; by default the policy's own log. For a policy without
                measurements, contexts will do.
            state: Where such contexts begin.
            leaves: The most rules. One that adds next to nothing is left out.

        Returns:
            A `Tree`, which is itself a policy, with how often it agrees with this one and what it loses.
        """
        if cases is None and (cases := self.log) is None:
            raise InputError("This policy has no log. Give `approximate` a log or some cases' contexts.")
        learned, episodes = self._learned, None
        if isinstance(cases, Log):
            obs, past = self._schema.situations(
                episodes := growing.sample_of(cases.paid.episodes_in(self._schema))
            )
        else:
            obs, past = (asked := read_cases(self._schema, cases, state, None, True)).obs, asked.past
            if learned.uses_history and not self._schema.measured.width and not obs.step.any():
                learned = self._tabular  # only it can carry the cases on from their contexts
        known = self.log.paid.episodes if self.log else episodes
        ids = None if episodes is None else episodes.ids
        branches, fidelity = growing.approximate(self._schema, learned, obs, past, ids, leaves, known)
        fidelity = replace(fidelity, caveat=self._caveat)
        baseline = None if episodes is None else DriftReference.of(self._schema, branches, episodes)
        return TreePolicy(self._schema, branches, fidelity, _training=self._training, _baseline=baseline)

    @property
    def _caveat(self) -> str:
        """What a tree that stands in for this policy must repeat."""
        outcome = getattr(self.report, "outcome", None)
        return outcome.verdict if outcome and not outcome.evident else getattr(self.report, "caveat", "")

    def sheet(self) -> Sheet:
        return summary.policy_sheet(self._schema, self.report)

    def action_table(self, contexts: Any) -> np.ndarray:
        """Each case's action at every step and state. The policy must have states.

        Args:
            contexts: A frame, a mapping or an array (n, d).

        Returns:
            (n, H, S) positions in `actions`; -1 where there is none.
        """
        cases = self._schema.cases(contexts)
        return action_table(self._tabular, cases.contexts, cases.eligible)

    def model(self, contexts: Any) -> DenseModel:
        """The learned transitions and rewards of each case. The policy must have states.

        Args:
            contexts: A frame, a mapping or an array (n, d).

        Returns:
            Dense arrays.
        """
        p, r = dense_arrays(self._tabular, self._schema.cases(contexts).contexts)
        return DenseModel(p, self._schema.sign * r)

    def save(
        self, path: str | os.PathLike[str], *, allow_rows: bool = False, allow_pickle: bool = False
    ) -> None:
        """Write the policy to one file, atomically. By default it holds no code and no row of the log.

        Args:
            path: The file. One that exists must be a policy.
            allow_rows: Accept an oracle that keeps its training rows, as nearest neighbours do.
            allow_pickle: Accept an oracle that cannot be stored as data only. `load` will need this too.
        """
        self._regret()
        self._drift_baseline()
        archive.write(path, self, allow_rows=allow_rows, allow_pickle=allow_pickle)

    def _ask(self, rows: Any, state: Any = None, step: Any = None, mask: Any = None) -> Asked:
        """Read the rows to decide, with the history that this policy uses."""
        asked = read_cases(self._schema, rows, state, step, self._learned.uses_history)
        if mask is not None:
            asked = replace(asked, obs=under(mask, self._schema.masks, self._schema.allowed, asked.obs))
        return asked.situated(self._learned.situate)

    def _within_limits(self, capacity: Given, n_jobs: int | None = None) -> WithinLimits:
        limited = resources(capacity, self._schema)
        return WithinLimits(self._schema, self._learned, self._training, limited, n_jobs)

    @property
    def _tabular(self) -> Model:
        """The model of transitions and rewards by state, for what only such a model can answer."""
        if (model := self._learned.by_state) is None:
            raise InputError(
                "This policy has no table: that takes a log with states, and the learner 'tabular'. "
                "Use `act` or `action_values` on the cases' rows so far."
            )
        return model


@saveable("tree", **_SAVED_NAMES)
@dataclass(frozen=True, eq=False, repr=False)
class TreePolicy(tree.Tree, Policy):
    """What `Policy.approximate` returns."""

    @property
    def _tabular(self) -> Model:
        raise InputError("A tree has no model of transitions and rewards. Ask the policy that it came from.")
