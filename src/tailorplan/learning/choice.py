"""Which action values a log gets: the tabular model where the state tells all, and otherwise a blend."""

from typing import Any

from threadpoolctl import threadpool_limits

from tailorplan._runtime.display import Displayed
from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.learning.markov import telling_past
from tailorplan.learning.stacking import fit_blend
from tailorplan.values.protocol import ActionValues
from tailorplan.values.tabular.fitting import check_choices, fit_model


def fit_values(
    schema: Schema, episodes: Episodes, oracle: Any = None, seed: int = 0, *, dynamics: Any = None
) -> tuple[ActionValues, Displayed]:
    """The action values that `fit` learns from these episodes, and the record of how."""
    check_choices(schema, oracle, None)
    measured, tabular = schema.measured.width > 0 and len(episodes) > 0, None
    if not measured or len(schema.space.states) > 1:
        tabular = fit_model(schema, episodes, oracle, seed, dynamics=dynamics)
    elif dynamics is not None:
        raise InputError(
            "`dynamics` gives the moves between states, but this log has measurements and no `state`. "
            "Leave `dynamics` out to have the measurements' changes learned."
        )
    if tabular is not None and (dynamics is not None or not len(episodes)):
        return tabular  # whoever knows the dynamics says that the state tells all
    if measured:
        reason = "the log has measurements"
    elif schema.past_rules:
        reason = "there are rules on earlier actions"
    elif tabular is not None and (telling := telling_past(tabular[0], schema, episodes)):
        reason = f"earlier {' and '.join(telling)} predict what the state does not"
    elif tabular is not None:
        return tabular
    with threadpool_limits(1, "blas"):  # our own threads share the cores, and results do not depend on them
        return fit_blend(schema, episodes, oracle, seed, reason, tabular)
