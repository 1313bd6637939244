"""The learners by name, and which of them can take a log."""

from typing import Any

from tailorplan.data.labels import listed
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.learners.a_learning import ALearning
from tailorplan.learners.baselines import FixedAction, Imitation
from tailorplan.learners.fitted_q import FittedQ
from tailorplan.learners.latent.baum_welch import LatentState
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.reduction import ModelBased
from tailorplan.learners.protocol import Learner
from tailorplan.learners.tabular.learner import Tabular

PRIOR = {"tabular": 0.7, "model-based": 0.7, "a-learning": 0.3}
"""The weights that are expected before a trial. Any other learner has to earn its own."""


def built_in(oracle: Any, dynamics: Any) -> dict[str, Learner]:
    model = ModelBased(Oracles.of(oracle))
    learners: list[Learner] = [
        Tabular(oracle, dynamics),
        model,
        FittedQ("fitted-q", 1.0),
        LatentState(),
        ALearning(model),
        FittedQ("short-fitted-q", 0.8),
        FittedQ("myopic", 0.0),
        Imitation(),
        FixedAction(),
    ]
    return {each.name: each for each in learners}


def refusal(learner: Learner, schema: Schema) -> str:
    """Why the learner cannot take such a log, or ""."""
    if isinstance(learner, Tabular) and has_own_measurements(schema) and len(schema.space.states) == 1:
        return "it plans between states, and this log has measurements and no state"
    return learner.refusal(schema) if hasattr(learner, "refusal") else ""


def named(given: Any, schema: Schema, known: dict[str, Learner]) -> list[Learner] | None:
    """The learners that the argument `learner` asks for; None for "auto"."""
    given = given if isinstance(given, list | tuple) else [given]
    given = [each.strip().lower().replace("_", "-") if isinstance(each, str) else each for each in given]
    if given == ["auto"]:
        return None
    able = ", ".join(["auto", *(name for name, each in known.items() if not refusal(each, schema))])
    advice, found = f"These can take this log: {able}.", dict[str, Learner]()
    for each in given:
        learner = known.get(each) if isinstance(each, str) else each
        if isinstance(learner, type) or not isinstance(learner, Learner):
            raise InputError(
                f"`learner` must be a name, a list of names, or an object with `name` and `fit`; "
                f"found {each!r}. {advice}"
            )
        if reason := refusal(learner, schema):
            raise InputError(f"The learner {learner.name!r} cannot take this log: {reason}. {advice}")
        if found.setdefault(learner.name, learner) is not learner:
            raise InputError(f"Two learners are called {listed([learner.name])}. Give each its own `name`.")
    if not found:
        raise InputError(f"`learner` lists no learner. {advice}")
    return list(found.values())


def has_own_measurements(schema: Schema) -> bool:
    """Whether the user named any, beyond those behind the state, the rules and the steps."""
    ruling = {schema.measured.names[position] for _, position in schema.row_eligibility}
    binned = schema.state_rule.columns if schema.state_rule else ()
    return bool(set(schema.measured.columns) - {ELAPSED, *ruling, *binned})
