"""The choice among learners, and caution where practice is clear, on logs whose best policy is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from commands import run

import tailorplan as tp

AGES = pd.DataFrame({"age": np.arange(20.5, 80), "pulse": 70.0})
USUAL = np.where(AGES.age > 50, "pill", "rest")
CLEAR = (abs(AGES.age - 50) > 3).to_numpy()
NAMES = ["model-based", "a-learning", "fitted-q", "short-fitted-q", "myopic"]


def clinic(n, exceptions, effect, seed=0, steps=1):
    """Practice gives the pill over age 50, but for random `exceptions`. It adds `effect(age)`."""
    rng, m = np.random.default_rng(seed), n * steps
    age = rng.uniform(20, 80, n).repeat(steps)
    pill = np.where(rng.random(m) < exceptions, rng.random(m) < 0.5, age > 50)
    cells = {"episode": np.arange(m) // steps, "age": age, "pulse": rng.normal(70, 9, m)}
    paid = rng.normal(pill * effect(age) + age / 50, 0.5)
    return pd.DataFrame(cells | {"action": np.where(pill, "pill", "rest"), "reward": paid})


def read(table, measured=False):
    return tp.read_log(table, "age", measurements=["pulse"] * measured)


def over_50(age):
    return np.sign(age - 50)


@pytest.mark.parametrize("measured", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_clear_practice_is_kept_where_nothing_shows_a_gain(measured, seed):
    policy = tp.fit(read(clinic(1000, 0.1, lambda age: 0, seed), measured))
    decisions = policy.decide(AGES)
    assert (decisions.actions == USUAL)[CLEAR].all() and decisions.follows_practice[CLEAR].all()
    assert not any(decisions.flags)
    assert "no evidence" in " ".join(str(policy.report).split())
    assert "no evidence" in " ".join(str(policy.approximate(leaves=2)).split())


@pytest.mark.parametrize("measured", [False, True])
def test_a_clear_practice_is_left_on_evidence(measured):
    policy = tp.fit(read(clinic(2000, 0.1, lambda age: 1), measured))
    decisions = policy.decide(AGES)
    assert set(decisions.actions) == {"pill"}
    assert (decisions.follows_practice == (USUAL == "pill"))[CLEAR].all()
    outcome = policy.report.outcome
    assert outcome.evident and outcome.gain == pytest.approx(0.5, abs=0.12)
    assert outcome.departs == pytest.approx(0.5, abs=0.05)


def test_a_practice_that_is_often_right_guides_a_blend():
    """It takes the best of four actions in 62% of rows, which is no clear favourite. Rewards are noisy."""
    rng, n, right = np.random.default_rng(0), 1000, []
    age, pulse = rng.uniform(20, 80, n), rng.normal(70, 9, n)
    best = (age // 15 + 2 * (pulse > 70)).astype(int) % 4
    action = np.where(rng.random(n) < 0.5, best, rng.integers(4, size=n))
    table = pd.DataFrame({"episode": range(n), "age": age, "pulse": pulse, "action": action})
    log = read(table.assign(reward=rng.normal(action == best, 3)), measured=True)
    for learners in (["myopic", "a-learning"], ["myopic", "a-learning", "imitation"]):
        right.append(np.mean(tp.fit(log, learner=learners).act(table) == best))
    assert right[1] > right[0] + 0.2


def test_a_trial_gets_the_best_guess_however_faint():
    table = clinic(400, 1, lambda age: 0.15)
    decisions = tp.fit(read(table)).decide(AGES)
    assert np.mean(decisions.actions == "pill") > 0.8 and not decisions.follows_practice.any()


def test_caution_holds_in_the_table_under_limits_and_after_saving(tmp_path):
    tp.fit(read(clinic(1000, 0.1, lambda age: 0))).save(tmp_path / "p")
    policy = tp.load(tmp_path / "p")
    assert (policy.act(AGES) == USUAL)[CLEAR].all()
    assert np.array_equal(np.array(policy.actions)[policy.action_table(AGES)[:, 0, 0]], policy.act(AGES))
    limited = policy.decide(AGES, capacity={"pill": 10})
    assert (limited.actions == "pill").sum() == 10 and (AGES.age[limited.actions == "pill"] > 47).all()
    assert limited.follows_practice[CLEAR & (limited.actions == USUAL)].all()
    assert [each.name for each in policy.report.candidates] == ["tabular", "imitation", "fixed-action"]


def test_a_group_that_never_got_an_action_is_not_advised_it():
    table = clinic(3000, 1, lambda age: 1).assign(kidney=np.arange(3000) % 5 == 0)
    table = table[~(table.kidney & (table.action == "pill"))]
    policy = tp.fit(tp.read_log(table, ["age", "kidney"]))
    assert set(policy.act(AGES.assign(kidney=True))) == {"rest"}
    assert set(policy.act(AGES.assign(kidney=False))) == {"pill"}
    assert np.isneginf(policy.action_values(AGES.assign(kidney=True))[:, 0]).all()


def test_an_action_is_not_ruled_out_by_the_steps_at_which_it_was_closed():
    table = clinic(300, 1, lambda age: 3, steps=4).assign(step=np.arange(1200) % 4)
    table["open"] = table.step % 2 == 0
    table.loc[~table.open, ["action", "reward"]] = "rest", 1.0
    log = tp.read_log(table, [], measurements="pulse", ongoing=True, discount=0.5, eligible={"pill": "open"})
    assert tp.fit(log).act({"pulse": 70, "open": True, "step": 4})[0] == "pill"


def test_known_moves_leave_the_measurements_in_use():
    table = clinic(500, 1, lambda age: 0, steps=2).assign(state=np.arange(1000) // 2 % 2)
    table["reward"] += (table.action == "pill") * (table.pulse - 70) / 3
    policy = tp.fit(read(table, True), dynamics=np.eye(2)[:, None].repeat(2, 1))
    assert np.mean((policy.act(table) == "pill") == (table.pulse > 70)) > 0.9


@pytest.mark.parametrize("name", [*NAMES, "tabular"])
def test_each_learner_alone_finds_the_rule_and_its_value(name, tmp_path):
    log = read(clinic(600, 1, over_50, steps=2), measured=name != "tabular")
    tp.fit(log, learner=name).save(tmp_path / "p")
    policy, far = tp.load(tmp_path / "p"), (abs(AGES.age - 50) > 8).to_numpy()
    assert [(each.name, each.weight) for each in policy.report.candidates] == [(name, 1)]
    assert (policy.act(AGES) == USUAL)[far].all()
    truth = 2 * (AGES.age / 50 + (AGES.age > 50))
    assert np.abs(policy.action_values(AGES).max(1) - truth)[far].mean() < 0.3


def test_the_baselines_do_what_they_say():
    log = read(clinic(1500, 0.6, lambda age: -1))
    assert (tp.fit(log, learner="imitation").act(AGES) == USUAL)[CLEAR].mean() > 0.9
    assert set(tp.fit(log, learner="fixed-action").act(AGES)) == {"rest"}


def test_candidates_report_their_own_gains():
    found = {each.name: each for each in tp.fit(read(clinic(3000, 1, over_50), True)).report.candidates}
    assert set(found) == {*NAMES, "imitation", "fixed-action"}
    assert sum(each.weight for each in found.values()) == pytest.approx(1)
    assert [found[name].gain for name in NAMES] == pytest.approx([0.5] * len(NAMES), abs=0.08)
    assert abs(found["fixed-action"].gain) < 3 * found["fixed-action"].error < 0.1


@dataclass
class Own:
    """Claims that the pill adds `size` over age 50, and as much less under it."""

    name: str
    size: float

    def fit(self, rows, seed):
        return self

    def q(self, rows):
        return over_50(rows.contexts[:, :1]) * [self.size, 0] + 1


def test_with_too_few_episodes_to_hold_out_the_learners_keep_their_prior_weights():
    learners = [Own("one", 1), Own("other", 2), Own("unfavoured", 3)]
    learners[0].prior_weight, learners[1].prior_weight = 0.6, 0.2
    policy = tp.fit(read(clinic(40, 1, over_50)), learner=learners)
    assert policy.report.weights == pytest.approx({"one": 0.75, "other": 0.25, "unfavoured": 0})


def test_a_learner_that_is_wrong_gets_no_weight_however_loud(tmp_path):
    policy = tp.fit(read(clinic(600, 1, over_50)), learner=[Own("wrong", -50), Own("right", 1)])
    assert policy.report.weights == {"wrong": 0, "right": 1}
    assert (policy.act(AGES) == USUAL).all()
    with pytest.raises(tp.InputError, match="holds only data"):
        policy.save(tmp_path / "p")


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ("forest", "found 'forest'. These can take this log: auto, model-based, fitted-q"),
        ("tabular", "measurements and no state. These can take this log: auto, model-based"),
        ("latent-state", "each row stands alone"),
        ([], "lists no learner"),
        (Own, "an object with `name` and `fit`"),
        ([Own("a", 1), Own("a", 2)], "Two learners"),
        (Own("gaps", np.nan), "'gaps' must give a finite value"),
    ],
)
def test_a_learner_that_will_not_do_is_refused(learner, message):
    with pytest.raises(tp.InputError, match=message):
        tp.fit(read(clinic(100, 1, over_50), True), learner=learner)


def test_the_command_takes_learners_and_prints_their_trial(tmp_path):
    clinic(300, 1, over_50).to_csv(path := tmp_path / "log.csv", index=False)
    printed = run("fit", path, "--context", "age", "--learner", "Myopic,imitation", "-o", tmp_path / "p")
    assert "myopic" in printed and "departs from practice" in printed and "point to a gain" in printed
    assert list(tp.load(tmp_path / "p").report.weights) == ["myopic", "imitation"]
