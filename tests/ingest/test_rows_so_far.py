"""Measurements, rules on the past, and cases to decide that come with their earlier rows."""

import numpy as np
import pandas as pd
import pytest
from clinic import assert_same_episodes, assert_same_log, clinic, refusal, table
from commands import run

import tailorplan as tp
from tailorplan.data.rules import past_keywords
from tailorplan.ingest.cases import read_cases


def visits(n=30, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "episode": np.repeat(np.arange(n), 3),
            "step": np.tile(np.arange(3), n),
            "age": np.repeat(rng.integers(20, 80, n), 3),
            "bp": rng.integers(100, 160, 3 * n).astype(float),
            "mood": rng.choice(["calm", "low"], 3 * n),
            "action": rng.choice(["drug", "rest"], 3 * n),
            "reward": rng.random(3 * n),
        }
    )


FRAME = visits()
LOG = tp.read_log(FRAME, "age", measurements=["bp", "mood"])


def ask(schema, rows, *where):
    return read_cases(schema, rows, *where, history=True).situated(lambda obs, past: obs)


def test_measurements_keep_their_gaps_through_saving(tmp_path):
    frame = FRAME.assign(bp=FRAME.bp.where(FRAME.index != 1), mood=FRAME.mood.where(FRAME.index != 2))
    log = tp.read_log(frame, "age", measurements="bp,mood")
    assert log.schema.measured.names == ["bp", "mood=calm", "mood=low"]
    assert np.isnan(log.episodes.measurements[:3]).sum(1).tolist() == [0, 1, 2]
    log.save(tmp_path / "log.csv")
    assert_same_log(tp.read_log(tmp_path / "log.csv", **log.schema.reading), log)
    other = tp.read_log(frame[:30], "age", measurements=["mood", "bp"])
    assert_same_episodes(other.episodes_in(log.schema), log.episodes.take(np.arange(10)))
    assert "no column 'bp'" in refusal(tp.read_log(frame, "age").episodes_in, log.schema)


def test_bad_measurements_are_refused():
    worded = FRAME.assign(bp=FRAME.bp.astype(object).where(FRAME.index != 4, "high"))
    assert "column 'bp', row 5" in refusal(tp.read_log, worded, [], measurements="bp")
    assert tp.read_log(worded, [], measurements="bp", categorical="bp").schema.measured.width > 1
    assert "in both" in refusal(tp.read_log, FRAME, "age", measurements=["age", "bp"])
    assert "`measurements`" in refusal(tp.read_log, FRAME, "bp")
    for part in ("action", "reward"):
        assert f"`{part}` column" in refusal(tp.read_log, FRAME, [], measurements=part)
    assert "no step 1" in refusal(tp.read_log, FRAME.drop(index=4), [], measurements="bp")
    assert "no column 'mood'" in refusal(ask, LOG.schema, FRAME.drop(columns="mood"))


@pytest.mark.parametrize(
    "steps",
    [FRAME.step, 2015 + FRAME.step + FRAME.episode % 3, FRAME.step * (9 + FRAME.episode), None],
    ids=["numbers", "years", "days", "none"],
)
def test_rows_to_decide_are_read_as_the_log_was(steps):
    frame = FRAME.drop(columns="step") if steps is None else FRAME.assign(step=steps)
    log = tp.read_log(frame, "age", measurements=["bp", "mood"], at_most={"drug": 2})
    obs, past = log.schema.situations(log.episodes)
    newest = FRAME.step == 2
    rows = frame.assign(action=frame.action.mask(newest), reward=frame.reward.mask(newest))
    rows["age"] = rows.age.where(FRAME.step == 0)
    order = np.arange(90) if steps is None else np.random.default_rng(0).permutation(90)
    asked = ask(log.schema, rows.iloc[order])
    for name in ("contexts", "step", "permitted", "measurements"):
        np.testing.assert_array_equal(getattr(asked.obs, name), getattr(obs, name)[order], name)
    assert np.append(order, -1)[asked.past.previous].tolist() == past.previous[order].tolist()
    np.testing.assert_array_equal(asked.past.reward, rows.reward.iloc[order])
    assert not asked.flags().any()


def test_what_is_missing_is_flagged():
    rows = FRAME[:12].astype({"action": object})
    rows.loc[0, "action"], rows.loc[7, "bp"], rows.loc[11, "mood"] = "surgery", None, "elated"
    assert ask(LOG.schema, rows.drop(index=3)).flags().tolist() == [
        *["", "incomplete history", "incomplete history"],
        *["incomplete history"] * 2,
        *["", "missing measurement", ""],
        *["", "", "unseen category"],
    ]
    assert not read_cases(LOG.schema, FRAME[1:3]).flags().any()
    assert "past is unclear" in refusal(ask, LOG.schema, pd.concat([FRAME[:2], FRAME[:1]]))


def test_a_final_outcome_is_never_part_of_the_past():
    frame = FRAME.assign(reward=FRAME.episode + 1)
    asked = ask(tp.read_log(frame, "age", outcome_at_end=True).schema, frame[:3])
    assert asked.past.reward[:2].tolist() == [0, 0]


def test_rows_without_steps_are_not_all_put_at_the_first():
    rows = FRAME.rename(columns={"step": "week"})
    assert read_cases(LOG.schema, rows).obs.step.tolist() == FRAME.step.tolist()
    assert "Rename it to 'step'" in refusal(read_cases, LOG.schema, rows[::-1])
    assert "horizon" in refusal(read_cases, LOG.schema, rows.drop(columns="week").assign(episode=1))


def test_a_dated_log_is_decided_by_dates_or_by_positions():
    months = np.array(["2010-11", "2010-12", "2011-01"])
    schema = tp.read_log(FRAME.assign(step=months[FRAME.step]), "age").schema
    assert [read_cases(schema, {"age": 3}, None, step).obs.step[0] for step in (*months, 1)] == [0, 1, 2, 1]
    later = {"age": 3, "episode": [1, 1, 2, 2], "step": ["2030-02", "2030-01", "2030-02", "2030-06"]}
    asked = ask(schema, later | {"action": "drug", "reward": 1})
    assert asked.obs.step.tolist() == [1, 0, 0, 1]
    assert asked.flags().tolist() == ["", "", "", "incomplete history"]


def test_a_dated_row_that_cannot_be_a_first_one_is_flagged():
    frame = clinic(20).assign(step=lambda f: 2015 + f.step + f.episode % 3)
    asked = read_cases(tp.read_log(frame, []).schema, {"step": 2030, "state": ["ill", "well"]})
    assert asked.flags().tolist() == ["", "incomplete history"]


def test_dated_rows_that_come_alone_are_flagged_where_no_state_tells_their_step():
    schema = tp.read_log(FRAME.assign(step=2015 + FRAME.step + FRAME.episode % 3), []).schema
    assert read_cases(schema, {"step": [2030, 2031]}).flags().tolist() == ["incomplete history"] * 2
    assert not read_cases(schema, {"step": [2030, 2031, 2031], "episode": [1, 1, 2]}).flags().any()
    assert not read_cases(schema, {"step": [0, 2]}).flags().any()


@pytest.mark.parametrize("timed", [False, True])
def test_rows_so_far_whose_weeks_start_again_are_refused(timed):
    weekly = FRAME.assign(step=FRAME.step + 1)
    schema = tp.read_log(weekly, [], ongoing=True, discount=0.9, timed=timed).schema
    assert "new year" in refusal(read_cases, schema, {"episode": 7, "step": [51, 52, 1]})
    assert np.diff(read_cases(schema, {"episode": 7, "step": [51, 52, 53]}).obs.step).tolist() == [1, 1]


def test_rows_so_far_whose_numbers_are_dates_are_refused():
    schema = tp.read_log(FRAME.assign(step=FRAME.step * 10**6 + 1012024), [], timed=True).schema
    assert "ddmmyyyy" in refusal(read_cases, schema, {"episode": 7, "step": [31012024, 1022024]})


def test_any_later_week_of_a_programme_is_decided_with_its_own_die():
    policy = tp.start(tp.Space(1, 2, 1), ongoing=True, discount=0.9, step="week")
    weeks = [policy.explore({"episode": range(40), "week": week}).actions for week in (7, 8, 8)]
    assert (weeks[0] != weeks[1]).any() and (weeks[1] == weeks[2]).all()
    counted = tp.read_log(FRAME, "age", ongoing=True, discount=0.9).schema
    assert read_cases(counted, {"age": 3, "step": 300}).obs.step.tolist() == [300]


def test_an_unseen_combination_of_bins_gets_the_nearest_state():
    frame = FRAME.assign(pulse=FRAME.bp - 40)
    bins = {"bp": [115, 130, 145], "pulse": [75, 90, 105]}
    schema = tp.read_log(frame, [], state=["bp", "pulse", "mood"], bins=bins).schema
    asked = read_cases(schema, {"bp": [150, 150], "pulse": [110, 100], "mood": "low"})
    near, nearest = schema.space.state_labels[asked.obs.state]
    assert near == "bp>=145 & pulse>=105 & mood=low"
    assert nearest in (near, "130<=bp<145 & 90<=pulse<105 & mood=low")
    assert asked.flags().tolist() == ["", "unseen state"]
    between = read_cases(schema, {"bp": 100, "pulse": 100, "mood": "low"}).obs.state[0]
    assert schema.space.states[between] == "115<=bp<130 & 75<=pulse<90 & mood=low"


def test_no_edge_of_a_bin_is_one_cases_own_value():
    log = tp.read_log(FRAME.assign(bp=np.arange(90) * 1.37), [], state="bp", bins={"bp": 3})
    assert not np.isin(log.schema.state_rule.edges[0], log.episodes.measurements).any()
    assert np.bincount(log.episodes.state).tolist() == [30, 30, 30]


def test_eligibility_may_change_from_row_to_row():
    frame = FRAME.assign(may=np.where(FRAME.bp > 120, "yes", "no"))
    log = tp.read_log(frame, "age", eligible={"drug": "may"})
    for obs in (log.schema.situations(log.episodes)[0], read_cases(log.schema, frame).obs):
        assert obs.permitted[:, 0].tolist() == (FRAME.bp > 120).tolist()
    assert "eligible" in refusal(read_cases, log.schema, frame.assign(may=None))
    fixed = tp.read_log(frame.assign(may="no"), "age", eligible={"drug": "may"})
    assert not log.schema.situations(fixed.episodes_in(log.schema))[0].permitted[:, 0].any()


@pytest.mark.parametrize(
    ("rule", "open_to_drug"),
    [
        ({"at_most": {"drug": 2}}, [1, 1, 1, 0, 0, 0]),
        ({"no_repeat": ["drug"]}, [1, 1, 0, 0, 1, 1]),
        ({"no_restart": ["drug"]}, [1, 1, 1, 1, 0, 0]),
        ({"never_after": {"drug": ["stop"]}}, [1, 1, 1, 1, 1, 0]),
    ],
)
def test_rules_on_the_past(rule, open_to_drug):
    policy = tp.start(tp.Space(1, ["drug", "rest", "stop"], 6), **rule)
    rows = {"episode": 1, "step": range(6), "action": ["rest", "drug", "drug", "rest", "stop", None]}
    assert (policy.explore(rows).probabilities[:, 0] > 0).tolist() == open_to_drug
    assert past_keywords(policy._schema.space, policy._schema.past_rules) == rule
    assert policy.explore({"episode": 1, "step": 3}).flags.tolist() == ["incomplete history"]
    assert "unknown action" in refusal(tp.start, tp.Space(1, ["pill", "rest", "stop"], 6), **rule)


def test_a_wide_case_is_asked_for_its_next_step():
    wide = table("A1 A2 responds bmi4 y age / a b no 30 5 1 / b . yes 28 7 2 / b a no 31 2 3")
    lists = {"action": ["A1", "A2"], "state": [None, "responds"], "bmi": [None, "bmi4"]}
    schema = tp.read_log(wide, "age", wide=lists, reward="y").schema
    cases = table("A1 A2 responds bmi4 age / . . . . 1 / a . no 33 2 / a . yes 20 3 / b . . . 4 / b . no . 5")
    asked = ask(schema, cases)
    assert asked.obs.step.tolist() == [0, 1, 1, 1, 1]
    assert asked.labels(np.zeros(5, int)).tolist() == ["a", "a", None, None, "a"]
    assert asked.flags().tolist() == ["", "", *["nothing to decide"] * 2, "missing measurement"]
    assert asked.obs.measurements[1].tolist() == [33]
    assert ask(schema, cases, None, 0).obs.step.tolist() == [0] * 5
    assert ask(schema, {"age": [1, 2]}).obs.step.tolist() == [0, 0]
    assert ask(schema, {"age": 1, "step": 1, "state": "no", "bmi": 9}).obs.measurements.tolist() == [[9]]


def test_rows_after_an_end_have_nothing_to_decide():
    policy = tp.start(tp.Space(["ill", "dead"], ["a"], 3, "dead"))
    rows = table("episode step state action / 1 0 ill a / 1 1 dead . / 1 2 . . / 2 0 ill .")
    assert policy.act(rows).tolist() == ["a", None, None, "a"]
    assert "is terminal" in refusal(policy.act, rows[1:2])


def test_a_context_column_may_be_called_state():
    log = tp.read_log(clinic(20).assign(state=lambda f: f.x_site), "state", state=None)
    assert read_cases(log.schema, {"state": "south"}).obs.contexts.tolist() == [[0, 1]]
    assert_same_log(tp.read_log(clinic(20).assign(state=lambda f: f.x_site), **log.schema.reading), log)


def test_live_batches_carry_their_declarations_into_the_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("log.csv", index=False)
    run("start --actions drug,rest --ongoing --discount 0.8 --measurements bp --at-most drug=3 -o s.tplan")
    schema = tp.read_log("log.csv", "age", **tp.load("s.tplan")._schema.declarations).schema
    assert (schema.ongoing, schema.discount, schema.measured.columns) == (True, 0.8, ("bp",))
    assert schema.declarations["at_most"] == {"drug": 3}
