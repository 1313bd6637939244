"""Learn what to do next for each individual case, from a log, a simulator or live batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that the command line starts without NumPy, numba or scikit-learn.
if TYPE_CHECKING:
    from tailorplan.data.space import Space as Space
    from tailorplan.deciding.capacity import Capacity as Capacity
    from tailorplan.environments.gym_views import contextual as contextual
    from tailorplan.environments.known import Problem as Problem
    from tailorplan.environments.problems import problem as problem
    from tailorplan.environments.protocol import Outcome as Outcome
    from tailorplan.environments.protocol import Start as Start
    from tailorplan.errors import InputError as InputError
    from tailorplan.evaluation.comparison import Comparison as Comparison
    from tailorplan.evaluation.judging import compare as compare
    from tailorplan.evaluation.judging import cross_validate as cross_validate
    from tailorplan.evaluation.judging import evaluate as evaluate
    from tailorplan.evaluation.results import Estimate as Estimate
    from tailorplan.learners.protocol import Learner as Learner
    from tailorplan.learning.from_log import fit as fit
    from tailorplan.learning.from_nothing import start as start
    from tailorplan.learning.online import learn as learn
    from tailorplan.learning.paper.schedule import budget as budget
    from tailorplan.loading import load as load
    from tailorplan.planning.dense import solve as solve
    from tailorplan.policy import Policy as Policy
    from tailorplan.report.page import write_report as write_report
    from tailorplan.serving.drift import Drift as Drift
    from tailorplan.serving.drift import check as check
    from tailorplan.tables.log import Log as Log
    from tailorplan.tables.reading import read_log as read_log

__version__ = "0.2.0"

_HOMES = {
    "Capacity": "deciding.capacity",
    "Comparison": "evaluation.comparison",
    "Drift": "serving.drift",
    "Estimate": "evaluation.results",
    "InputError": "errors",
    "Learner": "learners.protocol",
    "Log": "tables.log",
    "Outcome": "environments.protocol",
    "Policy": "policy",
    "Problem": "environments.known",
    "Space": "data.space",
    "Start": "environments.protocol",
    "budget": "learning.paper.schedule",
    "check": "serving.drift",
    "compare": "evaluation.judging",
    "contextual": "environments.gym_views",
    "cross_validate": "evaluation.judging",
    "evaluate": "evaluation.judging",
    "fit": "learning.from_log",
    "learn": "learning.online",
    "load": "loading",
    "problem": "environments.problems",
    "read_log": "tables.reading",
    "solve": "planning.dense",
    "start": "learning.from_nothing",
    "write_report": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailorplan' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tailorplan.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
