"""`check` is quiet on fresh rows from the same source, and names what has moved."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from served import paid, visits
from whims import policy_of

import tailorplan as tp

FRESH = visits(400, 1)


def test_fresh_logs_and_cases_seldom_raise_an_alarm(policy):
    logs = [visits(n, seed) for seed in range(1, 11) for n in (15, 1500)]
    assert sum(tp.check(policy, log).moved for log in logs) <= 1
    cases = tp.check(policy, FRESH[["age", "site"]][::2])
    assert (cases.columns, cases.actions, cases.outcomes) == ((), (), None)


def test_following_the_policy_is_no_drift(policy):
    assert not tp.check(policy, paid(FRESH.assign(action=policy.act(FRESH)), np.random.default_rng(0))).moved


@pytest.mark.parametrize(
    ("change", "part", "said"),
    [
        ({"age": FRESH.age * 12}, "columns", "'age' is far outside"),
        ({"age": FRESH.age * 0.8}, "columns", "'age' is below"),
        ({"age": FRESH.reward, "reward": FRESH.age}, "columns", "'age' is far outside"),
        ({"site": "n"}, "columns", "'site' is"),
        ({"reward": 1 - FRESH.reward}, "outcomes", "reversed"),
        ({"reward": FRESH.reward - 0.3}, "outcomes", "worse than forecast"),
        ({"age": 100 - FRESH.age}, "outcomes", "reversed"),
    ],
)
def test_a_change_is_named(policy, change, part, said):
    assert said in " ".join(getattr(tp.check(policy, FRESH.assign(**change)), part))


@pytest.mark.parametrize("columns", [list(FRESH), ["episode", "step", "age", "site"]])
@pytest.mark.parametrize(
    ("name", "cell", "said"), [("site", "w", "has a new category"), ("age", None, "is missing")]
)
def test_cells_that_a_typical_value_stands_in_for_are_named(policy, columns, name, cell, said):
    rows = FRESH.assign(**{name: FRESH[name].where(FRESH.episode % 5 > 0, cell)})[columns]
    assert tp.check(policy, rows).columns == (f"{name!r} {said} in 20% of the cases.",)


def test_a_long_tail_of_rare_categories_is_no_drift():
    def log(seed):
        frame = visits(400, seed)
        return frame.assign(
            site=frame.site.where(frame.episode % 4 > 0, f"town {seed} " + frame.age.astype(str))
        )

    assert not tp.check(tp.fit(tp.read_log(log(0), ["age", "site"])), log(1)).columns


def test_a_new_mix_of_actions_moves_nothing_else(policy):
    drift = tp.check(policy, visits(400, 1, treated=0.85))
    assert drift.actions and not drift.columns and not drift.outcomes


def test_swapped_columns_with_one_distribution_show_in_the_outcomes():
    def log(seed):
        frame = visits(400, seed)
        return frame.assign(weight=frame.age.to_numpy()[::-1])

    drift = tp.check(
        tp.fit(tp.read_log(log(0), ["age", "weight"])),
        log(1).rename(columns={"age": "weight", "weight": "age"}),
    )
    assert drift.outcomes and not drift.columns


def test_the_command_exits_with_1_when_something_has_moved(saved, tmp_path):
    FRESH.to_csv(tmp_path / "same.csv", index=False)
    FRESH.assign(age=FRESH.age * 12).to_csv(tmp_path / "months.csv", index=False)
    assert "Nothing has moved" in run("check", saved, tmp_path / "same.csv")
    assert json.loads(run("check", saved, tmp_path / "months.csv", "--json", code=1))["moved"]


def test_a_policy_with_no_log_says_so():
    with pytest.raises(tp.InputError, match="Fit it again"):
        tp.check(tp.start(tp.Space(2, 2, 2)), FRESH)


def measuring(seed, tested=0.5):
    """The pulse is taken at every step, and the marker only after a test."""
    rng, step = np.random.default_rng(seed), np.arange(1200) % 3
    rows = pd.DataFrame({"episode": np.arange(1200) // 3, "step": step, "pulse": rng.normal(70, 9, 1200)})
    rows["action"] = np.where(rng.random(1200) < tested, "test", "wait")
    rows["marker"] = np.where((rows.action.shift() == "test") & (step > 0), rng.normal(size=1200), np.nan)
    return rows.assign(reward=rng.normal(size=1200))


def test_a_measurement_that_is_blank_at_later_steps_is_named():
    log = tp.read_log(measuring(0), [], measurements=["pulse", "marker"])
    policy, rows = policy_of(log, lambda c: (0, 1)), measuring(1)
    assert not any(
        tp.check(policy, measuring(seed, tested)).columns for seed in (1, 2) for tested in (0.5, 0.02)
    )
    for name, blank in (
        ("pulse", rows.step > 0),
        ("pulse", rows.index % 12 == 2),
        ("marker", rows.step == 2),
    ):
        (said,) = tp.check(policy, rows.assign(**{name: rows[name].mask(blank)})).columns
        assert f"{name!r} is missing" in said
    assert tp.check(policy, rows.assign(pulse=rows.pulse.mask(rows.step > 0)).drop(columns="reward")).columns


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("answered", ["successes", "the old", "a few", "none"])
def test_decisions_that_mostly_await_their_outcomes_are_no_drift(policy, answered, steps):
    rows = visits(1500, 2).query(f"step < {steps}")
    kept = {"successes": rows.reward > 1, "the old": rows.age > 65, "a few": rows.episode < 9}
    rows = rows.assign(reward=rows.reward.where(kept.get(answered, rows.step < 0)), censored=1)
    drift = tp.check(policy, rows)
    assert (drift.moved, drift.outcomes) == (False, None)
    assert tp.check(policy, rows.assign(age=rows.age * 0.8)).columns


def test_a_few_awaited_outcomes_hide_no_change(policy):
    rows = FRESH.assign(reward=(1 - FRESH.reward).mask(FRESH.index % 6 == 1), censored=FRESH.index % 6 == 1)
    assert "reversed" in " ".join(tp.check(policy, rows).outcomes)
