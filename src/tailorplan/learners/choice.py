"""From a log to action values: which candidates are tried, and what is made of the trial."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.display import Displayed
from tailorplan._runtime.workers import checked_jobs
from tailorplan.data.episodes import Episodes
from tailorplan.data.history import History
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError
from tailorplan.learners import catalogue
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.assembly import ensemble_of
from tailorplan.learners.ensemble import Wrapped
from tailorplan.learners.latent.baum_welch import LatentState
from tailorplan.learners.long_logs import BLOCK_ROWS, blocks_of, continued, rows_of
from tailorplan.learners.markov import predictive_past
from tailorplan.learners.protocol import Learner
from tailorplan.learners.reports import EnsembleReport
from tailorplan.learners.tabular.fitting import FitReport, check_choices, fit_model
from tailorplan.learners.tabular.learner import Tabular, has_own_measurements
from tailorplan.learners.tabular.model import Model
from tailorplan.learners.trial import Choosing, Trial

_TRIAL_ROWS_BY_STATE = 30_000  # the tabular model itself is fitted to the whole log
_QUICK_ROWS = 12_000
_TABULAR_ALONE = 0.7  # the weight from which a state that failed the Markov test is still used alone
_BY_STATE = ("tabular", "imitation", "fixed-action")


def fit_values(
    schema: Schema,
    episodes: Episodes,
    oracle: Any = None,
    seed: int = 0,
    *,
    dynamics: Any = None,
    learner: Any = "auto",
    cautious: bool = True,
    n_jobs: int | None = None,
) -> tuple[ActionValues, Displayed]:
    """The action values that `fit` learns from these episodes, and the record of how.

    cautious: the actions were chosen by a practice, which the policy leaves only on evidence.
    n_jobs: the workers over which the candidates and their folds are spread.
    """
    n_jobs = checked_jobs(n_jobs)
    check_choices(schema, oracle, None)
    quick = catalogue.spelled(learner) == ["quick"]
    known = (catalogue.quick if quick else catalogue.built_in)(oracle, dynamics)
    choosing = Choosing(most_folds=1) if quick else Choosing()
    asked = catalogue.named(learner, schema, known)
    learners = asked or [each for each in known.values() if not catalogue.refusal(each, schema)]
    if not len(episodes):
        return fit_model(schema, episodes, oracle, seed, dynamics=dynamics)
    if quick:
        episodes = episodes.take(blocks_of(episodes, _QUICK_ROWS, seed)[0])
    tabular = None
    if any(isinstance(each, Tabular) for each in learners):
        tabular = fit_model(schema, episodes, oracle, seed, dynamics=dynamics)
        learners = [
            replace(each, whole=tabular[0]) if isinstance(each, Tabular) else each for each in learners
        ]
    elif dynamics is not None:
        raise InputError(
            "`dynamics` gives the moves between states, but "
            + (
                "only the learner 'tabular' reads them"
                if asked
                else "here there are measurements and no state"
            )
            + ". Leave `dynamics` out to have what a step changes learned."
        )

    def tried(learners: list[Learner], reason: str, remembers: bool) -> tuple[ActionValues, Any]:
        first, *others = blocks_of(episodes, BLOCK_ROWS if reason or asked else _TRIAL_ROWS_BY_STATE, seed)
        rows = rows_of(schema, episodes, first, None, remembers)
        ours = oracle is None and not callable(dynamics) and all(each.name in known for each in learners)
        with one_blas_thread(), progress.task("Trying the learners"):
            chosen = Trial(learners, rows, seed, ours, choosing, n_jobs).run(cautious)
            clipped = episodes.reward[episodes.rows(first)] - rows.episodes.reward
            outcome = chosen.outcome.with_noise(float(np.hypot.reduce(clipped)) / len(rows.episodes))
            if tabular and not reason and outcome.weights["tabular"] == 1:
                model = replace(tabular[0], practice=chosen.practice.for_model(rows) if cautious else None)
                return model, replace(tabular[1], outcome=outcome)
            chosen = replace(
                chosen, fits=continued(learners, chosen.fits, rows, episodes, others, seed, ours)
            )
            spare = Wrapped(tabular[0]) if tabular else None  # `Policy.model` needs it
            ensemble = ensemble_of(chosen, spare, seed)
        return ensemble, EnsembleReport(
            len(episodes),
            outcome.weights,
            not np.isnan(outcome.gain),
            reason,
            tabular and tabular[1],
            outcome,
        )

    if asked:
        alone = len(learners) == 1 and tabular is not None
        return tried(learners, "" if alone else "the learners that were named may use them", not alone)
    by_state = [each for each in learners if each.name in _BY_STATE]
    reason, sure = _beyond_the_state(schema, episodes, tabular, dynamics is not None)
    if not reason and not _has_parts(schema, dynamics):
        return tried(by_state, "", False)
    learners = [each for each in learners if reason or not isinstance(each, LatentState)]
    ensemble, report = tried(learners, reason or "the state has several parts", bool(reason))
    return (
        (ensemble, report)
        if sure or report.weights["tabular"] < _TABULAR_ALONE
        else tried(by_state, "", False)
    )


def sampled_rows(
    schema: Schema,
    episodes: Episodes,
    seed: int,
    most: int = BLOCK_ROWS,
    history: History | None = None,
    remembers: bool = True,
) -> Transitions:
    """Episodes with about `most` rows, and with outlying rewards clipped."""
    return rows_of(schema, episodes, blocks_of(episodes, most, seed)[0], history, remembers)


def _beyond_the_state(
    schema: Schema, episodes: Episodes, tabular: tuple[Model, FitReport] | None, known_moves: bool
) -> tuple[str, bool]:
    """Why the policy may need more than the state, or ""; and whether it surely does."""
    if tabular is None or has_own_measurements(schema):
        return "there are measurements", True
    if known_moves or schema.observation:  # giving these declares the state to be Markov
        return "", False
    if schema.past_rules:
        return "there are rules on earlier actions", True
    if predictive := predictive_past(tabular[0], schema, episodes):
        return f"{' and '.join(predictive)} predict what the state does not", False
    if _paid_only_at_the_end(schema, episodes):
        return "the outcome comes at the end, and no state carries the earlier actions' effects to it", False
    return "", False


def _has_parts(schema: Schema, dynamics: Any) -> bool:
    """Whether the state is made of several columns, across which other learners can generalise."""
    return dynamics is None and schema.state_rule is not None and len(schema.state_rule.columns) > 1


def _paid_only_at_the_end(schema: Schema, episodes: Episodes) -> bool:
    later = episodes.step > 0
    stateless = later.any() and (episodes.state[later] == episodes.state[later][0]).all()
    early = episodes.step < episodes.lengths[episodes.case] - 1
    return bool(stateless and not schema.ongoing and not episodes.raw_reward[early].any())
