"""From a log of amounts or items to action values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.display import Displayed, Sheet
from tailorplan.data.action_features import rows_of
from tailorplan.data.episodes import Episodes
from tailorplan.data.sampling import scattered
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError
from tailorplan.learners.action_values import masked
from tailorplan.learners.catalogue import spelled
from tailorplan.learners.featured.featured_values import FeaturedValues
from tailorplan.learners.featured.iteration import Iteration, Steps
from tailorplan.off_policy.amount_density import AmountDensity, fit_amount_density
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.item_choice import ItemChoice

_BACKUP_CANDIDATES = 50, 1_000  # amounts, and items, that a backup's maximum is over


@saveable("featured-report")
@dataclass(frozen=True, repr=False)
class FeaturedReport(Displayed):
    """How a policy for amounts or items was learned."""

    episodes: int
    actions: str  # in words
    candidates: tuple = ()  # one learner takes such actions, so there is no trial
    outcome: None = None

    def sheet(self) -> Sheet:
        return Sheet(f"Fitted to {self.episodes:,} episodes.", [f"It chooses among {self.actions}."])


def fit_featured(
    schema: Schema, episodes: Episodes, seed: int, cautious: bool, learner: Any, **unusable: Any
) -> tuple[FeaturedValues, FeaturedReport]:
    """unusable: the keywords of `fit` that only labels can take, each None unless it was given."""
    features = schema.space.features
    assert features is not None
    quick, iteration = spelled(learner) == ["quick"], Iteration()
    if quick:
        iteration = replace(iteration, traces=iteration.traces[::2], last=iteration.early)
    elif spelled(learner) != ["auto"]:
        unusable["learner"] = learner
    for name in (name for name, given in unusable.items() if given is not None):
        raise InputError(
            f"`{name}` is for actions that are plain labels. Amounts and catalogues have one learner of "
            f"their own: leave `{name}` out, or read the log without `continuous` and `catalogue`."
        )
    rows, candidates = Transitions(schema, episodes), features.values
    x, relevance = rows.known.values, rows.known.relevance
    taken = candidates[episodes.action] if episodes.amount is None else episodes.amount[:, None]
    some = np.arange(len(candidates))[
        scattered(len(candidates), _BACKUP_CANDIDATES[not features.are_amounts])
    ]
    practice: AmountDensity | ItemChoice

    def permitted(at: np.ndarray) -> np.ndarray:
        open_ = rows_of(rows.bare.permitted, at)[:, some]
        if isinstance(practice, AmountDensity):
            return np.isfinite(
                masked(np.zeros(open_.shape), open_, practice.supported(x[at], candidates[some, 0]))
            )
        return open_

    with one_blas_thread():
        if features.are_amounts:
            practice = fit_amount_density(x, taken[:, 0], rows.weight, relevance=relevance, seed=seed)
        else:
            practice = ItemChoice.fit(x, taken, relevance, seed)
        weight = rows.weight / Behaviour.of(rows, seed).stay ** rows.followed
        steps = Steps(
            x, taken, episodes.reward, rows.stage, rows.followed, rows.lost, weight, schema.discount
        )
        surface = iteration.fit(steps, candidates[some], permitted, relevance, seed)
    visits = np.zeros(schema.space.shape[:2], np.int64)
    np.add.at(visits, (episodes.step, episodes.state), 1)
    values = FeaturedValues(
        rows.history, np.asarray(rows.known.columns), surface, practice, candidates, visits, cautious
    )
    return values, FeaturedReport(len(episodes), schema.space.actions_in_words)
