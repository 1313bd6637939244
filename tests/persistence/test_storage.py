import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from sklearn.svm import SVR
from small_logs import switch_log

import tailorplan as tp
from tailorplan.explaining.branches import Leaf
from tailorplan.persistence import archive
from tailorplan.regression.estimator import FittedEstimator

CASES = np.random.default_rng(1).uniform(-1, 1, (40, 2))


class OwnMean(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.mean_ = y.mean()
        return self

    def predict(self, x):
        return np.full(len(x), self.mean_)


class OwnMemory(OwnMean):
    def fit(self, x, y):
        self.seen_ = x
        return super().fit(x, y)


@pytest.fixture(scope="module")
def policy():
    return tp.fit(switch_log(200))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.tp"


def fitted(template):
    return FittedEstimator.fit(template, CASES, CASES[:, 0] ** 2, seed=0)


@pytest.mark.parametrize("oracle", [None, RandomForestRegressor(3, max_depth=4)])
def test_a_fresh_process_decides_identically(oracle, path):
    policy = tp.fit(switch_log(200), oracle)
    policy.save(path)
    script = (
        "import json, sys, tailorplan as tp; p, x = tp.load(sys.argv[1]), json.load(sys.stdin); "
        "print(json.dumps([p.act(x).tolist(), p.action_values(x).tolist()]))"
    )
    out = subprocess.check_output(
        [sys.executable, "-c", script, path], input=json.dumps(CASES.tolist()), text=True
    )
    assert json.loads(out) == [policy.act(CASES).tolist(), policy.action_values(CASES).tolist()]


def test_a_pipe_or_a_folder_is_never_replaced(policy, path):
    os.mkfifo(path)
    for target in (path, path.parent):
        with pytest.raises(tp.InputError, match="no ordinary file"):
            policy.save(target)
    assert path.is_fifo() and list(path.parent.iterdir()) == [path]


def test_a_file_cut_short_is_refused(policy, path):
    policy.save(path)
    whole = path.read_bytes()
    for size in np.linspace(0, len(whole) - 1, 30).astype(int):
        path.write_bytes(whole[:size])
        with pytest.raises(tp.InputError, match="cut short"):
            tp.load(path)


def test_a_flipped_byte_gives_the_same_policy_or_a_refusal(path):
    policy = tp.fit(switch_log(3), Ridge())
    policy.save(path)
    whole, expected, refused = path.read_bytes(), policy.action_values(CASES), 0
    places = range(0, len(whole), 3)
    for at in places:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            loaded = tp.load(path)
        except tp.InputError:
            refused += 1
        else:
            np.testing.assert_array_equal(loaded.action_values(CASES), expected)
    assert refused > len(places) / 2


def test_a_newer_format_asks_for_an_upgrade(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("policy.json", json.dumps({"tailorplan": archive.NEWEST + 1}))
    with pytest.raises(tp.InputError, match="Upgrade tailorplan"):
        tp.load(path)


def test_any_action_values_must_fit_the_schema(policy, path):
    tree = policy.approximate(leaves=2)
    replace(tree, _learned=replace(tree._learned, root=Leaf(np.zeros(5)))).save(path)
    with pytest.raises(tp.InputError, match="damaged"):
        tp.load(path)


def test_other_files_are_refused(path):
    with pytest.raises(tp.InputError, match="Cannot read"):
        tp.load(path)
    for write in (
        lambda: archive.write(path, tp.Space(2, 2, 2)),
        lambda: path.write_text("episode,step\n1,2\n"),
    ):
        write()
        with pytest.raises(tp.InputError, match="not a tailorplan policy"):
            tp.load(path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda m: replace(m, support=replace(m.support, next_state=m.support.next_state + 7)),
        lambda m: replace(m, support=replace(m.support, next_state=m.support.next_state - 1)),
        lambda m: replace(m, support=replace(m.support, offsets=m.support.offsets[::-1])),
        lambda m: replace(m, support=replace(m.support, offsets=m.support.offsets[:-1])),
        lambda m: replace(m, support=replace(m.support, n_states=1, n_actions=4)),
        lambda m: replace(m, penalty=np.zeros((1, 2, 2))),
        lambda m: replace(m, allowed=m.allowed[:1]),
        lambda m: replace(m, terminal=np.zeros(3, bool)),
        lambda m: replace(m, rewards=tp.fit(switch_log(30, horizon=2))._learned.rewards),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(policy, path, spoil):
    policy.save(path)  # this works out what a save adds, which must not be asked of a spoiled model
    replace(policy, _learned=spoil(policy._learned)).save(path)
    with pytest.raises(tp.InputError, match="damaged"):
        tp.load(path)


@pytest.mark.parametrize(
    "template",
    [
        make_pipeline(StandardScaler(), SplineTransformer(), Ridge()),
        make_pipeline(SplineTransformer(), ExtraTreesRegressor(2)),
        make_pipeline(SplineTransformer(), GradientBoostingRegressor(n_estimators=2)),
        make_pipeline(SplineTransformer(), HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=5)),
    ],
    ids=lambda template: type(template).__name__,
)
def test_estimators_with_no_plain_form_are_saved_as_data(template):
    before = fitted(template)
    after = FittedEstimator.from_saved(before.to_saved())
    np.testing.assert_array_equal(after.predict(CASES), before.predict(CASES))


@pytest.mark.parametrize(
    "template",
    [
        KNeighborsRegressor(),
        SVR(),
        KernelRidge(),
        GaussianProcessRegressor(),
        make_pipeline(StandardScaler(), make_pipeline(SVR())),
        make_pipeline(Nystroem(n_components=5), Ridge()),
        OwnMemory(),
    ],
    ids=lambda template: type(template).__name__,
)
def test_an_estimator_that_keeps_rows_needs_consent(template):
    before = fitted(template)
    with pytest.raises(tp.InputError, match="allow_rows=True"):
        before.to_saved(allow_pickle=True)
    after = FittedEstimator.from_saved(before.to_saved(allow_rows=True, allow_pickle=True), allow_pickle=True)
    np.testing.assert_array_equal(after.predict(CASES), before.predict(CASES))


def test_code_needs_consent_to_be_saved_and_again_to_be_loaded(path):
    policy = tp.fit(switch_log(30), OwnMean())
    tp.start(tp.Space(2, 2, 2)).save(path)
    earlier = path.read_bytes()
    with pytest.raises(tp.InputError, match=r"policy.save\(path, allow_pickle=True\)"):
        policy.save(path)
    assert path.read_bytes() == earlier
    policy.save(path, allow_pickle=True)
    with pytest.raises(tp.InputError, match=r"load\(path, allow_pickle=True\)"):
        tp.load(path)
    np.testing.assert_array_equal(
        tp.load(path, allow_pickle=True).action_values(CASES), policy.action_values(CASES)
    )


def test_a_lambda_is_named_as_the_obstacle():
    with pytest.raises(tp.InputError, match="no lambdas"):
        fitted(make_pipeline(FunctionTransformer(lambda x: x), Ridge())).to_saved(allow_pickle=True)


@pytest.mark.parametrize("fault", ["child", "loop", "feature"])
@pytest.mark.parametrize("boosted", [False, True])
def test_a_tree_that_points_outside_itself_is_not_loaded(fault, boosted):
    import skops.io

    if boosted:
        estimator = HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=5).fit(CASES, CASES[:, 0])
        nodes = estimator._predictors[0][0].nodes
        children, features = nodes["left"], nodes["feature_idx"]
    else:
        estimator = RandomForestRegressor(2).fit(CASES, CASES[:, 0])
        children, features = estimator[1].tree_.children_left, estimator[1].tree_.feature
    array, value = {"child": (children, 10_000), "loop": (children, 0), "feature": (features, 2)}[fault]
    array[0] = value
    saved = {"data": np.frombuffer(skops.io.dumps(estimator), np.uint8), "pickled": False, "n_rows": 40}
    with pytest.raises(ValueError, match="points outside"):
        FittedEstimator.from_saved(saved)
