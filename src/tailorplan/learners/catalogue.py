"""The learners by name, and which of them can take a log."""

from typing import Any

from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.learners.a_learning import ALearning
from tailorplan.learners.baselines import FixedAction, Imitation
from tailorplan.learners.fitted_q import FittedQ
from tailorplan.learners.latent.baum_welch import LatentState
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.reduction import FittedOnce, ModelBased
from tailorplan.learners.protocol import Learner
from tailorplan.learners.tabular.learner import Tabular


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


def quick(oracle: Any, dynamics: Any) -> dict[str, Learner]:
    """For a first look: the cheaper learners, with less effort."""
    known = built_in(oracle, dynamics)
    cheaper: dict[str, Learner] = {
        "model-based": FittedOnce(Oracles.of(oracle)),
        "latent-state": LatentState(starts=2),
    }
    return {name: each for name, each in (known | cheaper).items() if name not in ("a-learning", "fitted-q")}


def spelled(given: Any) -> list[Any]:
    """The argument `learner` as a list, with names in their plain form."""
    given = given if isinstance(given, list | tuple) else [given]
    return [each.strip().lower().replace("_", "-") if isinstance(each, str) else each for each in given]


def refusal(learner: Learner, schema: Schema) -> str:
    """Why the learner cannot take such a log, or ""."""
    return learner.refusal(schema) if hasattr(learner, "refusal") else ""


def named(given: Any, schema: Schema, known: dict[str, Learner]) -> list[Learner] | None:
    """The learners that the argument `learner` asks for; None for "auto" and "quick"."""
    if (given := spelled(given)) in (["auto"], ["quick"]):
        return None
    able = ", ".join(["auto", *(name for name, each in known.items() if not refusal(each, schema)), "quick"])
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
