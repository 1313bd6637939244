"""Explanations of a policy that reads measurements and history."""

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp


@pytest.fixture(scope="module")
def policy():
    """A dose pays (bp - 130) / 10, less 2 if the case had one at the step before."""
    rng, n = np.random.default_rng(0), 400
    dose, bp = rng.integers(2, size=(n, 2)), rng.normal(130, 20, (n, 2))
    reward = dose * ((bp - 130) / 10 - 2 * np.column_stack([np.zeros(n), dose[:, 0]])) + rng.normal(
        0, 0.2, (n, 2)
    )
    table = {
        "episode": np.repeat(range(n), 2),
        "step": np.tile([0, 1], n),
        "age": np.repeat(rng.normal(50, 9, n), 2),
    }
    table |= {
        "bp": bp.ravel(),
        "ward": rng.choice(["east", "west"], 2 * n),
        "dose": dose.ravel(),
        "gain": reward.ravel(),
    }
    return tp.fit(tp.read_log(table, "age", measurements=["bp", "ward"], action="dose", reward="gain"))


def rows(first_dose, bp, ward="east"):
    steps = {
        "step": [0, 1],
        "bp": [130, bp],
        "ward": ["east", ward],
        "dose": [first_dose, None],
        "gain": [0, None],
    }
    return pd.DataFrame({"episode": 1, "age": 50, **steps})


def test_drivers_are_the_users_columns(policy):
    why = policy.explain(rows(0, 160))
    effects = dict(zip(why.features, why.effects[1], strict=True))
    assert why.features == ("age", "bp", "ward", "earlier dose", "earlier gain")
    assert why.actions.tolist() == policy.act(rows(0, 160)).tolist() and why.drivers(1).startswith("bp (+")
    assert effects == pytest.approx(dict.fromkeys(effects, 0) | {"bp": 3, "earlier dose": 1}, abs=0.4)
    assert policy.explain(rows(1, 130)).drivers(1).startswith("earlier dose (+")


def test_what_is_amiss_is_named(policy):
    assert policy.explain(rows(0, 16_000, "north")).out_of_range(1) == "bp; ward"
    alone = policy.explain(rows(0, 160)[1:])
    assert alone.flags.tolist() == ["incomplete history"] and "It is flagged" in " ".join(repr(alone).split())
    assert len(policy.explain(rows(0, np.nan)).columns()["drivers"]) == 2


def test_a_log_of_first_rows_gets_a_report_without_a_tree(policy, tmp_path):
    table = {"episode": range(40), "age": range(30, 70), "bp": range(110, 150), "ward": ["east"] * 40}
    table |= {"dose": [0, 1] * 20, "gain": np.arange(40) % 3}
    log = tp.read_log(table, "age", measurements=["bp", "ward"], action="dose", reward="gain")
    tp.write_report(tp.evaluate(policy, log, folds=2, repeats=1), page := tmp_path / "report.html")
    assert "This log cannot tell." in (text := page.read_text("utf-8")) and "Simple rules" not in text
