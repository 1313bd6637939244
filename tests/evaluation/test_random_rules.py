"""Rules that draw their action, or act on what practice would do, where the actions are labels."""

import numpy as np
import pandas as pd
import pytest
from clinic import refusal
from judged_logs import QUICK

import tailorplan as tp
from tailorplan import Randomised, Shift


def visits(n, steps=2, seed=0, logged=False):
    """Practice treats 70% of the positive and 20% of the others. Treating pays them 2 and -1."""
    rng, (episode, step) = np.random.default_rng(seed), np.divmod(np.arange(n * steps), steps)
    positive = rng.random(n * steps) < 0.5
    treated = rng.random(n * steps) < (chance := np.where(positive, 0.7, 0.2))
    reward = treated * np.where(positive, 2, -1) + 3 * positive + rng.normal(0, 0.5, n * steps)
    frame = pd.DataFrame({"episode": episode, "step": step, "positive": positive, "reward": reward})
    frame["action"] = np.where(treated, "treat", "wait")
    frame["propensity"] = np.where(treated, chance, 1 - chance) if logged else np.nan
    return tp.read_log(frame, [], measurements="positive")


def gain(positive, negative):
    """Of one step, at these probabilities of treating."""
    return (2 * (positive - 0.7) - (negative - 0.2)) / 2


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize(
    ("rule", "truth"),
    [
        (Shift(lambda rows, usual: np.where(rows["positive"], "treat", usual)), 2 * gain(1, 0.2)),
        (Shift(tp.SqlRule("CASE WHEN step = 1 THEN 'treat' ELSE usual END")), gain(1, 1)),
        (Shift(lambda rows, usual: np.where(usual == "treat", "wait", "treat")), 2 * gain(0.3, 0.8)),
        (Randomised({"treat": 0.4, "wait": 0.6}), 2 * gain(0.4, 0.4)),
        (Randomised(tp.SqlRule("{'treat': 0.9 * positive, 'wait': 1 - 0.9 * positive}")), 2 * gain(0.9, 0)),
    ],
)
def test_the_gain_is_the_one_worked_out_by_hand(rule, truth, logged):
    found = tp.evaluate(rule, visits(2000, logged=logged), **QUICK)
    assert found.gain == pytest.approx(truth, abs=0.1)
    assert 0.02 < found.gain_high - found.gain_low < 0.4


def test_a_shift_that_changes_nothing_gains_nothing():
    found = tp.evaluate(Shift(lambda rows, usual: usual), visits(300), **QUICK)
    assert abs(found.gain) < 0.01 and found.outcome == "no evidence"


def test_an_action_that_such_cases_never_got_cannot_be_told():
    frame = pd.DataFrame(visits(1500, 1).columns())
    log = tp.read_log(frame.assign(action=frame.action.where(frame.positive == 1, "wait")), "positive")
    for rule in (Randomised({"treat": 0.8, "wait": 0.2}), Shift(lambda rows, usual: "treat")):
        assert tp.evaluate(rule, log, **QUICK).outcome == "cannot tell"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"treat": 0.5, "wait": 0.6}, "sum to 1.1"),
        ({"treat": 1.5, "wait": -0.5}, "the least is -0.5"),
        ({"cure": 1}, "unknown action 'cure'"),
        (lambda rows: "treat", "{action: probability}"),
        ({"treat": [0.5] * 3, "wait": 0.5}, "3 probabilities"),
    ],
)
def test_probabilities_are_checked(given, said):
    assert said in refusal(tp.evaluate, Randomised(given), visits(50), **QUICK)
