"""Which action values a log gets: the tabular model where the state tells all, and otherwise a blend."""

from typing import Any

from tailorplan._runtime.display import Displayed
from tailorplan.data.episodes import Episodes
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.markov import telling_past
from tailorplan.learners.stacking import fit_blend
from tailorplan.learners.tabular.fitting import check_choices, fit_model

_TABULAR_ALONE = 0.7  # the weight from which a state that was in doubt is taken to tell all


def fit_values(
    schema: Schema, episodes: Episodes, oracle: Any = None, seed: int = 0, *, dynamics: Any = None
) -> tuple[ActionValues, Displayed]:
    """The action values that `fit` learns from these episodes, and the record of how."""
    check_choices(schema, oracle, None)
    measured = len(episodes) and _has_own_measurements(schema)
    if measured and len(schema.space.states) == 1:
        if dynamics is not None:
            raise InputError(
                "`dynamics` gives the moves between states, but here there are measurements and no state. "
                "Leave `dynamics` out to have the measurements' changes learned."
            )
        return fit_blend(schema, episodes, oracle, seed, "there are measurements", None)
    tabular = fit_model(schema, episodes, oracle, seed, dynamics=dynamics)
    # Whoever gives the dynamics, or a simulator's states, says that the state tells all.
    if dynamics is not None or not len(episodes) or (schema.observation and not measured):
        return tabular
    if measured or schema.past_rules:
        reason = "there are measurements" if measured else "there are rules on earlier actions"
        return fit_blend(schema, episodes, oracle, seed, reason, tabular)
    if telling := telling_past(tabular[0], schema, episodes):
        reason = f"{' and '.join(telling)} predict what the state does not"
    elif _paid_only_at_the_end(schema, episodes):
        reason = "the outcome comes at the end, and no state carries the earlier actions' effects to it"
    else:
        return tabular
    blend, report = fit_blend(schema, episodes, oracle, seed, reason, tabular)
    return tabular if report.weights["tabular"] >= _TABULAR_ALONE else (blend, report)


def _has_own_measurements(schema: Schema) -> bool:
    """Whether the user named any, beyond those behind the state, the rules and the steps."""
    ruling = {schema.measured.names[position] for _, position in schema.row_eligibility}
    binned = schema.state_rule.columns if schema.state_rule else ()
    return bool(set(schema.measured.columns) - {ELAPSED, *ruling, *binned})


def _paid_only_at_the_end(schema: Schema, episodes: Episodes) -> bool:
    later = episodes.step > 0
    stateless = later.any() and (episodes.state[later] == episodes.state[later][0]).all()
    early = episodes.step < episodes.lengths[episodes.case] - 1
    return bool(stateless and not schema.ongoing and not episodes.reward[early].any())
