"""The built-in problems that are scored by simulation."""

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from tailorplan.environments import simulation
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout


@pytest.fixture(scope="module", params=["wound", "fermenter"])
def problem(request):
    return tp.problem(request.param)


def test_a_log_has_gaps_a_category_and_early_endings(problem):
    log = problem.log(300)
    assert log.schema.measured.columns == problem.measurements and "category" in log.schema.measured.kinds
    assert np.isnan(log.episodes.measurements).any() and np.isnan(log.episodes.propensity).all()
    assert (~log.episodes.censored & (log.episodes.lengths < problem.space.horizon)).any()
    assert log.episodes.censored.any() == (problem.name == "wound")


def test_the_noise_does_not_depend_on_the_actions(problem):
    generators = [np.random.default_rng(0) for _ in problem.space.actions]
    for action, rng in enumerate(generators):
        problem.advance(problem.begin(20, rng), 0, np.full(20, action), rng)
    assert len({rng.random() for rng in generators}) == 1


def test_a_policy_sees_the_rows_so_far_and_nothing_hidden(problem):
    seen = []
    problem.value(lambda rows: seen.append(pd.DataFrame(rows)) or problem.space.actions[1], cases=30)
    rows = seen[2]
    assert set(rows) == {"episode", "step", "action", "reward", *problem.context, *problem.measurements}
    assert rows.step.tolist() == [0, 1, 2] * (len(rows) // 3)
    assert (rows.action.isna() == (rows.step == 2)).all() and (rows.reward.isna() == (rows.step == 2)).all()


def test_the_environment_pays_what_value_says(problem):
    def behave(contexts, ids):
        return lambda turn: np.eye(4)[np.full(len(turn.cases), turn.step % 2)]

    returns = rollout(as_environment(problem), 2000, behave, 0).returns
    value = problem.value(lambda rows: problem.space.action_labels[rows["step"] % 2], cases=2000)
    assert value == pytest.approx(returns.mean(), abs=4 * returns.std() / 1000**0.5)  # four standard errors


def test_the_reference_beats_practice_and_every_single_action(problem, monkeypatch):
    monkeypatch.setattr(simulation, "_REFERENCE_CASES", 1500)
    others = [problem.value(lambda rows, a=a: a, cases=300) for a in problem.space.actions]
    assert problem.reference_value > max(problem.behaviour_value, *others) + 0.5


def test_a_programmes_value_is_its_models():
    saplings = tp.problem("saplings")
    p, r = (table[:, 0, :, 0] for table in saplings.week.model(saplings.week.test_contexts))
    exact = np.linalg.solve(np.eye(6) - saplings.discount * p, r[..., None])[:, 0].mean()
    assert saplings.value(lambda rows, capacity: "leave") == pytest.approx(exact, rel=0.05)
    assert exact < saplings.behaviour_value < saplings.reference_value


def test_a_programme_is_ongoing_and_holds_a_policy_to_its_capacity():
    saplings = tp.problem("saplings")
    log = saplings.log(400, weeks=6)
    assert log.schema.ongoing and log.schema.discount == saplings.discount
    assert set(log.episodes.time) == set(range(6)) and 0.8 < log.episodes.censored.mean() < 1
    with pytest.raises(tp.InputError, match="the limit is 12"):
        saplings.value(lambda rows, capacity: "water", cases=100)
