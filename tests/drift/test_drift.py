"""`check` is quiet on fresh rows from the same source, and names what has moved."""

import json

import numpy as np
import pytest
from commands import run
from served import paid, visits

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
