"""Discounted and ongoing tabular models, and planning with prices, against values worked out by hand."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from tailorplan.learners.tabular.fitting import fit_model
from tailorplan.learners.tabular.periods import age_periods


def weekly(pay, leave=lambda age: 0.1, n=1500, weeks=8, seed=0):
    """Cases join in any week, and the export stops."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"episode": np.repeat(range(n), weeks), "week": np.tile(range(weeks), n)})
    rows["age"] = rows.week - rng.integers(-weeks, weeks, n).clip(0)[rows.episode]
    rows = rows[rows.age >= 0].assign(x=lambda d: rng.normal(size=n)[d.episode])
    rows = rows.assign(action=rng.integers(2, size=len(rows)), left=rng.random(len(rows)) < leave(rows.age))
    rows = rows[rows.groupby("episode").left.cumsum() == rows.left]
    rows = rows.assign(reward=pay(rows) + rng.normal(0, 0.3, len(rows)))
    return tp.read_log(rows, "x", step="week", ended="left", ongoing=True, discount=0.9)


def tabular(log):
    return tp.Policy(log.schema, *fit_model(log.schema, log.episodes), log=log)


@pytest.mark.parametrize("seed", range(3))
def test_the_model_is_the_same_at_every_age(seed):
    policy = tabular(weekly(lambda rows: 1.0 * rows.action, seed=seed))
    assert policy.model([[0]]).rewards.shape == (1, 1, 1, 2)
    assert policy.action_values({"x": [0], "week": [300]})[0, 1] == pytest.approx(1 / 0.19, rel=0.06)


@pytest.mark.parametrize(
    ("pay", "leave", "truth"),
    [
        (lambda rows: rows.action * np.where(rows.age < 2, 1, -1), lambda age: 0.1, 1.81),
        (lambda rows: 1.0, lambda age: np.where(age == 0, 0.4, 0.1), 1 + 0.54 / 0.19),
    ],
    ids=["reward", "ending"],
)
def test_an_age_that_matters_is_found_and_saved(pay, leave, truth, tmp_path):
    tabular(weekly(pay, leave)).save(tmp_path / "p")
    policy = tp.load(tmp_path / "p")
    assert policy.action_values({"x": [0]}).max() == pytest.approx(truth, rel=0.12)
    assert policy._learned.uses_history and 0 <= policy.regret_bound() < 1


def test_long_lives_get_few_periods_that_widen():
    periods = age_periods(weekly(lambda rows: 1.0, lambda age: 0, n=20, weeks=300).episodes)
    assert periods[:4].tolist() == [0, 1, 2, 3] and periods[-1] == 15 and set(np.diff(periods)) == {0, 1}


def test_a_discount_with_a_horizon_can_make_waiting_not_worth_it():
    """Action 1 pays nothing now and 1.5 at the next step; action 0 pays 1 now."""
    first = np.arange(200) % 2
    rows = {"episode": np.repeat(range(200), 2), "step": np.tile([0, 1], 200)}
    rows["state"] = np.column_stack([0 * first, 1 + first]).ravel()
    rows["action"] = np.column_stack([first, 0 * first]).ravel()
    rows["reward"] = np.column_stack([1 - first, 1.5 * first]).ravel()
    for discount in (0.9, 0.5):
        values = tp.fit(tp.read_log(rows, [], discount=discount)).action_values(None, 0, 0)
        assert values[0] == pytest.approx([1, 1.5 * discount], abs=0.02)


@cache
def repairs():
    """A repair mends a broken machine. A frail one earns more, but breaks again at once."""
    rng, n, rows = np.random.default_rng(0), 600, []
    frail, works = np.arange(n) % 2, rng.random(n) < 0.5
    for week in range(8):
        repair = rng.random(n) < 0.5
        after = np.where(works, rng.random(n) > np.where(frail, 0.9, 0.1), repair)
        paid = works * (1 + 3 * frail) - 0.1 * repair + rng.normal(0, 0.1, n)
        now = {"episode": range(n), "step": week, "frail": frail, "state": 1 * works, "action": 1 * repair}
        rows.append(pd.DataFrame(now | {"reward": paid, "next_state": 1 * after}))
        works = after
    return tp.read_log(pd.concat(rows), "frail", ongoing=True, discount=0.95)


def test_a_scarce_action_goes_where_its_effect_lasts(tmp_path):
    """With repairs to spare a frail machine gains about 2.0 from one, and a sturdy one 0.85. When they are
    scarce, the frail one gains 4.2 for each repair and the sturdy one 6.6."""
    broken = {"frail": [0, 1], "state": 0}
    assert tp.fit(repairs()).act(broken, capacity={1: 1}).tolist() == [0, 1]
    tp.fit(repairs(), capacity={1: 0.03}).save(tmp_path / "p")
    priced = tp.load(tmp_path / "p")
    assert priced.act(broken, capacity={1: 1}).tolist() == [1, 0]
    assert priced.action_values(broken)[1] == pytest.approx([0, 4.1], abs=0.3)  # it is never repaired again


def test_the_averaged_transitions_are_probabilities_near_the_truth():
    policy = tp.fit(repairs())
    assert policy.report.transitions[-1].family == "sparse"
    p = policy.model({"frail": [0, 1]}).transitions[:, 0]
    assert np.allclose(p.sum(-1), 1) and np.allclose(p[:, 1, :, 0], [[0.1], [0.9]], atol=0.04)


def test_exploring_an_ongoing_programme_rules_out_only_the_clearly_worse():
    policy = tabular(weekly(lambda rows: rows.action * rows.x))
    found = policy.explore({"x": [-2, 0, 2], "episode": [1, 2, 3], "week": 50}).probabilities
    assert found[[0, 2], 1].tolist() == [0, 1] and 0.05 < found[1, 1] < 0.95
