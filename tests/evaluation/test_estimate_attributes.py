"""What an estimate shows its user, and its scores against a plain doubly robust reference."""

import numpy as np
import pytest
from judged_logs import QUICK

import tailorplan as tp

PUBLIC = """value low high gain gain_low gain_high logged worth gain_over_logged blind gain_over_blind outcome
verdict notes log policy regime cross_validated diagnostics scores by projection other_outcomes action_use
risk risks survival plot_risks baseline gain_over_baseline best_single_action table to_frame to_csv plot
export response amount_given
curve capacity_curves sensitivity strongest_column episodes_needed to_dict to_json to_text"""


def trial(n, level=0.0):
    """One decision with known propensities, and the AIPW scores of "always 1" under the true model."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    chance = np.where(x > 0, 0.7, 0.4)
    action, treated = rng.random(n) < chance, level + 1 + 2 * x
    reward = np.where(action, treated, level - x) + rng.normal(size=n)
    table = {"x": x, "action": action * 1, "y": reward, "propensity": np.where(action, chance, 1 - chance)}
    return table, treated + action / chance * (reward - treated)


@pytest.mark.parametrize(("level", "role"), [(0.0, "reward"), (1e5, "reward"), (3.0, "cost")])
def test_scores_are_the_doubly_robust_ones_in_the_logs_order_and_units(level, role):
    table, reference = trial(1500, level)
    estimate = tp.evaluate([1], tp.read_log(table, "x", episode=None, **{role: "y"}), **QUICK)
    error = reference.std() / np.sqrt(len(reference))
    assert np.sqrt(np.mean((estimate.scores - reference) ** 2)) < 0.1 * reference.std()
    assert estimate.scores.mean() == pytest.approx(reference.mean(), abs=error / 2)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_an_estimate_shows_only_its_documented_names():
    estimate = tp.evaluate([1], tp.read_log(trial(200)[0], "x", episode=None, reward="y"), **QUICK)
    assert {name for name in dir(estimate) if name[0] != "_"} == set(PUBLIC.split())
    assert estimate.to_text() == str(estimate)
    assert all(level in estimate.to_text("x") for level in estimate.by("x"))


def test_an_sql_rule_needs_text():
    with pytest.raises(tp.InputError, match="needs the text"):
        tp.SqlRule(None)
