"""No gain or loss is claimed where no action matters."""

import numpy as np
import pytest
from judged_logs import QUICK
from scipy import stats

import tailorplan as tp
from benchmarks import verdicts
from tailorplan.data.units import independent_units
from tailorplan.off_policy.variance import variance_of_mean


def one_step(**columns):
    return tp.read_log(columns, [name for name in columns if name.startswith("x")], episode=None)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_arm_without_events_gets_about_wilsons_interval(sign):
    new, event = np.arange(2000) < 100, np.arange(2000) >= 1980
    log = one_step(action=new * 1, reward=sign * event, propensity=np.where(new, 0.05, 0.95))
    estimate, wilson = tp.evaluate([1], log, **QUICK), stats.binomtest(0, 100).proportion_ci(method="wilson")
    assert estimate.outcome == "no evidence"
    assert sorted([sign * estimate.low, sign * estimate.high]) == pytest.approx([0, wilson.high], abs=0.004)


def test_a_rare_harm_that_is_real_is_still_found():
    new = np.arange(4000) < 1000
    harm = np.arange(4000) % np.where(new, 200, 20) == 0
    assert tp.evaluate([1], one_step(action=new * 1, reward=-1 * harm), **QUICK).outcome == "gain"


@pytest.mark.parametrize("kind", [verdicts.confounded, verdicts.binned, verdicts.censored])
def test_recorded_confounding_makes_no_verdict(kind):
    estimate = kind(np.random.default_rng(0))
    assert estimate.outcome == "no evidence" and not estimate.diagnostics.markov
    assert estimate.gain_high - estimate.gain_low < 1.5  # ignoring the sickness is off by 2


class TestClusters:
    def test_equal_ones_give_students_interval_on_their_means(self):
        scores, unit = np.random.default_rng(0).normal(size=60), np.arange(60) // 10
        variance, freedoms = variance_of_mean(unit, np.ones(60), scores)
        assert variance == pytest.approx(stats.sem(scores.reshape(6, 10).mean(1)) ** 2)
        assert freedoms == pytest.approx(5)

    def test_unequal_ones_match_bell_and_mccaffreys_matrices(self):
        unit = np.repeat(range(4), [30, 10, 6, 4])
        scores = np.tile([-5.0, 5.0], 25) + np.array([0.1, -0.1, 0.2, -0.3])[unit]  # no effect of the cluster
        members, residual = unit == np.arange(4)[:, None], np.eye(50) - 1 / 50
        totals = members @ residual / np.sqrt(1 - members.mean(1))[:, None] / 50
        spectrum = np.linalg.eigvalsh(totals @ totals.T)
        expected = np.sum((totals @ scores) ** 2), spectrum.sum() ** 2 / (spectrum @ spectrum)
        assert variance_of_mean(unit, np.ones(50), scores) == pytest.approx(expected)

    def test_one_that_holds_most_cases_keeps_the_level(self):
        rng, unit = np.random.default_rng(0), np.repeat(range(6), [120, 20, 20, 20, 10, 10])
        logs = rng.normal(size=(1000, 6))[:, unit] + rng.normal(size=(1000, 200))
        variance, freedoms = np.array([variance_of_mean(unit, np.ones(200), each) for each in logs]).T
        assert np.mean(np.abs(logs.mean(1)) > stats.t.ppf(0.975, freedoms) * np.sqrt(variance)) < 0.06


class TestCopies:
    @pytest.mark.parametrize("continuous", ["x", "reward"])
    def test_they_are_one_unit(self, continuous):
        rng = np.random.default_rng(0)
        once = dict(zip(("x", "action", "reward"), rng.integers(2, size=(3, 200)), strict=True))
        once[continuous], case = rng.normal(size=200), rng.integers(200, size=600)
        unit = independent_units(one_step(**{name: cells[case] for name, cells in once.items()}).episodes)
        assert len(set(zip(unit, case, strict=True))) == len(set(unit)) == len(set(case))

    def test_they_do_not_narrow_the_interval(self):
        rng = np.random.default_rng(0)
        once = {
            "x": rng.normal(size=200),
            "action": rng.integers(2, size=200),
            "reward": rng.normal(size=200),
        }
        alone, copied = (
            tp.evaluate([1], one_step(**{name: np.tile(cells, k) for name, cells in once.items()}), **QUICK)
            for k in (1, 4)
        )
        assert copied.high - copied.low == pytest.approx(alone.high - alone.low, rel=0.1)
        assert copied.diagnostics.copies == 600 and alone.diagnostics.copies == 0

    @pytest.mark.parametrize("levels", [2, 60, 600, 5000])
    @pytest.mark.parametrize("rate", [0.5, 0.02])
    def test_honest_ties_are_not_merged(self, levels, rate):
        rng = np.random.default_rng(0)
        log = one_step(
            x=rng.integers(levels, size=1000),
            action=rng.integers(2, size=1000),
            reward=rng.random(1000) < rate,
        )
        assert independent_units(log.episodes).max() == 999


def test_an_estimate_stays_within_the_possible_returns():
    """Action 1 always pays the most, and a wrong model overshoots."""
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, action = np.repeat(rng.normal(size=150), 4), rng.integers(2, size=600)
        table = {"episode": np.arange(600) // 4, "x": x, "action": action}
        log = tp.read_log(table | {"reward": 5 * (action | (rng.random(600) < stats.norm.cdf(x)))}, "x")
        estimate = tp.evaluate([1] * 4, log, **QUICK)
        assert 19 < estimate.value <= 20 and (estimate.high == 20 or not estimate.worth.known)
        assert estimate.scores.mean() == pytest.approx(estimate.value)
        assert estimate.gain == pytest.approx(estimate.value - estimate.logged.value)


def test_sampling_weights_undo_oversampling():
    """A tenth of all cases gain 3 and the others lose 1, but half of the log are of the first kind."""
    rng = np.random.default_rng(0)
    rare, action = np.repeat(rng.integers(2, size=(2, 1500)), 2, axis=1)[0], rng.integers(2, size=3000)
    table = {"episode": np.arange(3000) // 2, "x": rare, "action": action, "w": np.where(rare, 1, 9)}
    table["reward"] = rng.normal(action * np.where(rare, 3, -1), 0.5)
    log = tp.read_log(table, "x", weight="w")
    estimate = tp.evaluate([1, 1], log, **QUICK)
    assert estimate.low < -1.2 < estimate.high and estimate.outcome == "loss"
    assert estimate.logged.value == pytest.approx(
        np.average(log.episodes.returns, weights=log.episodes.weight)
    )
    assert np.average(estimate.scores, weights=log.episodes.weight) == pytest.approx(estimate.value)
    assert estimate.by("x")[1].value == pytest.approx(6, abs=0.3)
    assert estimate.projection("x")["x"].value == pytest.approx(4, abs=0.4)


def test_rounding_error_is_no_gain_and_is_not_shown():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=300)
    same = tp.cross_validate(one_step(action=action, reward=rng.normal(3 * action)), folds=2, repeats=1)
    assert same.verdict.endswith("It decides as the best policy that ignores the context does.")
    assert "e-" not in repr(same).partition("Check")[0].replace("context-", "")
    assert tp.evaluate([1], one_step(action=action, reward=np.full(300, 1e9 / 3)), **QUICK).outcome != "gain"


def test_a_log_that_stops_short_of_the_policys_horizon_keeps_its_confounders():
    """No action matters. The sick fare worse and seldom get action 1, which the policy always takes."""
    rng, n = np.random.default_rng(0), 1000
    taught = {"episode": np.arange(n) // 4, "action": np.arange(n) // 4 % 2}
    policy = tp.fit(tp.read_log(taught | {"reward": rng.normal(taught["action"], 0.1)}, []))
    episode = np.sort(np.r_[np.arange(n), np.arange(10)])  # ten cases have a second step
    sick = rng.random(len(episode)) < 0.5
    table = {"episode": episode, "sick": sick, "action": (rng.random(len(sick)) < 0.8 - 0.6 * sick) * 1}
    table["reward"] = rng.normal(-2.0 * sick, 0.5)
    estimate = tp.evaluate(
        policy, tp.read_log(table, [], measurements="sick", short_episodes="ended"), **QUICK
    )
    assert estimate.outcome == "no evidence" and abs(estimate.gain) < 0.1


def test_the_logs_own_eligibility_holds_for_a_policy_that_knew_none():
    """No action matters, but only the fit could get action 1, and they fare better."""
    rng, n = np.random.default_rng(0), 600
    taught = {"action": np.arange(n) % 2, "reward": rng.normal(np.arange(n) % 2, 0.1)}
    policy, fit = tp.fit(tp.read_log(taught, [], episode=None)), rng.random(n) < 0.5
    table = {"fit": fit, "action": fit * rng.integers(2, size=n), "reward": rng.normal(2.0 * fit)}
    log = tp.read_log(table, [], episode=None, eligible={1: "fit"})
    assert tp.evaluate(policy, log, **QUICK).outcome == "cannot tell"
