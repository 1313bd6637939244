from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judged_logs import edited
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from small_logs import chance_of_high, switch_log

import tailorplan as tp
from tailorplan.regression.estimator import FittedEstimator

LOG = switch_log(400)
CASES = np.column_stack([[-0.9, -0.6, 0.6, 0.9], np.zeros(4)])


class Faulty(RegressorMixin, BaseEstimator):
    def __init__(self, fault):
        self.fault = fault

    def fit(self, x, y):
        if self.fault == "fit":
            raise RuntimeError("out of luck")
        return self

    def predict(self, x):
        return np.full(len(x), np.nan) if self.fault == "nan" else np.zeros(3)


@pytest.mark.parametrize(
    "oracle",
    [
        Ridge(),
        make_pipeline(StandardScaler(), BayesianRidge()),
        ExtraTreesRegressor(8, min_samples_leaf=15),
        HistGradientBoostingRegressor(max_iter=8, learning_rate=0.3, max_leaf_nodes=4),
        KNeighborsRegressor(40),
        LogisticRegression(),
        {"transitions": RandomForestClassifier(8, min_samples_leaf=20), "rewards": Ridge()},
    ],
    ids=lambda oracle: type(oracle).__name__,
)
def test_an_estimator_learns_who_needs_which_action(oracle):
    policy = tp.fit(LOG, oracle)
    assert policy.act(CASES, 0, 0).tolist() == [0, 0, 1, 1]
    # Ignoring the context would be out by 0.3 on average.
    truth = chance_of_high(CASES[:, None], np.arange(2))
    assert np.abs(policy.model(CASES).transitions[:, 0, 0, :, 1] - truth).mean() < 0.12
    blind, *others = policy.report.transitions
    assert min(other.loss for other in others) < blind.loss and blind.weight < 0.5


def test_a_classifier_without_probabilities_is_accepted():
    assert tp.fit(LOG, RidgeClassifier()).act(CASES, 0, 0).tolist() == [0, 0, 1, 1]


def test_a_linear_model_personalises_rewards_in_any_units():
    log = switch_log(300, horizon=1)
    x, action = log.episodes.contexts, log.episodes.action
    log = edited(log, contexts=x * 1e6 + 1e7, reward=1e-4 * x[:, 0] * action)
    values = tp.fit(log, Ridge()).action_values(CASES * 1e6 + 1e7)
    np.testing.assert_allclose(values * 1e4, CASES[:, :1] * [0, 1], atol=0.03)


def test_an_estimator_that_only_memorises_is_mostly_ignored():
    noise = edited(LOG, contexts=np.random.default_rng(5).normal(size=(len(LOG), 2)))
    report = tp.fit(noise, DecisionTreeRegressor()).report
    assert report.transitions[0].weight >= 0.85 and report.rewards[0].weight >= 0.85


def test_a_table_past_the_memory_limit_is_fitted_in_batches_that_hold_every_row(monkeypatch):
    monkeypatch.setattr("tailorplan.learners.tabular.adapter.estimator_oracle.MAX_NUMBERS", 3000)
    policy = tp.fit(LOG, ExtraTreesRegressor(8, min_samples_leaf=10))
    correction = policy._learned.transitions.correction
    sizes = [fit.estimators[0].n_rows for fit in (correction.outputs, *correction.others)]
    assert max(sizes) <= 250 and sum(sizes) == (LOG.episodes.next_state >= 0).sum()
    assert policy.act(CASES, 0, 0).tolist() == [0, 0, 1, 1]


def test_a_seed_fixes_nested_randomness_and_the_template_is_untouched():
    oracle = make_pipeline(StandardScaler(), ExtraTreesRegressor(2, max_depth=3))
    first, again, other = (tp.fit(LOG, oracle, seed).action_values(CASES) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    assert oracle[-1].random_state is None and not hasattr(oracle[-1], "estimators_")


@pytest.mark.parametrize("template", [make_pipeline(StandardScaler(), Ridge()), KNeighborsRegressor(100)])
def test_weights_count_through_a_pipeline_or_by_resampling(template):
    y = np.repeat([0.0, 1.0], 50)
    fitted = FittedEstimator.fit(template, np.zeros((100, 1)), y, 0, weights=1 + 2 * y)
    assert fitted.predict(np.zeros((1, 1))) == pytest.approx(0.75, abs=0.01)


def test_draws_narrow_with_data_and_survive_saving(tmp_path):
    def drawn(policy):
        draws = policy._learned.draws(12, 0)
        return np.array([replace(policy, _learned=draw).action_values(CASES) for draw in draws])

    small, large = tp.fit(switch_log(100), Ridge()), tp.fit(switch_log(3000), Ridge())
    assert 0 < drawn(large).std(0).mean() < drawn(small).std(0).mean() / 2
    small.save(tmp_path / "p")
    np.testing.assert_array_equal(drawn(tp.load(tmp_path / "p")), drawn(small))


def test_censored_rows_neither_overstate_ending_nor_dilute_its_reward():
    """A quarter of the cases end at once and are paid 1. Of the rest, two in three are censored."""
    kinds = ["ended"] * 100 + ["lost"] * 200 + ["stayed"] * 100
    rows = []
    for episode, kind in enumerate(kinds):
        row = {"episode": episode, "x": episode % 7, "step": 0, "state": "in", "action": "a", "reward": 0}
        after = {"ended": "out", "lost": None, "stayed": "in"}[kind]
        rows.append(row | {"reward": int(kind == "ended"), "next_state": after, "censored": kind == "lost"})
        if kind == "stayed":
            rows.append(row | {"step": 1, "next_state": None, "censored": False})
    log = tp.read_log(rows, "x", space=tp.Space(["in", "out"], ["a"], 2, terminal=["out"]))
    model = tp.fit(log, Ridge()).model([[3]])
    assert model.transitions[0, 0, 0, 0, 1] == pytest.approx(0.25, abs=0.02)
    assert model.rewards[0, 0, 0, 0] == pytest.approx(0.25, abs=0.02)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    episodes=st.sampled_from([0, 1, 2, 7, 30]),
    horizon=st.sampled_from([1, 2, 9]),
    width=st.integers(0, 2),
    oracle=st.sampled_from([Ridge(), {"transitions": LogisticRegression(), "rewards": Ridge()}]),
)
def test_any_small_log_gives_a_proper_model(episodes, horizon, width, oracle):
    policy = tp.fit(switch_log(episodes, horizon, width), oracle)
    for learned in (policy._learned, policy._learned.draw(np.random.default_rng(0))):
        model = replace(policy, _learned=learned).model(CASES[:, :width] * 100)
        assert np.isfinite(model.rewards).all() and model.transitions.min() >= 0
        assert model.transitions.sum(-1).max() <= 1 + 1e-9


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        (Faulty("fit"), "Faulty could not be fitted.*RuntimeError: out of luck"),
        (Faulty("nan"), "Faulty could not predict.*nan"),
        (Faulty("shape"), r"shape \(3,\)"),
        (Ridge, r"Give an instance: Ridge\(\)"),
        ("ridge", "must be a scikit-learn estimator, found str"),
        ({"rewards": LogisticRegression()}, "need a regressor"),
        ({"reward": Ridge()}, "Use 'transitions' and 'rewards'"),
    ],
)
def test_a_bad_oracle_is_named(oracle, message):
    with pytest.raises(tp.InputError, match=message):
        tp.fit(switch_log(30), oracle)
