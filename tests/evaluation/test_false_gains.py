"""Logs that tempt a judge into a verdict that is not there."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from judged_logs import QUICK
from sklearn.dummy import DummyClassifier

import tailorplan as tp
from benchmarks import adversarial, protocols, verdicts
from tailorplan.data.shared_actions import shares_actions


def ends(interval):
    return [interval.value, interval.low, interval.high]


def two_steps(rng, n, second):
    """The first action is random. `second(failed, first)` gives the next, and 'new' pays 1 there."""
    first, failed = rng.choice(["new", "old"], n), rng.random(n) < 0.4
    later = second(failed, first)
    return {
        "episode": np.tile(range(n), 2),
        "failed": np.r_[np.zeros(n, bool), failed],
        "action": np.r_[first, later],
        "reward": np.r_[np.zeros(n), rng.normal(later == "new", 0.5)],
    }


@pytest.mark.parametrize("propensity", [None, DummyClassifier()])
def test_an_interaction_that_decides_both_action_and_outcome(propensity):
    """The action does nothing. No column tells the rule on its own."""
    rng, n = np.random.default_rng(0), 3000
    x = rng.normal(size=(3, n))
    well = (x[0] > 0.3) ^ ((x[1] > -0.2) & (x[2] < 0.8))
    table = {f"x{k}": column for k, column in enumerate(x)}
    table |= {"action": 1 * (well ^ (rng.random(n) < 0.1)), "reward": rng.normal(2.0 * well)}
    found = tp.evaluate([1], tp.read_log(table, ["x0", "x1", "x2"], episode=None), propensity=propensity)
    assert found.outcome == "no evidence" and abs(found.gain) < 0.25  # the arms' means differ by 1.6


def test_a_greedy_policy_that_loses_is_not_called_a_gain():
    problem = protocols.tree(0.03)
    policy = adversarial.greedy(problem)
    found, truth = tp.evaluate(policy, problem.log(2000, 1)), problem.value(policy) - problem.behaviour_value
    assert truth < 0 and found.outcome != "gain" and found.gain_low < truth < found.gain_high


def test_late_costs_are_counted():
    found = verdicts.tiring(np.random.default_rng(0))
    assert found.outcome == "no evidence" and abs(found.gain) < 1.2  # the messages alone pay 2.4


def test_the_same_log_gives_the_same_estimate_in_any_order_and_at_any_level():
    table = pd.DataFrame(verdicts.ward(400, np.random.default_rng(0), 0.5))
    others = table, table.sample(frac=1, random_state=0), table.assign(reward=table.reward + 1e9)
    first, *rest = (
        ends(tp.evaluate(verdicts.RULES["if sick"], verdicts.read_ward(each, step="step")).gain_over_logged)
        for each in (table, *(each.sort_values("step", kind="stable") for each in others))
    )
    assert rest[:2] == [pytest.approx(first)] * 2 and rest[2] == pytest.approx(first, abs=0.05)


def test_equal_rules_differ_by_nothing():
    log = verdicts.read_ward(verdicts.ward(300, np.random.default_rng(0), 0.5))
    compared = tp.compare({"a": verdicts.RULES["always"], "b": [1, 1, 1]}, log, **QUICK)
    assert ends(compared.difference("a", "b")) == [0, 0, 0]


def test_a_printed_log_allows_for_censoring_as_an_estimate_does():
    table = verdicts.ward(3000, np.random.default_rng(0), dropout=True)
    log = verdicts.read_ward(table)
    printed, logged = float(repr(log).split("return: ")[1].split()[0]), tp.evaluate([1] * 3, log).logged
    assert printed == pytest.approx(logged.value, abs=0.03)


class TestTheStatedRule:
    def test_an_action_that_practice_never_took_is_not_replaced(self):
        rng = np.random.default_rng(0)
        table = two_steps(
            rng, 1000, lambda failed, _: np.where(failed, "old", rng.choice(["new", "old"], 1000))
        )
        found = tp.evaluate(["new", "new"], tp.read_log(table, [], measurements="failed"), **QUICK)
        assert found.outcome == "cannot tell" and not found.diagnostics.substituted

    def test_a_trials_separate_menus_are_in_the_headline(self):
        rng = np.random.default_rng(0)
        table = two_steps(
            rng, 1000, lambda failed, _: np.where(failed, rng.choice(["new", "old"], 1000), "stay")
        )
        found = tp.evaluate(["new", "new"], tp.read_log(table, [], measurements="failed"), **QUICK)
        assert (
            found.value == pytest.approx(0.4, abs=0.08)
            and "with 'stay' in place of" in found.verdict.split(". ")[0]
        )

    def test_a_case_that_must_go_on_with_a_treatment_is_not_untreated(self):
        """Once off 'wait', a case cannot go back to it. Each step of treatment pays 1."""
        rng, n = np.random.default_rng(0), 1500
        treated = (np.arange(4) >= rng.geometric(0.3, n)[:, None] - 1).ravel()
        table = {"episode": np.arange(4 * n) // 4, "action": np.where(treated, "treat", "wait")}
        log = tp.read_log(table | {"reward": rng.normal(treated, 0.3)}, [], no_restart="wait")
        found = tp.evaluate(["wait"] * 4, log, **QUICK)
        assert found.low < 0 < found.high < 0.2 and not found.diagnostics.substituted


class TestSharedActions:
    def test_a_placebo_that_all_get_at_once(self):
        found = [verdicts.weekly_price(np.random.default_rng(seed)) for seed in range(5)]
        assert sum(each.outcome in ("gain", "loss") for each in found) <= 1
        assert found[0].diagnostics.shared_by == "week" and "'week'" in " ".join(found[0].notes)

    def test_a_real_effect_is_still_found(self):
        found = verdicts.weekly_price(np.random.default_rng(0), effect=3)
        assert found.gain_low > 0 and found.diagnostics.clusters == 40

    def test_in_an_ongoing_log_the_period_shows_it(self):
        rng, (store, week) = np.random.default_rng(0), np.indices((50, 40)).reshape(2, -1)
        table = {"episode": store, "step": week, "action": rng.integers(2, size=40)[week]}
        table["reward"] = rng.normal(rng.normal(size=40)[week])
        found = tp.evaluate([1], tp.read_log(table, [], ongoing=True, discount=0.5), **QUICK)
        assert found.diagnostics.shared_by == "step" and found.gain_high - found.gain_low > 0.8

    @pytest.mark.parametrize("seed", range(3))
    def test_a_rule_on_a_number_leaves_cases_independent(self, seed):
        rng = np.random.default_rng(seed)
        age, stage = rng.integers(60, size=5000), np.zeros(5000, int)
        for action in (age > 30, (age > 20) & (age < 45), rng.random(5000) < age / 60):
            assert not shares_actions(age, 1 * action, stage)
        assert not shares_actions(age % 2, age % 2, np.arange(5000) % 12)  # the same threshold at each step
        assert shares_actions(age, rng.integers(2, size=60)[age], stage)

    def test_inspect_suggests_a_column_that_would_not_be_read(self, tmp_path):
        rng, week = np.random.default_rng(0), np.arange(1200) // 40
        table = {"sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * week, "D"), "x": rng.random(1200)}
        table |= {"action": rng.integers(2, size=30)[week], "reward": rng.normal(size=1200)}
        pd.DataFrame(table).to_csv(file := tmp_path / "sales.csv", index=False)
        assert "--cluster sold" in run("inspect", file)


@pytest.mark.parametrize("of_treatment", [True, False])
def test_a_column_with_the_probability_of_treatment(of_treatment):
    """The treatment does nothing."""
    rng, n = np.random.default_rng(0), 2000
    chance = rng.uniform(0.1, 0.9, n)
    treated = rng.random(n) < chance
    table = {"action": np.where(treated, "drug", "none"), "reward": rng.normal(3 * chance)}
    table["propensity"] = np.where(treated | of_treatment, chance, 1 - chance)
    log = tp.read_log(table, [], episode=None)
    found = tp.evaluate(["none"], log, **QUICK)
    assert found.outcome == "no evidence"
    for text in (repr(log), " ".join(found.notes)):
        assert ("probability of the treatment 'drug'" in text) == of_treatment
