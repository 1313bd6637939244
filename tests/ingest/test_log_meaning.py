"""Endings, contexts, rules and states made from measurements."""

import numpy as np
import pandas as pd
import pytest
from clinic import assert_same_episodes, clinic, refusal, table

import tailorplan as tp
from tailorplan.data.episodes import ENDED, UNKNOWN

HEAD = "episode state action reward next_state censored / "
HEAD += "1 a go 1 b 0 / 1 b go 2 a 0 / 2 a go 1 a 0 / 2 a go 0 b 0 / "


def last_episode(rows, **options):
    """How the last episode of HEAD + rows ends: what follows, whether it is censored, and the terminals."""
    log = tp.read_log(table(HEAD + rows), [], **options).paid
    space, next_state = log.schema.space, log.episodes.next_state[-1]
    return (
        space.states[next_state] if next_state >= 0 else next_state,
        log.episodes.censored[-1],
        space.terminal,
    )


@pytest.mark.parametrize(
    ("rows", "options", "ending"),
    [
        ("3 a go 5 dead 0", {}, ("dead", False, ("dead",))),
        ("3 a go 5 dead .", {}, ("dead", False, ("dead",))),
        ("3 a go 5 rare 1", {}, ("rare", True, ())),
        ("3 a go 5 rare .", {"short_episodes": "censored"}, ("rare", True, ())),
        ("3 a go 5 dead 0 / 4 a go 5 dead 1", {}, ("dead", False, ("dead",))),
        ("3 a go 5 b 1", {}, ("b", True, ())),
        ("3 a go 5 . 1", {}, (UNKNOWN, True, ())),
        ("3 a go 5 b 0", {}, (ENDED, False, ())),
        ("3 a go 5 b .", {"short_episodes": "ended"}, (ENDED, False, ())),
        ("3 a go 5 b . / 3 b go 5 new .", {}, ("new", False, ())),
        ("3 a go 5 . . / 3 dead . . . .", {}, ("dead", False, ("dead",))),
        ("3 a go 5 b . / 3 b go . . 1", {}, ("b", True, ())),
        ("3 a go 5 b . / 3 b go . . .", {"short_episodes": "censored"}, ("b", True, ())),
        ("3 a go 5 c 1", {"space": tp.Space(["a", "b", "c"], ["go"], 2, ["c"])}, ("c", False, ("c",))),
    ],
)
def test_the_three_endings_stay_apart(rows, options, ending):
    assert last_episode(rows, **options) == ending


def test_a_state_that_every_arrival_stops_in_is_terminal_among_drop_outs():
    deaths = " / ".join(f"{episode} a go 5 dead ." for episode in range(4, 14))
    assert last_episode("3 a go 5 b . / " + deaths, short_episodes="censored") == ("dead", False, ("dead",))


def test_an_unexplained_ending_is_asked_about():
    assert "short_episodes" in refusal(last_episode, "3 a go 5 b .")
    assert "expected a reward" in refusal(last_episode, "3 a go . b 0")
    assert "last reward is needed" in refusal(last_episode, "3 a go 5 dead 0 / 4 a go . dead 1")
    assert "has later rows" in refusal(last_episode, "3 a go 5 b 1 / 3 b go 5 b 0")


def test_an_end_marker_is_no_state():
    log = tp.read_log(
        table("episode state action reward next_state / 1 0 0 1 1 / 1 1 0 1 -1 / 2 0 0 3 -1"), []
    )
    assert log.schema.space.states == (0, 1)
    assert log.episodes.next_state.tolist() == [1, UNKNOWN, ENDED]
    assert log.episodes.returns.tolist() == [2, 3]


def test_censoring_leaves_values_unbiased():
    frame = clinic(1000).assign(reward=lambda f: 1.0 + f.step)
    lost = frame[(frame.step == 0) | (frame.episode % 5 == 0)]
    for reason, value in (("censored", 3.0), ("ended", 1.4)):
        policy = tp.fit(tp.read_log(lost, [], short_episodes=reason))
        np.testing.assert_allclose(policy.action_values(None), value, atol=0.1)


def test_a_cost_is_minimised_and_an_unseen_action_does_not_win():
    frame = clinic().assign(price=lambda f: 5 - f.reward)
    frame = frame[~frame.episode.isin(frame.episode[(frame.state == "well") & (frame.action == "wait")])]
    policy = tp.fit(tp.read_log(frame, "x_age", cost="price"))
    assert policy.act([-1.5, 1.5], "ill", 1).tolist() == ["wait", "drug"]
    np.testing.assert_allclose(policy.action_values([1.5], "ill", 1), [[4, 5]], atol=0.2)
    assert policy.act([-1.5], "well", 1).tolist() == ["drug"]


def test_rules_hold_in_backups_and_after_loading(tmp_path):
    frame = clinic().assign(fit=lambda f: np.where(f.episode % 2, "yes", "no"))
    tp.fit(tp.read_log(frame, "x_age", allowed={"well": ["wait"]}, eligible={"drug": "fit"})).save(
        tmp_path / "p"
    )
    policy, cases = tp.load(tmp_path / "p"), {"x_age": 1.5, "fit": [True, False]}
    assert policy.act(cases, "ill", 1).tolist() == ["drug", "wait"]
    assert policy.act(cases, "well", 1).tolist() == ["wait", "wait"]
    np.testing.assert_allclose(policy.action_values(cases), [[1, 1], [-np.inf, 0]], atol=0.2)
    assert "no column 'fit'" in refusal(policy.act, [[1.5]])
    stuck = {"allowed": {"well": ["drug"]}, "eligible": {"drug": "fit"}}
    assert "no action is permitted in state 'well'" in refusal(tp.read_log, frame, [], **stuck)
    assert "Did you mean 'well'?" in refusal(tp.read_log, frame, [], allowed={"wel": ["drug"]})


def test_contexts_are_encoded_once_for_every_use():
    rows = "episode action reward big kind flag / 1 a 0 9000 u true / 2 a 0 . v FALSE / "
    rows += "3 a 0 1000 v true / 4 a 0 2000 v true"
    log = tp.read_log(table(rows), ["big", "kind", "flag"])
    assert log.episodes.contexts[:2].tolist() == [[9000, 1, 0, 1, 0], [2000, 0, 1, 0, 1]]
    assert log.schema.encoder.sources.tolist() == [0, 1, 1, 2, 0]
    cases = log.schema.cases({"flag": [None, True], "kind": ["u", "new"], "BIG": ["5", np.nan]})
    assert cases.contexts.tolist() == [[5, 1, 0, 1, 0], [2000, 0.25, 0.75, 1, 1]]
    assert (cases.filled.tolist(), cases.novel.tolist()) == ([True, False], [False, True])
    assert tp.read_log(table(rows), ["big"], categorical="big").episodes.contexts.shape == (4, 4)


def test_one_case_in_any_form_is_one_row():
    schema = tp.read_log(clinic(20), "x_*").schema
    case = {"x_site": "south", "x_age": 2.0}
    for form in (case, pd.Series(case), pd.DataFrame([case]), [case], [2.0, "south"], [[2, "south"]]):
        assert schema.cases(form).contexts.tolist() == [[2, 0, 1]]
    for bad in ([np.inf, "south"], ["old", "south"], [2.0], None, [[1, "a"], [1]], {"x_age": 1}, "south"):
        assert refusal(schema.cases, bad)
    blind = tp.read_log(clinic(20), []).schema
    assert [len(blind.cases(form)) for form in (None, np.zeros((3, 0)), clinic(2))] == [1, 3, 4]


def test_a_numeric_frame_is_matched_by_name():
    schema = tp.read_log(clinic(20).assign(x_site=3), "x_*").schema
    frame = pd.DataFrame({"note": "a", "x_site": [4, 5], "x_age": [0.5, 2.0]})
    assert schema.cases(frame).contexts.tolist() == [[0.5, 4], [2, 5]]
    assert schema.cases(frame.assign(x_site=[np.nan, 5])).contexts.tolist() == [[0.5, 3], [2, 5]]


def test_an_array_has_the_tables_column_order():
    frame = clinic(20).assign(x_a=7.0)
    schema = tp.read_log(frame, "x_*").schema
    by_position = schema.cases(frame[["x_age", "x_site", "x_a"]].to_numpy())
    np.testing.assert_array_equal(by_position.contexts, schema.cases(frame).contexts)


def pressures(n, seed):
    rng = np.random.default_rng(seed)
    frame = clinic(n, seed).drop(columns=["state", "next_state"])
    frame = frame.assign(bp=rng.uniform(100, 160, 2 * n).round(), smoker=rng.random(2 * n) < 0.5)
    return frame.assign(reward=(frame.action == "drug") == (frame.bp >= 140))


def test_a_state_is_made_from_measurements_and_the_rule_is_saved(tmp_path):
    tp.fit(tp.read_log(pressures(300, 0), [], state=["bp", "smoker"], bins={"bp": [120, 140]})).save(
        tmp_path / "p"
    )
    policy, cases = tp.load(tmp_path / "p"), {"bp": [139.9, 140, 999], "smoker": "TRUE"}
    assert policy.states[1:3] == ["bp<120 & smoker=True", "120<=bp<140 & smoker=False"]
    assert policy.act(cases, step=1).tolist() == ["wait", "drug", "drug"]
    assert policy.act(None, cases, 1).tolist() == ["wait", "drug", "drug"]
    assert policy.act(None, policy.states[-1], 1).tolist() == ["drug"]


def test_quantile_bins_are_equally_filled():
    log = tp.read_log(pressures(300, 0), [], state="bp", bins={"bp": 3})
    np.testing.assert_allclose(np.bincount(log.episodes.state), 200, atol=15)  # tied values move together
    assert log.schema.space.ordered


def test_a_log_read_alone_is_expressed_in_another_schema():
    frame = pressures(60, 0).astype({"x_site": object})
    frame.loc[frame.episode < 10, "x_age"] = np.nan
    frame.loc[frame.episode > 50, "x_site"] = "east"
    options = {"state": "bp", "bins": {"bp": 3}}
    whole = tp.read_log(frame, ["x_site", "x_age"], **options)
    part = tp.read_log(frame[frame.episode < 20], ["x_age", "x_site"], **options)
    assert part.schema.state_rule != whole.schema.state_rule
    assert_same_episodes(part.episodes_in(whole.schema), whole.episodes.take(np.arange(20)))


def test_codes_that_lost_their_zeros_do_not_pass_for_new_categories():
    frame = clinic(30).replace({"north": "007", "south": "012"})
    coded = tp.read_log(frame, "x_*", categorical="x_site")
    assert "`categorical`" in refusal(tp.read_log(frame, "x_*").episodes_in, coded.schema)


def test_another_schema_reorders_labels_or_says_what_does_not_fit():
    frame = clinic(30)
    log = tp.read_log(frame, "x_*")
    other = tp.read_log(frame, "x_*", space=tp.Space(["well", "gone", "ill"], ["wait", "drug"], 2))
    assert_same_episodes(log.episodes_in(other.schema), other.episodes)
    assert "unknown action 'pill'" in refusal(
        tp.read_log(frame.replace("drug", "pill"), "x_*").episodes_in, log.schema
    )
    assert "no column 'x_site'" in refusal(tp.read_log(frame, "x_age").episodes_in, log.schema)
    assert "cost" in refusal(tp.read_log(frame, "x_*", cost="reward").episodes_in, log.schema)
    first_steps = tp.read_log(frame[frame.step == 0], "x_*")
    assert first_steps.episodes_in(log.schema).censored.all()
    assert "horizon" in refusal(log.episodes_in, first_steps.schema)
