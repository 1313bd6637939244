"""For whom, at what cost, what if something was not recorded, and how much more data."""

import json

import numpy as np
import pytest
from judged_logs import QUICK
from scipy import optimize, stats

import tailorplan as tp
from benchmarks.verdicts import RULES, read_ward, ward
from tailorplan.evaluation.analyses.subgroups import levels


def covers(interval, truth, width=np.inf):
    return interval.low <= truth <= interval.high < interval.low + width


@pytest.fixture(scope="module")
def estimate():
    log = read_ward(ward(3000, np.random.default_rng(0), 0.5), outcomes="side_effect")
    return tp.evaluate(RULES["if sick"], log, folds=2)


@pytest.fixture(scope="module")
def truth():
    """Columns (step, case) under the rule, and as logged."""
    tables = (ward(100_000, np.random.default_rng(1), 0.5, rule) for rule in (RULES["if sick"], None))
    return [{name: cells.reshape(3, -1) for name, cells in table.items()} for table in tables]


def test_subgroups_cover_and_average_to_the_whole(estimate, truth):
    gain, found = (truth[0]["reward"] - truth[1]["reward"]).sum(0), estimate.by("woman")
    assert all(
        covers(found[sex].gain_over_logged, gain[truth[0]["woman"][0] == sex].mean(), 1) for sex in (0, 1)
    )
    women = estimate.log.episodes.contexts[:, 0] == 1
    assert found[1].value == pytest.approx(estimate.scores[women].mean())
    assert len(found[1].log) == len(found[1].scores) == found[1].diagnostics.episodes == women.sum()
    slope = estimate.projection("woman")["woman"]
    assert slope.value == pytest.approx(found[1].gain - found[0].gain)
    widths = [each.gain_high - each.gain_low for each in found.values()]
    assert slope.high - slope.low == pytest.approx(np.hypot(*widths), rel=0.1)


def test_only_what_was_known_at_the_start_makes_subgroups(estimate):
    with pytest.raises(tp.InputError, match="no column 'side_effect'"):
        estimate.by("side_effect")


def test_a_subgroup_that_never_got_the_action_cannot_tell():
    rng = np.random.default_rng(0)
    rare = np.arange(1000) < 50
    table = {"rare": rare, "action": ~rare * rng.integers(2, size=1000), "reward": rng.normal(size=1000)}
    found = tp.evaluate([1], tp.read_log(table, "rare", episode=None), **QUICK).by("rare")
    assert found[0].worth.known and found[1].outcome == "cannot tell"


@pytest.mark.parametrize(
    "cells", [np.linspace(1979.5, 1980.4, 90), np.arange(90) * 1e-9, np.arange(90) ** 9.0]
)
def test_ranges_have_labels_of_their_own(cells):
    labels, codes = levels(np.append(cells, np.nan))
    assert len(set(labels)) == 5 and labels[-1] == "missing" and np.bincount(codes)[:4].min() >= 20
    assert (cells <= float(labels[0].split()[-1])).sum() == (codes == 0).sum()


def test_other_outcomes_and_the_use_of_actions(estimate, truth):
    for found, column in [
        (estimate.other_outcomes["side_effect"], "side_effect"),
        (estimate.action_use[1], "action"),
    ]:
        ours, theirs = (table[column].sum(0).mean() for table in truth)
        assert covers(found.policy, ours, 0.25) and covers(found.difference, ours - theirs, 0.25)
    points = estimate.curve("reward")
    assert all(covers(points[step].policy, truth[0]["reward"][step].mean(), 0.4) for step in range(3))


def test_the_share_still_alive():
    """A fifth die at each step under action 1, and two fifths under action 0."""
    rng, n = np.random.default_rng(0), 2000
    action = rng.integers(2, size=(n, 3))
    dies = rng.random((n, 3)) < 0.4 - 0.2 * action
    alive, (episode, step) = np.cumsum(dies, 1) - dies == 0, np.indices((n, 3))
    table = {"episode": episode, "step": step, "action": action, "next_state": np.where(dies, "dead", "ill")}
    log = tp.read_log(
        {name: cells[alive] for name, cells in table.items()} | {"state": "ill", "reward": 1}, []
    )
    estimate = tp.evaluate([1, 1, 1], log, **QUICK)
    for step, point in estimate.curve().items():
        assert covers(point.policy, 0.8**step, 0.12) and covers(point.logged, 0.7**step, 0.06)
    assert covers(estimate.curve(state="dead")[2].policy, 0.36, 0.12)
    assert json.loads(estimate.to_json())["curves"]["share still there"]["0"]["policy"][
        "value"
    ] == pytest.approx(1)


def test_weighting_balances_the_confounder(estimate):
    log = estimate.log
    always = tp.evaluate(RULES["always"], log, **QUICK)
    worst = always.diagnostics.balance[0]
    assert worst.column == "sick" and worst.before > 0.2 and worst.after < 0.05
    assert always.strongest_column.column == "sick" and 2 < always.strongest_column.odds_ratio < 4


def trial(n, effect, seed=0):
    rng = np.random.default_rng(seed)
    action = np.arange(n) % 2
    table = {"action": action, "reward": rng.normal(effect * action), "propensity": 0.5}
    return tp.evaluate([1], tp.read_log(table, [], episode=None), **QUICK)


@pytest.mark.parametrize("effect", [0.8, -0.8])
def test_sensitivity_is_the_sharp_bound_for_normal_noise(effect):
    found = trial(6000, effect)

    def bias(ratio):  # half of the cases are unseen, and their mean moves by (ratio - 1 / ratio) φ(z)
        return (ratio - 1 / ratio) * stats.norm.pdf(stats.norm.ppf(1 / (1 + ratio))) / 2

    margin = max(found.gain_low, -found.gain_high)
    assert found.sensitivity == pytest.approx(optimize.brentq(lambda r: bias(r) - margin, 1, 50), rel=0.05)
    assert found.episodes_needed is None


def test_episodes_needed_follow_the_power_of_a_two_sample_test():
    found = trial(200, 0.1, seed=3)
    assert found.outcome == "no evidence" and found.sensitivity == 1
    assert found.episodes_needed == pytest.approx((2.8 / found.gain) ** 2, rel=0.3)
    never = tp.read_log({"action": 0, "reward": np.arange(99)}, [], episode=None, space=tp.Space(1, 2, 1))
    assert tp.evaluate([1], never, **QUICK).episodes_needed is None


def test_a_policy_is_judged_with_columns_and_categories_that_it_never_saw():
    """Severity drives the later log's actions and rewards, and the policy knows neither it nor the east."""

    def table(seed, regions):
        rng = np.random.default_rng(seed)
        severe, region = rng.integers(2, size=800), rng.choice(regions, 800)
        action = (rng.random(800) < 0.2 + 0.6 * severe) * 1
        return {"region": region, "north": region == "north", "severe": severe, "action": action} | {
            "reward": rng.normal(action - 4 * severe, 0.3)
        }

    early = table(0, ["north", "south"])
    policy = tp.fit(
        tp.read_log(early | {"reward": early["reward"] + 4 * early["severe"]}, "region", episode=None)
    )
    log = tp.read_log(table(1, ["north", "south", "east"]), ["region", "north", "severe"], episode=None)
    estimate = tp.evaluate(policy, log, **QUICK)
    assert covers(estimate.gain_over_logged, 0.5, 0.3) and list(estimate.by("region")) == [
        "east",
        "north",
        "south",
    ]
    assert [each.known for each in estimate.projection(["region", "north"]).values()] == [True] * 3 + [False]
