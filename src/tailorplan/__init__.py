"""Learn what to do next for each individual case, from a log, a simulator or live batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that the command line starts without NumPy, numba or scikit-learn.
if TYPE_CHECKING:
    from tailorplan.batch.file_decisions import decide_file as decide_file
    from tailorplan.data.space import Space as Space
    from tailorplan.deciding.capacity import Capacity as Capacity
    from tailorplan.drift.detection import Drift as Drift
    from tailorplan.drift.detection import check as check
    from tailorplan.environments.batched import Outcome as Outcome
    from tailorplan.environments.batched import Start as Start
    from tailorplan.environments.built_in.tabular_problems import problem as problem
    from tailorplan.environments.gym_views import contextual as contextual
    from tailorplan.environments.known_problem import Problem as Problem
    from tailorplan.errors import InputError as InputError
    from tailorplan.estimates import Comparison as Comparison
    from tailorplan.estimates import Estimate as Estimate
    from tailorplan.evaluation.targets.random_rules import Randomised as Randomised
    from tailorplan.evaluation.targets.random_rules import Shift as Shift
    from tailorplan.evaluation.targets.sql_rule import SqlRule as SqlRule
    from tailorplan.fitting.from_log import fit as fit
    from tailorplan.fitting.from_nothing import start as start
    from tailorplan.ingest.log import Log as Log
    from tailorplan.ingest.reading import read_log as read_log
    from tailorplan.inspection.first_look import inspect as inspect
    from tailorplan.judging import compare as compare
    from tailorplan.judging import cross_validate as cross_validate
    from tailorplan.judging import evaluate as evaluate
    from tailorplan.learners.protocol import Learner as Learner
    from tailorplan.loading import load as load
    from tailorplan.online.methods import learn as learn
    from tailorplan.paper.schedule import budget as budget
    from tailorplan.planning.dense import solve as solve
    from tailorplan.policy import Policy as Policy
    from tailorplan.report.page import write_report as write_report
    from tailorplan.service.app import asgi_app as asgi_app
    from tailorplan.timelines.building import timeline as timeline
    from tailorplan.timelines.events import Events as Events

__version__ = "0.3.0"

_HOMES = {
    "Capacity": "deciding.capacity",
    "Comparison": "estimates",
    "Drift": "drift.detection",
    "Estimate": "estimates",
    "Events": "timelines.events",
    "InputError": "errors",
    "Learner": "learners.protocol",
    "Log": "ingest.log",
    "Outcome": "environments.batched",
    "Policy": "policy",
    "Problem": "environments.known_problem",
    "Randomised": "evaluation.targets.random_rules",
    "Shift": "evaluation.targets.random_rules",
    "Space": "data.space",
    "SqlRule": "evaluation.targets.sql_rule",
    "Start": "environments.batched",
    "asgi_app": "service.app",
    "budget": "paper.schedule",
    "check": "drift.detection",
    "compare": "judging",
    "contextual": "environments.gym_views",
    "cross_validate": "judging",
    "decide_file": "batch.file_decisions",
    "evaluate": "judging",
    "fit": "fitting.from_log",
    "inspect": "inspection.first_look",
    "learn": "online.methods",
    "load": "loading",
    "problem": "environments.built_in.tabular_problems",
    "read_log": "ingest.reading",
    "solve": "planning.dense",
    "start": "fitting.from_nothing",
    "timeline": "timelines.building",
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
