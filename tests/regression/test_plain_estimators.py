"""Common estimators become plain arrays that answer as they do; the rest name the release that they need."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import scipy
import sklearn
from sklearn import clone, ensemble, linear_model
from sklearn import preprocessing as pre
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor
from small_logs import switch_log

import tailorplan as tp
from tailorplan.regression.estimator import FittedEstimator
from tailorplan.regression.from_sklearn import as_chain
from tailorplan.regression.plain import Chain
from tailorplan.regression.saving import to_bytes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X, FRESH = RNG.normal(1, 2, (120, 3)).round(1), RNG.normal(1, 4, (300, 3)).round(1)
Y = np.exp(np.sin(X[:, 0]) + 0.2 * X[:, 1])
RIDGE = linear_model.Ridge()
SPLINES = make_pipeline(pre.SplineTransformer(), RIDGE)

REGRESSORS = [
    linear_model.LassoCV(cv=2),
    linear_model.PoissonRegressor(),
    make_pipeline(pre.StandardScaler(), pre.PolynomialFeatures(3), RIDGE),
    make_pipeline(SimpleImputer(), pre.MinMaxScaler(clip=True), PCA(2, whiten=True), RIDGE),
    make_pipeline(pre.RobustScaler(), "passthrough", SelectKBest(f_regression, k=2), DecisionTreeRegressor()),
    make_pipeline(pre.MaxAbsScaler(), MLPRegressor(hidden_layer_sizes=(4, 3), max_iter=5)),
    GridSearchCV(RIDGE, {"alpha": [1, 10]}, cv=2),
    ensemble.RandomForestRegressor(3),
    ensemble.GradientBoostingRegressor(n_estimators=3, loss="huber"),
    ensemble.HistGradientBoostingRegressor(max_iter=3, loss="poisson"),
    ensemble.AdaBoostRegressor(n_estimators=4),
    ensemble.BaggingRegressor(n_estimators=3, max_features=2),
    ensemble.VotingRegressor([("a", RIDGE), ("b", ExtraTreeRegressor())], weights=[1, 3]),
]
CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier(loss="log_loss", alpha=1),
    linear_model.RidgeClassifier(),
    MLPClassifier(hidden_layer_sizes=(4,), activation="logistic", max_iter=5),
    DecisionTreeClassifier(max_depth=3),
    ensemble.ExtraTreesClassifier(3),
    ensemble.GradientBoostingClassifier(n_estimators=3),
    ensemble.HistGradientBoostingClassifier(max_iter=3),
    ensemble.AdaBoostClassifier(n_estimators=4),
]


@pytest.mark.parametrize("template", REGRESSORS, ids=lambda template: type(template).__name__)
def test_a_regressor_as_arrays_predicts_the_same(template):
    estimator = clone(template).fit(X, Y)
    np.testing.assert_allclose(as_chain(estimator)(FRESH)[:, 0], estimator.predict(FRESH), 1e-9, 1e-9)


@pytest.mark.parametrize("edges", [[1.5], [0.8, 2]], ids=["two", "three"])
@pytest.mark.parametrize("template", CLASSIFIERS, ids=lambda template: type(template).__name__)
def test_a_classifier_as_arrays_gives_the_same_probabilities(template, edges):
    estimator = clone(template).fit(X, np.digitize(Y, edges))
    if hasattr(estimator, "predict_proba"):
        np.testing.assert_allclose(as_chain(estimator)(FRESH), estimator.predict_proba(FRESH), atol=1e-9)
    else:
        np.testing.assert_array_equal(as_chain(estimator)(FRESH).argmax(1), estimator.predict(FRESH))


def test_a_subclass_keeps_its_own_predictions():
    class Doubled(linear_model.Ridge):
        def predict(self, x):
            return 2 * super().predict(x)

    found = FittedEstimator.fit(Doubled(), X, Y, 0).predict(FRESH)
    np.testing.assert_allclose(found, 2 * clone(RIDGE).fit(X, Y).predict(FRESH))


def test_a_policy_of_plain_arrays_opens_under_another_release(tmp_path, monkeypatch):
    oracle = {"transitions": linear_model.LogisticRegression(), "rewards": ensemble.ExtraTreesRegressor(2)}
    policy = tp.fit(switch_log(60), oracle)
    policy.save(tmp_path / "policy.tplan")
    monkeypatch.setattr(sklearn, "__version__", "9.9.9")
    monkeypatch.delattr(linear_model.LogisticRegression, "predict_proba")
    loaded = tp.load(tmp_path / "policy.tplan")
    np.testing.assert_array_equal(loaded.action_values(X[:, :2]), policy.action_values(X[:, :2]))


def test_any_other_estimator_is_checked_under_another_release(monkeypatch):
    before, release = FittedEstimator.fit(SPLINES, X, Y, 0), sklearn.__version__
    saved = before.to_saved()
    monkeypatch.setattr(sklearn, "__version__", "9.9.9")
    np.testing.assert_array_equal(FittedEstimator.from_saved(dict(saved)).predict(X), before.predict(X))
    for changed in (lambda self, x: np.zeros(len(x)), lambda self, x: self.renamed_):
        monkeypatch.setattr(linear_model.Ridge, "predict", changed)
        with pytest.raises(tp.InputError, match=f"pip install scikit-learn=={release}"):
            FittedEstimator.from_saved(dict(saved))


def test_another_release_of_scipy_is_named_too(monkeypatch):
    saved, release = FittedEstimator.fit(SPLINES, X, Y, 0).to_saved(), scipy.__version__
    monkeypatch.setattr(scipy, "__version__", "9.9.9")
    monkeypatch.setattr(linear_model.Ridge, "predict", lambda self, x: np.zeros(len(x)))
    with pytest.raises(tp.InputError, match=f"pip install scipy=={release}"):
        FittedEstimator.from_saved(saved)


@pytest.mark.parametrize("extrapolation", ["constant", "linear", "continue", "periodic"])
@pytest.mark.parametrize("code", [[], [pre.FunctionTransformer(np.fliplr)]], ids=["data", "pickle"])
def test_a_spline_is_saved_without_scipys_private_state(extrapolation, code):
    template = make_pipeline(*code, pre.SplineTransformer(extrapolation=extrapolation), RIDGE)
    saved = (before := FittedEstimator.fit(template, X, Y, 0)).to_saved(allow_pickle=True)
    data = saved["data"].tobytes()
    text = data if code else zipfile.ZipFile(io.BytesIO(data)).read("schema.json")
    assert saved["pickled"] == bool(code)
    assert not [word for word in (b"_asarray", b"_BSpline", b"tailorplan") if word in text]
    loaded = FittedEstimator.from_saved(saved, allow_pickle=True)
    np.testing.assert_allclose(loaded.predict(FRESH), before.predict(FRESH))


def test_a_common_estimator_in_the_first_format_needs_no_particular_release(monkeypatch):
    estimator = linear_model.LogisticRegression().fit(X, 2 * (Y > 1.5))
    expected = estimator.predict_proba(FRESH)
    data = np.frombuffer(to_bytes(estimator, "it", len(X), False, False)[0], np.uint8)
    monkeypatch.setattr(sklearn, "__version__", "9.9.9")
    loaded = FittedEstimator.from_saved({"data": data, "pickled": False, "n_rows": len(X)})
    assert isinstance(loaded.estimator, Chain)
    np.testing.assert_allclose(loaded.probabilities(FRESH, 3)[:, [0, 2]], expected, atol=1e-12)


@pytest.mark.parametrize(("name", "value"), [("children", 10_000), ("children", 1), ("feature", -1)])
def test_a_plain_tree_that_points_outside_itself_is_unsound(name, value):
    trees = as_chain(DecisionTreeRegressor(max_depth=3).fit(X, Y)).stages[0]
    trees.check_saved(None)
    spoilt = getattr(trees, name).copy()
    spoilt[1] = value
    with pytest.raises(ValueError, match="points outside"):
        replace(trees, **{name: spoilt}).check_saved(None)


class FromZero(DecisionTreeClassifier):
    """Like XGBoost's classifier, it takes only the classes 0, 1, 2, ..."""

    def fit(self, x, y, sample_weight=None):
        assert set(y) == set(range(len(set(y))))
        return super().fit(x, y, sample_weight)


def test_a_classifier_gets_classes_numbered_from_zero():
    labels = np.array([1, 3, 4])[np.digitize(Y, [0.8, 2])]
    fitted = FittedEstimator.fit(FromZero(), X, labels, 0, weights=1.0 * (labels != 3))
    loaded = FittedEstimator.from_saved(fitted.to_saved(allow_pickle=True), allow_pickle=True)
    np.testing.assert_array_equal(loaded.probabilities(X[labels != 3], 5).argmax(1), labels[labels != 3])


@pytest.mark.parametrize(
    "template",
    [
        make_pipeline(linear_model.RidgeCV(np.geomspace(1, 100, 12), cv=KFold(2, shuffle=True))),
        GridSearchCV(RIDGE, {"alpha": np.geomspace(1, 1000, 6)}, cv=ShuffleSplit(1, test_size=3)),
        GridSearchCV(make_pipeline(RIDGE), {"ridge": [ExtraTreeRegressor()]}, cv=2),
    ],
)
def test_the_seed_reaches_splitters_and_grids(template):
    answers = [FittedEstimator.fit(template, X, Y, seed).predict(FRESH).sum() for seed in (0, 1, 2) * 2]
    assert answers[:3] == answers[3:] and len(set(answers)) > 1
