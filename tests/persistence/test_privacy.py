"""A policy file holds no value that belongs to one case."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import tailorplan as tp

CASES, ROWS = 200, 400
PLANTED = {"salary": 7_654_321.0, "pulse": 543_210_987.0, "reward": 87_654.0}


def numbers_in(path):
    """The sizes of all the numbers in a policy file's index and in its arrays of floats."""
    plain = []
    with zipfile.ZipFile(path) as file:
        json.loads(file.read("policy.json"), parse_float=plain.append, parse_int=plain.append)
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist() if name.endswith(".npy")]
    return np.abs(
        np.concatenate([np.array(plain, float), *(a.ravel() for a in arrays if a.dtype.kind == "f")])
    )


@pytest.mark.parametrize(
    ("oracle", "measurements"),
    [(None, None), (Ridge(), None), (None, "pulse")],
    ids=["default", "own", "measured"],
)
def test_no_cases_extreme_can_be_read_from_the_file(tmp_path, oracle, measurements):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(ROWS) // 2, "step": np.arange(ROWS) % 2})
    frame = frame.assign(salary=rng.uniform(20, 80, CASES).repeat(2), pulse=rng.normal(70, 9, ROWS))
    frame = frame.assign(action=rng.integers(2, size=ROWS), reward=rng.normal(size=ROWS))
    frame["reward"] += frame.action * (frame.pulse - 70) / 5
    frame.loc[frame.episode == 3, "salary"] = PLANTED["salary"]
    frame.loc[31, "pulse"], frame.loc[16, "reward"] = PLANTED["pulse"], PLANTED["reward"]
    tp.fit(tp.read_log(frame, "salary", measurements=measurements), oracle).save(tmp_path / "policy.tplan")
    held = numbers_in(tmp_path / "policy.tplan")
    # A mean times the count gives the extreme back, a deviation times its root, and a bound over the steps.
    factors = np.array([1, 2, 0.5, 0.8, CASES, ROWS, CASES**0.5, ROWS**0.5])[:, None]
    guesses = np.concatenate([held * factors, np.sqrt(held) * factors])
    assert not [name for name, value in PLANTED.items() if np.isclose(guesses, value, rtol=0.01).any()]


@pytest.mark.parametrize("cases", [1, 4])
@pytest.mark.parametrize("part", ["context", "measurements", "first step"])
def test_a_number_that_few_cases_have_leaves_no_trace(tmp_path, part, cases):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"episode": np.arange(ROWS) // 2, "step": np.arange(ROWS) % 2})
    frame = frame.assign(action=rng.integers(2, size=ROWS), reward=rng.normal(size=ROWS))
    frame["titre"] = np.where(frame.episode < cases, 7_654_321.0 + 1000 * frame.episode, np.nan)
    if part == "first step":
        frame["titre"] = frame.titre.where(frame.step == 0, rng.normal(size=ROWS))
    log = tp.read_log(frame, "titre") if part == "context" else tp.read_log(frame, [], measurements="titre")
    (policy := tp.fit(log, learner="fitted-q")).save(tmp_path / "policy.tplan")
    assert not np.isclose(numbers_in(tmp_path / "policy.tplan"), 7_654_321.0, rtol=0.5).any()
    assert tp.load(tmp_path / "policy.tplan").act(frame).tolist() == policy.act(frame).tolist()
    assert not tp.check(policy, frame).moved


def test_a_number_that_one_case_has_gives_no_edge():
    titre = np.where(np.arange(60) < 3, 7_654_321.0 + np.arange(60), np.nan)
    table = {
        "episode": np.arange(60) // 3,
        "titre": titre,
        "action": np.arange(60) % 2,
        "reward": np.ones(60),
    }
    assert tp.read_log(table, [], state="titre", bins={"titre": 2}).schema.state_rule.edges == ((),)
