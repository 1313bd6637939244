"""Whatever the layout of a policy's log, the service's log reads back as the rows that were posted."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from served import visits

import tailorplan as tp
from tailorplan.service import answering
from tailorplan.service.decision_log import DecisionLog
from tailorplan.service.reloading import Served

LONG = visits(40)
TOTAL = LONG.groupby("episode").reward.transform("sum")
STATE = np.where(LONG.age > 40, "old", "young")
LAYOUTS = {
    "own names": (
        LONG.rename(columns={"episode": 'the "id"', "step": "visit", "action": "policy", "reward": "it's"}),
        {"episode": 'the "id"', "step": "visit", "action": "policy", "cost": "it's"},
    ),
    "true and false": (LONG.assign(action=LONG.action == "pill", step=LONG.step * 3 + 3), {}),
    "states": (LONG.assign(state=STATE, next_state=np.where(LONG.step, "gone", STATE)), {}),
    "bins": (LONG.assign(bp=LONG.age + 9 * LONG.step), {"state": "bp", "bins": {"bp": [50]}}),
    "one outcome": (LONG.assign(reward=TOTAL.where(LONG.step == 1)), {}),
    "dates": (
        LONG.assign(
            step=[f"2024-0{1 + s}-{10 + e % 9}" for e, s in zip(LONG.episode, LONG.step, strict=True)]
        ),
        {},
    ),
    "ongoing": (
        LONG.assign(step=LONG.step + 9 + LONG.episode % 3, left=(LONG.step == 1) & (LONG.episode % 4 == 0)),
        {"ongoing": True, "discount": 0.9, "ended": "left"},
    ),
}


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def post(kept, policy, cases=None, outcomes=None):
    if cases is not None:
        question = answering.Question(Served(policy, "0"), 0, {"cases": records(cases)})
        return asyncio.run(kept.durably(question.logged_reply))
    return asyncio.run(kept.durably(answering.outcomes(policy._schema, {"outcomes": records(outcomes)})))


def assert_same_rows(path, log):
    read = tp.read_log(path, **log.schema.declarations | log.schema.reading).episodes_in(log.schema)
    read = read.take(np.argsort(read.ids.astype(int)))
    for name in ("contexts", "lengths", "censored", "state", "action", "reward", "next_state"):
        np.testing.assert_allclose(getattr(read, name), getattr(log.episodes, name), err_msg=name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_long_layout(layout, tmp_path):
    frame, options = LAYOUTS[layout]
    log = tp.read_log(frame, ["age", "site"], **options)
    policy, names = tp.fit(log), log.schema.names
    with DecisionLog(tmp_path / "log") as kept:
        kept.describe(log.schema)
        for step in (0, 1):
            rows = frame[LONG.step == step]
            post(kept, policy, rows.drop(columns=[names.action, names.reward]))
            post(kept, policy, outcomes=rows)
    assert_same_rows(tmp_path / "log", log)


def test_a_wide_layout(tmp_path):
    first, second = (LONG[LONG.step == step].reset_index(drop=True) for step in (0, 1))
    wide = first[["episode", "age"]].assign(A1=first.action, A2=second.action, y=first.reward + second.reward)
    log = tp.read_log(wide, "age", wide={"action": ["A1", "A2"]}, reward="y")
    policy = tp.fit(log)
    with DecisionLog(tmp_path / "log") as kept:
        kept.describe(log.schema)
        assert len(post(kept, policy, wide[["episode", "age", "A1"]])["decisions"]) == len(wide)
        post(kept, policy, outcomes=wide.assign(step=1, action=wide.A2)[["episode", "step", "action", "y"]])
    assert_same_rows(tmp_path / "log", log)


def test_a_missed_outcome_splits_an_ongoing_case_and_loses_no_other_row(tmp_path):
    frame, options = LAYOUTS["ongoing"]
    policy = tp.fit(tp.read_log(frame, "age", **options))
    weeks = pd.DataFrame(
        {"episode": "a", "step": range(20, 25), "age": range(30, 35), "reward": [1, 2, None, 4, 5]}
    )
    with DecisionLog(tmp_path / "log") as kept:
        kept.describe(policy._schema)
        post(kept, policy, weeks.drop(columns="reward"))
        post(kept, policy, outcomes=weeks.dropna())
    episodes = tp.read_log(tmp_path / "log", "age", **options).episodes
    assert episodes.lengths.tolist() == [3, 2]
    np.testing.assert_array_equal(episodes.reward, weeks.reward)
    assert (episodes.contexts == 30).all()
