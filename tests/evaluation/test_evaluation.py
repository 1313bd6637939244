"""Estimates against known values."""

import json
from dataclasses import replace

import numpy as np
import pytest
from joblib import parallel_config
from judged_logs import QUICK, edited, table
from scipy import stats
from small_logs import chance_of_high, switch_log

import tailorplan as tp
from benchmarks import coverage
from tailorplan.data.episodes import join
from tailorplan.evaluation.results import estimand_of
from tailorplan.off_policy.balancing import Basis, balance, implied, regress
from tailorplan.off_policy.doubly_robust import Scorer
from tailorplan.off_policy.trace import score


def read(frame, **options):
    return tp.read_log(frame, context="x*", **options)


def covers(interval, truth, width=np.inf):
    return interval.low <= truth <= interval.high and interval.high - interval.low < width


def switch_value(policy):
    x = np.random.default_rng(0).uniform(-1, 1, (20_000, 2))
    high, total = np.zeros(len(x)), 0.0
    for actions in policy.action_table(x).swapaxes(0, 1):
        total += high.mean()
        probabilities = chance_of_high(x[:, None], actions)
        high = high * probabilities[:, 1] + (1 - high) * probabilities[:, 0]
    return total


@pytest.fixture(scope="module")
def policy():
    return tp.fit(switch_log(600, horizon=6, seed=1000))


def test_intervals_cover_and_stay_tight_under_a_wrong_model(policy):
    truth = switch_value(policy)
    estimates = [tp.evaluate(policy, switch_log(1000, horizon=6, seed=seed), **QUICK) for seed in range(20)]
    assert sum(covers(each, truth) for each in estimates) >= 18
    assert (
        np.median([(each.high - each.low) / (each.logged.high - each.logged.low) for each in estimates]) < 5
    )
    assert sum(each.outcome == "gain" for each in estimates) >= 18
    assert abs(np.mean([each.value for each in estimates]) - truth) < 0.07  # three standard errors
    assert abs(estimates[0].diagnostics.model_value - truth) > 0.5


def test_cross_validation_finds_the_value_of_what_fit_learns():
    estimate = tp.cross_validate(switch_log(900), folds=3, repeats=1)
    assert covers(estimate, switch_value(estimate.policy), 0.5)
    blind = 1 + 0.32 / 3  # the first move hints at x0, so even a blind policy does better than chance
    assert covers(estimate.blind, blind) and covers(estimate.gain_over_blind, 1.4 - blind)
    assert (
        estimate.verdict.startswith("Better than logged practice")
        and "Personalising helps" in estimate.verdict
    )


def test_shuffled_actions_claim_no_gain():
    logs = (coverage.shuffled(switch_log(300, seed=seed), seed) for seed in range(20))
    assert sum(tp.cross_validate(log, **QUICK).outcome == "gain" for log in logs) <= 1


def test_the_benchmark_measures_against_exact_values():
    result = coverage.measure("evaluate", tp.problem("migraine"), 1, coverage.Settings(1000, QUICK["oracle"]))
    assert result["covers"] == 1 and 1 < result["width"] < 5 and result["gain"] > 0


def test_logged_practice_is_the_mean_return_with_students_interval():
    log = switch_log(400)
    estimate, returns = tp.evaluate([1, 1, 1], log, **QUICK), log.episodes.returns
    expected = stats.ttest_1samp(returns, 0).confidence_interval()
    assert (estimate.logged.low, estimate.logged.high) == pytest.approx(tuple(expected), abs=1e-3)
    assert estimate.gain == pytest.approx(estimate.value - returns.mean())


def one_step(n=3000, seed=0):
    """Cases with a high x0 fare well and mostly get action 1, which is in truth worse by 0.5."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 1))
    chance = np.where(np.abs(x) > 0.7, 0.85, 0.15)
    action = (rng.random((n, 1)) < chance) * 1
    reward = 2.0 * (np.abs(x) > 0.7) - 0.5 * action + rng.normal(0, 0.3, (n, 1))
    return table(x, action, reward, propensity=np.where(action, chance, 1 - chance)), 4 * stats.norm.sf(0.7)


def test_propensities_undo_confounding_whether_logged_or_estimated():
    frame, untreated = one_step()
    logged = tp.evaluate([0], read(frame), **QUICK)
    estimated = tp.evaluate([0], read(frame.drop(columns="propensity")), **QUICK)
    assert frame.reward[frame.action == 0].mean() < untreated - 0.6
    assert covers(logged, untreated, 0.3) and estimated.value == pytest.approx(untreated, abs=0.08)
    assert "The logged propensities were used." in logged.notes
    assert "Propensities were estimated out of fold for 100% of rows." in estimated.notes
    assert estimated.to_json().count("Hidden confounding") == 1


def test_impossible_propensities_are_set_aside():
    frame, untreated = one_step()
    estimate = tp.evaluate([0], read(frame.assign(propensity=0.1)), **QUICK)
    assert estimate.diagnostics.contradicted_propensities and estimate.value == pytest.approx(
        untreated, abs=0.08
    )


def test_costs_are_shown_as_costs_and_a_saving_is_a_gain():
    frame, _ = one_step(800)
    reward = tp.evaluate([0], read(frame), **QUICK)
    cost = tp.evaluate([0], read(frame.assign(reward=-frame.reward), cost="reward"), **QUICK)
    assert (cost.value, cost.low, cost.high) == pytest.approx((-reward.value, -reward.high, -reward.low))
    assert cost.gain == pytest.approx(reward.gain) and cost.gain == pytest.approx(
        cost.logged.value - cost.value
    )
    assert tp.evaluate([1], read(one_step()[0]), **QUICK).outcome == "loss"


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize("rule", ["by context", "by step"])
def test_a_deterministic_log_cannot_tell(rule, logged):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 2))
    action = np.broadcast_to(np.abs(x[:, :1]) > 0.7 if rule == "by context" else [False, True], (1000, 2)) * 1
    frame = table(x, action, rng.normal(size=(1000, 2)) + action, **({"propensity": 1.0} if logged else {}))
    estimate = tp.evaluate([1, 1], read(frame), **QUICK)
    assert (estimate.low, estimate.high, estimate.gain_low) == (-np.inf, np.inf, -np.inf)
    assert estimate.verdict.startswith("This log cannot tell.")
    assert json.loads(estimate.to_json())["low"] is None


def test_following_a_deterministic_log_gains_exactly_nothing():
    rng = np.random.default_rng(0)
    frame = table(
        rng.normal(size=(200, 1)), np.tile([0, 1], (200, 1)), rng.normal(size=(200, 2)), propensity=1.0
    )
    estimate = tp.evaluate([0, 1], read(frame), **QUICK)
    assert estimate.gain == pytest.approx(0, abs=1e-5) and estimate.outcome == "no evidence"


def test_actions_never_seen_or_not_permitted_cannot_be_judged():
    frame, _ = one_step(600)
    assert tp.evaluate([2], read(frame, space=tp.Space(1, 3, 1)), **QUICK).outcome == "cannot tell"
    frame["x_fit"] = (frame.action == 1) | (frame.episode % 2 == 0)
    log = read(frame, eligible={1: "x_fit"})
    assert "one possible action" in tp.evaluate([1], log, **QUICK).verdict
    frame.loc[(frame.action == 0) & (frame.episode % 3 == 0), "action"] = 2
    three = read(frame.drop(columns="propensity"), eligible={1: "x_fit"})
    assert "not permitted" in tp.evaluate([1], three, **QUICK).verdict
    assert tp.cross_validate(log, **QUICK).diagnostics.forbidden == 0


@pytest.mark.parametrize("next_state", [True, False])
def test_censored_episodes_are_neither_dropped_nor_zero(next_state):
    """Cases with a high x0 earn more and drop out more, so either mistake is off by over 0.5."""
    rng, n = np.random.default_rng(0), 3000
    x, action = rng.normal(size=(n, 1)), rng.integers(2, size=(n, 3))
    length = np.where(rng.random(n) < np.where(x[:, 0] > 0, 0.8, 0.2), 1, 3)[:, None]
    reward = (x > 0) + 0.5 * action + rng.normal(0, 0.3, (n, 3))
    frame = table(
        x, action, reward, propensity=0.5, censored=length == 1, **{"next_state": 0} if next_state else {}
    )
    log = read(frame[(np.arange(3) < length).ravel()])
    estimate = tp.evaluate([1, 1, 1], log, **QUICK)
    assert covers(estimate, 3.0, 0.5) and covers(estimate.logged, 2.25, 0.3)
    assert estimate.diagnostics.censored == (length == 1).sum()


def test_a_future_that_nobody_reached_is_unknown():
    frame, _ = one_step(300)
    estimate = tp.evaluate([0, 0], read(frame.assign(censored=1), space=tp.Space(1, 2, 2)), **QUICK)
    assert not estimate.worth.known and not estimate.logged.known


@pytest.mark.parametrize("hidden", ["last action", "first action", "switching"])
def test_a_state_that_is_not_markov_is_noticed_and_not_relied_on(hidden, monkeypatch):
    rng, n = np.random.default_rng(0), 2000
    action = rng.integers(2, size=(n, 4))
    last = np.column_stack([np.zeros(n), action[:, :-1]])
    effect, truth = {
        "last action": (last, 3),
        "first action": (action[:, :1] * np.array([0, 0, 0, 2]), 2),
        "switching": ((last == action) * np.array([0, 1, 1, 1]), 3),
    }[hidden]
    frame = table(rng.normal(size=(n, 1)), action, effect + rng.normal(size=(n, 4)), propensity=0.5)
    estimate = tp.evaluate([1] * 4, read(frame), **QUICK)
    facts = estimate.diagnostics
    assert not facts.markov and facts.memory == 1 and "not Markov" in estimate.notes[0]
    assert covers(estimate, truth, 1) and covers(facts.marginal, truth)
    # Without the test and the correction for late effects, the traces' disagreement would show it.
    monkeypatch.setattr("tailorplan.off_policy.doubly_robust.carry_over", lambda *_: (0.0, 0.0))
    evaluation = estimand_of(estimate).evaluation
    by_state = score([Scorer(evaluation.cross_fitting.behaviour, evaluation.tables[0].target)], False)
    assert by_state.biased and covers(by_state.unpaired.interval(), truth)


def test_clusters_widen_the_interval():
    rng, site = np.random.default_rng(0), np.arange(1000)[:, None] // 50
    action = rng.integers(2, size=(1000, 1))
    reward = rng.normal(size=20)[site] + rng.normal(0, 0.1, (1000, 1))
    frame = table(rng.normal(size=(1000, 1)), action, reward, site=site, propensity=0.5)
    alone, grouped = (tp.evaluate([1], read(frame, cluster=name), **QUICK) for name in (None, "site"))
    expected = stats.ttest_1samp(frame.groupby("site").reward.mean(), 0).confidence_interval()
    assert grouped.logged.high - grouped.logged.low == pytest.approx(expected.high - expected.low, rel=0.05)
    assert grouped.high - grouped.low > 3 * (alone.high - alone.low)


def test_results_do_not_depend_on_the_workers_and_small_logs_repeat():
    log = switch_log(100)
    alone = tp.evaluate([0, 1, 0], log, QUICK["oracle"], folds=2)
    with parallel_config("threading"):
        assert tp.evaluate([0, 1, 0], log, QUICK["oracle"], folds=2, n_jobs=2).to_json() == alone.to_json()
    assert alone.diagnostics.repeats == 3


@pytest.mark.parametrize("n", [2, 3, 8])
@pytest.mark.parametrize("width", [0, 2])
def test_tiny_and_constant_logs_claim_nothing(n, width):
    log = switch_log(n, width=width)
    for each in (log, edited(log, reward=np.ones(3 * n), propensity=np.full(3 * n, np.nan))):
        estimate = tp.cross_validate(each, **QUICK)
        assert estimate.outcome in ("cannot tell", "no evidence") and np.isfinite(estimate.value)
        assert "nan" not in repr(estimate)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: tp.evaluate([0, 1], log), "lists 2 actions, but the log has 3 steps"),
        (lambda log: tp.evaluate([0, 1, 7], log), "unknown action 7"),
        (lambda log: tp.evaluate("policy.tplan", log), "Open a saved policy with `load`"),
        (lambda log: tp.cross_validate("log.csv"), "read_log"),
        (lambda log: tp.cross_validate(log.take([0])), "Found 1 episode"),
        (lambda log: tp.cross_validate(log, folds=1), "`folds`"),
        (lambda log: tp.cross_validate(log, n_jobs=0), "`n_jobs`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tp.InputError, match=message):
        call(switch_log(20))


def test_without_ridge_calibration_balances_exactly_and_regression_is_least_squares():
    rng = np.random.default_rng(0)
    x, (weights, wanted, outcome) = rng.normal(size=(200, 3)), rng.uniform(0.5, 2, (3, 200))
    x = np.column_stack([np.ones(200), x])
    basis, design = Basis(x, np.zeros(4)), x * np.sqrt(weights)[:, None]
    assert balance(basis, weights, wanted @ x) @ x == pytest.approx(wanted @ x, abs=1e-3)
    hat = design @ np.linalg.pinv(design)
    coefficients, leverage = regress(basis, weights, outcome[:, None])
    assert x @ coefficients[:, 0] == pytest.approx(hat @ (outcome * np.sqrt(weights)) / np.sqrt(weights))
    assert implied(basis, weights, wanted @ x) @ outcome == pytest.approx(wanted @ x @ coefficients[:, 0])
    assert leverage == pytest.approx(np.diag(hat))


class TestTrainingEpisodes:
    def test_they_are_refused_after_a_trip_through_files(self, policy, tmp_path):
        policy.save(tmp_path / "policy.tplan")
        policy.log.save(tmp_path / "log.csv")
        with pytest.raises(tp.InputError, match=r"600 of the log's 600 episodes.*cross_validate"):
            tp.evaluate(tp.load(tmp_path / "policy.tplan"), tp.read_log(tmp_path / "log.csv", context="x*"))
        assert policy._training.fingerprints.nbytes == 4 * 600
        assert not np.isin([policy._training.low, policy._training.high], policy.log.episodes.contexts).any()

    def test_a_few_among_many_are_found(self, policy):
        fresh, old = switch_log(500, horizon=6).episodes, policy.log.episodes.take([5, 50, 500])
        assert policy._training.shared_with(fresh) == 0
        assert policy._training.shared_with(join([fresh, replace(old, ids=old.ids.astype(str))])) == 3

    @pytest.mark.filterwarnings("ignore::UserWarning")
    def test_a_simulators_are_refused(self):
        learned = tp.learn(tp.problem("migraine"), episodes=120, oracle=QUICK["oracle"])
        with pytest.raises(tp.InputError, match="cross_validate"):
            tp.evaluate(learned, learned.log)

    def test_one_that_has_grown_since_is_found(self):
        log = switch_log(100)
        frame = tp.read_log(log.columns(), context="x*").columns()
        early = {name: cells[frame["step"] == 0] for name, cells in frame.items()}
        first = tp.fit(tp.read_log(early | {"censored": np.ones(100)}, context="x*", space=log.schema.space))
        assert first._training.shared_with(log.episodes_in(first._schema)) == 100

    @pytest.mark.parametrize("in_order", [False, True])
    def test_look_alikes_with_the_same_ids_are_accepted(self, in_order):
        def discrete(seed):
            cells = np.random.default_rng(seed).integers(2, size=(1000, 3))
            x, action, reward = np.hsplit(cells[np.lexsort(cells.T)] if in_order else cells, 3)
            return read(table(x, action, reward))

        training = tp.fit(discrete(0), QUICK["oracle"])._training
        assert not any(training.shared_with(discrete(seed).episodes) for seed in range(1, 6))
        assert in_order or training.shared_with(discrete(0).episodes) == 1000
