"""Learning from measurements and from the past, on problems whose right policy is known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import tailorplan as tp

AGES = pd.DataFrame({"age": np.arange(25.5, 75)})


def staged(seed, late=1.0, n=800):
    """A or B; responders then continue, and the others get 'add' or 'switch'. B acts only at the end."""
    rng = np.random.default_rng(seed)
    first, responds = rng.choice(["A", "B"], n), rng.random(n) < 0.4
    second = np.where(responds, "continue", rng.choice(["add", "switch"], n))
    one = pd.DataFrame({"episode": range(n), "step": 0, "state": "new", "action": first, "reward": 0.0})
    one["age"] = rng.uniform(20, 80, n)
    paid = responds + late * (first == "B") + (second == "add") + rng.normal(0, 0.5, n)
    return pd.concat(
        [one, one.assign(step=1, state=np.where(responds, "yes", "no"), action=second, reward=paid)]
    )


def tank(n, steps, seed=0, leaves=0.0):
    """'fill' costs 0.5 and adds 1 to the next level. A step pays its level, which then halves.

    So a fill is worth its cost at every step but the last. Low tanks are filled more often.
    """
    rng, rows = np.random.default_rng(seed), []
    level, live = rng.normal(size=n), np.ones(n, bool)
    for step in range(steps):
        fill, gone = rng.random(n) < 1 / (1 + np.exp(level - 1)), rng.random(n) < leaves
        cells = {"episode": range(n), "step": step, "level": level, "idle": rng.normal(size=n), "gone": gone}
        paid = level - 0.5 * fill + rng.normal(0, 0.3, n)
        rows.append(pd.DataFrame(cells | {"action": np.where(fill, "fill", "wait"), "reward": paid})[live])
        level, live = level / 2 + fill + rng.normal(0, 0.3, n), live & ~gone
    return pd.concat(rows, ignore_index=True)


def read(table, **options):
    return tp.read_log(table, [], measurements=["level", "idle"], **options)


@pytest.mark.parametrize("seed", range(2))
def test_a_first_treatment_that_acts_late_is_found(seed):
    policy = tp.fit(tp.read_log(staged(seed), "age"))
    assert set(policy.act(AGES, "new", 0)) == {"B"}
    assert "earlier actions" in repr(policy)
    later = policy.decide(AGES, "no", 1)
    assert set(later.actions) == {"add"}
    assert all(later.flags)  # these rows came without their past
    assert policy.model(AGES).rewards.shape[:2] == (len(AGES), 2)


def test_a_state_that_tells_all_keeps_the_tabular_model():
    assert not any(
        tp.fit(tp.read_log(staged(seed, late=0), "age"))._learned.uses_history for seed in range(5)
    )


@pytest.mark.parametrize("oracle", [None, Ridge(), {"transitions": LogisticRegression()}], ids=str)
def test_values_are_those_solved_by_hand(oracle):
    table = tank(500, 3, leaves=0.1)
    policy = tp.fit(read(table, ended="gone"), oracle)
    assert np.mean(policy.act(table) == np.where(table.step < 2, "fill", "wait")) > 0.98
    # From level 0: 'fill' gives -0.5 + 0.9 (1 - 0.5 + 0.9 * 1.5), and 'wait' 0.9 (-0.5 + 0.9).
    assert policy.action_values({"level": 0.0, "idle": 0.0})[0] == pytest.approx([1.165, 0.36], abs=0.15)


def test_a_censored_episode_is_not_taken_to_have_ended():
    table = tank(800, 3, leaves=0.3)
    values = tp.fit(read(table, censored="gone")).action_values({"level": 0.0, "idle": 0.0})
    assert values[0] == pytest.approx([1.5, 0.5], abs=0.15)


def test_a_long_horizon_is_valued_at_every_step():
    table = tank(60, 40)
    policy, case = tp.fit(read(table)), table[table.episode == 0]
    # Filled to the end, the level tends to 2, and each step but the last costs 0.5.
    left = 40 - case.step.to_numpy()
    truth = 2 * left + (case.level - 2) * (2 - 0.5 ** (left - 1)) - 0.5 * (left - 1)
    assert policy.action_values(case).max(1) == pytest.approx(truth.to_numpy(), rel=0.1, abs=0.5)


def test_an_ongoing_programme_has_the_discounted_value_in_any_week():
    policy = tp.fit(read(tank(500, 5, leaves=0.05), ended="gone", ongoing=True, discount=0.9))
    ahead = 0.9 * 0.95
    truth = (ahead / (1 - ahead / 2) - 0.5) / (1 - ahead)
    assert policy.action_values({"level": 0.0, "idle": 0.0, "step": 300}).max() == pytest.approx(
        truth, rel=0.12
    )


def test_a_course_that_can_be_had_once_is_kept_for_the_best_moment():
    rng, n = np.random.default_rng(0), 700
    when, step = np.repeat(rng.integers(5, size=n), 3), np.tile(np.arange(3), n)
    table = pd.DataFrame(
        {"episode": np.arange(3 * n) // 3, "step": step, "action": np.where(when == step, "course", "none")}
    )
    table["reward"] = (when == step) * np.array([1, 2, 1])[step] + rng.normal(0, 0.3, 3 * n)
    policy = tp.fit(tp.read_log(table, [], at_most={"course": 1}))
    case = {
        "episode": [0, 0, 0],
        "step": [0, 1, 2],
        "action": ["none", "course", None],
        "reward": [0, 2, None],
    }
    assert policy.act(case).tolist() == ["none", "course", "none"]


def test_an_action_is_not_chosen_where_the_log_never_shows_it():
    table = tank(800, 3)
    table = table[~table.episode.isin(table.episode[(table.level < -0.5) & (table.action == "fill")])]
    policy = tp.fit(read(table))
    assert policy.act({"level": [-2.0, 0.5], "idle": [0.0, 0.0]}).tolist() == ["wait", "fill"]


@pytest.mark.parametrize("change", [{"reward": 9999.0}, {"action": "drain", "reward": 6.0}], ids=str)
def test_one_odd_row_does_not_decide(change):
    table = tank(600, 3)
    table.loc[(table.action == "wait").idxmax(), list(change)] = list(change.values())
    assert np.mean(tp.fit(read(table)).act(table) == np.where(table.step < 2, "fill", "wait")) > 0.97


@pytest.mark.parametrize("n", [1, 2, 7])
@pytest.mark.parametrize("steps", [1, 3])
def test_a_tiny_log_gives_a_policy_that_repeats(n, steps):
    table = tank(n, steps).assign(idle=np.nan)
    first, again = (tp.fit(read(table, outcome_at_end=False)).action_values(table) for _ in range(2))
    assert np.isfinite(first.max(1)).all()
    assert np.array_equal(first, again)


def test_a_log_that_shows_one_next_state_gives_a_policy():
    """All episodes but one end at once, so one of the halves never sees a state move."""
    table = tank(80, 2).query("step == 0 or episode == 3")
    table["state"] = np.digitize(table.idle, [-0.5, 0.5])
    policy = tp.fit(read(table, short_episodes="ended"))
    assert np.isfinite(policy.action_values(table).max(1)).all()


def test_the_only_action_of_a_log_is_not_called_untried():
    table = tank(30, 2).assign(action="fill")
    assert not any(tp.fit(read(table)).decide(table).flags)


def test_a_close_call_goes_to_what_is_usually_done():
    rng, n = np.random.default_rng(0), 3000
    level = rng.normal(size=n)
    usual = np.where(level > 0, "fill", "wait")
    action = np.where(rng.random(n) < 0.03, np.where(level > 0, "wait", "fill"), usual)
    table = pd.DataFrame({"episode": range(n), "level": level, "idle": 0.0, "action": action})
    policy = tp.fit(read(table.assign(reward=level + rng.normal(size=n))))
    assert np.mean(policy.act(table) == usual) > 0.9


def test_a_limited_action_is_priced_with_its_later_scarcity_in_mind():
    """A call pays `need` now. It also primes the case, so that a call at the next step pays 2 more."""
    rng, n = np.random.default_rng(0), 1200
    need, call = rng.uniform(0.2, 1.2, (n, 2)), rng.random((n, 2)) < 0.5
    primed = np.column_stack([np.zeros(n), call[:, 0]])
    paid = call * (need + 2 * primed) + rng.normal(0, 0.1, (n, 2))
    cells = {"episode": np.arange(2 * n) // 2, "step": np.arange(2 * n) % 2, "need": need.ravel()}
    table = pd.DataFrame(cells | {"action": np.where(call, "call", "wait").ravel(), "reward": paid.ravel()})
    policy = tp.fit(tp.read_log(table, [], measurements="need"), capacity={"call": 0.2})
    first = table[table.step == 0]
    called = policy.act(first) == "call"
    assert called.mean() == pytest.approx(0.2, abs=0.02)
    assert first.need[called].min() > 0.9
    # The next call is priced at 2 or more, so little of what priming adds is left to this one.
    assert policy._learned.prices[0, 0] == pytest.approx(1.0, abs=0.35)


def test_a_prize_at_the_end_is_not_expected_of_a_case_that_goes_on():
    """'try' ends a case three times in ten, and pays 10 if it does. The last step cannot show that."""
    rng, rows = np.random.default_rng(0), []
    for case in range(1500):
        for step, (tries, luck) in enumerate(rng.random((4, 2)) < [0.5, 0.3]):
            rows.append(
                (case, step, *rng.normal(size=2), ["wait", "try"][int(tries)], 10.0 * (tries and luck) - 1)
            )
            if tries and luck:
                break
    table = pd.DataFrame(rows, columns=["episode", "step", "level", "idle", "action", "reward"])
    policy = tp.fit(read(table, short_episodes="ended"), learner="model-based")
    assert np.mean(policy.act(table) == "try") > 0.98
    assert policy.action_values(table[table.step == 0]).max(1).mean() == pytest.approx(
        2 * (1 - 0.7**4) / 0.3, abs=0.5
    )


def test_a_grade_may_be_best_in_the_middle():
    """'fill' raises a grade from 0 to 4, and 'wait' lowers it. Only grade 2 pays."""
    rng, rows = np.random.default_rng(0), []
    grade = rng.integers(5, size=300)
    for step in range(4):
        fill = rng.random(300) < 0.5
        cells = {"episode": range(300), "step": step, "level": grade, "idle": rng.normal(size=300)}
        grade = (grade + 2 * fill - 1).clip(0, 4)
        rows.append(
            pd.DataFrame(cells | {"action": np.where(fill, "fill", "wait"), "reward": 1.0 * (grade == 2)})
        )
    policy = tp.fit(read(pd.concat(rows)), learner="model-based")
    assert policy.action_values({"level": [1, 3], "idle": 0.0}).max(1) == pytest.approx([2, 2], abs=0.15)
    assert policy.act({"level": [1, 3], "idle": 0.0}).tolist() == ["fill", "wait"]
