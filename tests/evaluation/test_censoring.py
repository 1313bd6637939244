"""Missing outcomes and times to an event, against closed forms and a plain Aalen-Johansen estimator."""

import numpy as np
import pandas as pd
import pytest
from clinic import refusal
from hypothesis import given, settings
from hypothesis import strategies as st
from judged_logs import QUICK

import tailorplan as tp
from tailorplan.data.spells import EVENT
from tailorplan.off_policy.completion import Completion

TIMES = {"reward": "time", "event": "status"}


def covers(found, truth, width=np.inf):
    spare = (found.high - found.low) / 4
    assert found.low - spare <= truth <= found.high + spare and found.high - found.low < width, (found, truth)


def trial(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame({"action": rng.integers(2, size=n), "x": rng.uniform(-1, 1, n)})


def followed(cases, event, end):
    return cases.assign(time=np.minimum(event, end), status=(event <= end) * 1)


def once(frame, context="x", **options):
    return tp.read_log(frame, context, episode=None, **options)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 2)), min_size=2, max_size=9), st.integers(1, 6))
def test_with_no_covariates_the_pseudo_outcomes_average_to_aalen_and_johansens_estimate(cases, by):
    time, status = np.array(cases).T
    log = once({"action": 0 * time, "time": time, "status": status}, [], **TIMES, competing=2, follow_up=6)
    alive, risk = 1.0, 0.0
    for t in np.unique(time[time <= by]):
        risk += alive * np.sum((time == t) & (status == 1)) / np.sum(time >= t)
        alive *= 1 - np.sum((time == t) & (status > 0)) / np.sum(time >= t)
    assert Completion(log.schema, log.episodes, 0).times.risk(by, [EVENT])[0].mean() == pytest.approx(
        risk, abs=1e-5
    )


def test_drop_out_that_depends_on_a_column_invents_no_gain():
    rng, cases = trial(3000)
    frail = cases.x > 0
    frame = followed(
        cases, rng.exponential(np.where(frail, 4, 30)), rng.exponential(np.where(frail & cases.action, 4, 60))
    )
    found = tp.compare({0: [0], 1: [1]}, once(frame, **TIMES, follow_up=10), **QUICK)
    covers(found[1].worth, np.mean([m * (1 - np.exp(-10 / m)) for m in (4, 30)]), 1)
    covers(found[1].risk(5).policy, 1 - np.exp(-5 / np.array([4, 30])).mean(), 0.1)
    covers(found.risk(5, 1, 0).ratio, 1, 0.4)
    covers(found.ratio(1, 0), 1, 0.2)
    covers(found[1].curve()[10].policy, np.exp(-10 / np.array([4, 30])).mean(), 0.15)


def test_a_time_beyond_what_an_arm_saw_cannot_be_told():
    rng, cases = trial(1500)
    frame = followed(cases, rng.exponential(20, 1500), rng.uniform(0, np.where(cases.action, 12, 80)))
    found = tp.compare({0: [0], 1: [1]}, log := once(frame, **TIMES, follow_up=60), **QUICK)
    assert found[1].outcome == "cannot tell" and not found[1].risk(40).policy.known
    assert "unknown" in repr(log) and "follow_up" in found[1].verdict
    covers(found[1].risk(8).policy, 1 - np.exp(-8 / 20), 0.15)
    covers(found[0].risk(40).policy, 1 - np.exp(-2), 0.15)


def test_late_entrants_stand_for_those_who_died_before_they_could_enter():
    rng, cases = trial(5000)
    event, entry = rng.exponential(np.where(cases.x > 0, 4, 20)), rng.uniform(-3, 6, 5000).clip(0)
    frame = followed(cases, event, entry + rng.exponential(30, 5000)).assign(entry=entry)[event > entry]
    found = tp.evaluate([1], once(frame, **TIMES, start="entry", follow_up=10), **QUICK)
    covers(found.risk(6).policy, 1 - np.exp(-6 / np.array([4, 20])).mean(), 0.12)


def staged(n, seed=0):
    """Two stages of length 3. Action 1 halves its stage's hazard of 0.2, and those with a high `bp` leave."""
    rng, rows, there = np.random.default_rng(seed), [], np.ones(n, bool)
    for step in range(2):
        action, bp = rng.integers(2, size=n), rng.normal(size=n)
        rate = 0.2 / (1 + action) * np.where(bp > 0, 1.5, 0.5)
        event, end = rng.exponential(1 / rate), rng.exponential(np.where(bp > 0, 6, 60)).clip(max=3)
        row = followed(pd.DataFrame({"episode": range(n), "action": action, "bp": bp}), event, end)
        rows.append(row.assign(start=3 * step, time=row.time + 3 * step)[there])
        there &= row.time.to_numpy() == 3
    return pd.concat(rows, ignore_index=True)


def test_start_and_stop_rows_read_as_one_time_on_the_scale_of_the_steps():
    frame, options = staged(4000), {"context": [], "measurements": "bp", "follow_up": 6, **TIMES}
    log = tp.read_log(frame, start="start", **options)
    whole = frame.assign(**frame.groupby("episode")[["time", "status"]].transform("last"))
    for other in (tp.read_log(each, step="start", **options) for each in (frame, whole)):
        np.testing.assert_allclose(other.episodes.spell, log.episodes.spell)
    np.testing.assert_allclose(
        tp.read_log(log.columns(), [], event="event", start="start").episodes.spell, log.episodes.spell
    )
    stage, found = np.exp([-0.45, -0.15]).mean(), tp.evaluate([1, 1], log, **QUICK)
    covers(found.survival([3, 6])[3].policy, stage, 0.08)
    covers(found.risk(6).policy, 1 - stage**2, 0.12)
    assert np.mean(tp.fit(log, learner="a-learning").act(frame) == 1) > 0.9


def test_later_decisions_of_unknown_time_are_judged_by_the_complete_cases():
    rng, first = trial(4000)
    wait, second, end = rng.exponential(2, 4000), rng.integers(2, size=4000), rng.uniform(0, 30, 4000)
    frame = followed(first, wait + rng.exponential(3 + 5 * second), end).assign(
        A2=np.where(wait < end, second, np.nan)
    )
    log = tp.read_log(
        frame.rename(columns={"action": "A1"}), "x", wide={"action": ["A1", "A2"]}, **TIMES, follow_up=10
    )
    assert "first step alone" in repr(log)
    covers(
        tp.evaluate([1, 1], log, **QUICK).risk(6).policy, 1 - (8 * np.exp(-6 / 8) - 2 * np.exp(-3)) / 6, 0.12
    )


def test_fit_learns_who_lives_longer_under_which_action():
    rng, cases = trial(2000)
    frame = followed(
        cases, rng.exponential(np.where(cases.action == (cases.x > 0), 20, 6)), rng.uniform(0, 30, 2000)
    )
    for role, best in (("reward", cases.x > 0), ("cost", cases.x < 0)):
        policy = tp.fit(once(frame, event="status", follow_up=12, **{role: "time"}))
        assert np.mean(policy.act(cases) == best) > 0.9


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        ([0, 1, 2], {"competing": [2]}),
        (["alive", "relapse", "died"], {"event_codes": "relapse", "competing": "died"}),
        ([3, 0, 9], {"event_codes": 0, "censor_codes": [1, 2, 3], "competing": 9}),
    ],
)
def test_event_codes_are_read_as_declared(codes, options):
    frame = pd.DataFrame({"action": [0, 1] * 3, "time": np.arange(1.0, 7), "status": codes * 2})
    log = once(frame, [], **TIMES, **options)
    assert log.columns()["event"].tolist() == [0, 1, 2] * 2
    assert tp.read_log(frame, **log.schema.reading).columns()["event"].tolist() == [0, 1, 2] * 2
    assert "was not declared" in refusal(once, frame, [], **TIMES)


def test_cdisc_reasons_for_censoring_may_be_above_one():
    frame = pd.DataFrame({"action": [0, 1] * 2, "AVAL": [1.0, 2, 3, 4], "CNSR": [0, 1, 2, 0]})
    assert once(frame, [], reward="AVAL", censored="CNSR", follow_up=4).columns()["event"].tolist() == [
        1,
        0,
        0,
        1,
    ]


def test_impossible_times_are_refused():
    frame = staged(30)
    options = {"context": [], "start": "start", **TIMES}
    assert "0 or more" in refusal(tp.read_log, frame.assign(time=frame.time - 9), **options)
    assert "overlap" in refusal(tp.read_log, frame.assign(start=frame.start * 2 / 3), **options)
    assert "no event" in refusal(tp.evaluate([1], once(trial(40)[1].assign(reward=1.0)), **QUICK).risk, 1)


def test_a_final_outcome_that_is_missing_by_a_later_measurement_is_allowed_for():
    rng, cases = trial(3000)
    bp, second = rng.normal(size=3000), rng.integers(2, size=3000)
    y = np.where(
        rng.random(3000) < np.where(bp > 0, 0.7, 0.05), np.nan, 2 * bp + second + rng.normal(size=3000)
    )
    frame, wide = cases.assign(A2=second, bp2=bp, y=y), {"action": ["action", "A2"], "bp": [None, "bp2"]}
    message = refusal(tp.read_log, frame, "x", wide=wide, reward="y")
    assert "missing_reward=0" in message and "short_episodes='censored'" in message
    log = tp.read_log(frame, "x", wide=wide, reward="y", short_episodes="censored")
    assert len(log) == 3000 and f"({np.isnan(y).sum():,} censored)" in repr(log)
    covers((found := tp.evaluate([1, 1], log, **QUICK)).worth, 1, 0.6)
    covers(found.logged, 0.5, 0.4)


def test_one_action_for_all_is_chosen_for_those_without_an_outcome_too():
    rng, cases = trial(3000)
    paid = cases.action * np.where(cases.x > 0, 1, -2) + rng.normal(size=3000)
    log = once(
        cases.assign(reward=paid.mask(rng.random(3000) < np.where(cases.x > 0, 0.05, 0.8))),
        short_episodes="censored",
    )
    assert set(tp.fit(log, learner="fixed-action").act(cases)) == {0}
    assert len(tp.cross_validate(log, learner="myopic", **QUICK).scores) == 3000


def test_a_group_that_never_has_an_outcome_cannot_be_told():
    rng, cases = trial(1500)
    frame = cases.assign(reward=np.where(cases.x > 0.4, np.nan, rng.normal(size=1500)))
    assert tp.evaluate([1], once(frame, short_episodes="censored"), **QUICK).outcome == "cannot tell"


def test_no_outcome_is_worth_the_missing_reward_once_the_wait_is_over():
    days = pd.date_range("2024-01-01", periods=10).astype(str)
    frame = pd.DataFrame({"action": [0, 1] * 5, "decided_at": days, "reward": [5, None] * 5})
    assert once(frame, [], missing_reward=0).columns()["reward"].tolist() == [5, 0] * 5
    log = once(frame, [], missing_reward=0, wait="3d")
    np.testing.assert_array_equal(log.columns()["reward"], [5, 0, 5, 0, 5, 0, 5, np.nan, np.nan, np.nan])


def test_a_censored_episode_stops_at_its_first_missing_reward():
    frame = pd.DataFrame({"episode": [1, 1, 1, 2, 2, 2], "action": 0, "reward": [1, None, 3, 4, 5, 6]})
    log = tp.read_log(frame, [], short_episodes="censored")
    assert log.episodes.lengths.tolist() == [2, 3] and "1 rows of 1 episodes" in repr(log)


def test_a_mark_that_stays_on_counts_once_and_has_a_risk_up_to_the_last_step():
    rng, (episode, step) = np.random.default_rng(0), np.divmod(np.arange(4500), 3)
    when = (rng.geometric(0.3, 1500) - 1)[episode]
    frame = pd.DataFrame({"episode": episode, "step": step, "dead": (step >= when) * 1})
    frame = frame.assign(action=np.where(step > when, np.nan, rng.integers(2, size=4500)), again=frame.dead)
    assert "ended='dead'" in refusal(tp.read_log, frame, [], cost="dead", short_episodes="ended")
    found = tp.evaluate([1] * 3, tp.read_log(frame, [], cost="dead", ended="dead", outcomes="again"), **QUICK)
    for each in (found.worth, found.other_outcomes["again"].policy, found.risk(3).policy):
        covers(each, 1 - 0.7**3, 0.2)


def test_once_started_it_stays():
    frame = pd.DataFrame(
        {"episode": [1, 1, 2, 2], "action": ["wait", "treat", "treat", "treat"], "reward": [1, 0, 0, -1]}
    )
    policy = tp.fit(tp.read_log(frame, [], no_stop="treat"))
    assert policy.act({"episode": [3, 3], "action": ["treat", None]})[1] == "treat"


def test_one_decisions_effect_on_the_next_outcome_counts_available_rows_by_case():
    rng, (episode, step) = np.random.default_rng(0), np.divmod(np.arange(2400), 30)
    available = rng.random(2400) < 0.7
    sent = available & (rng.random(2400) < 0.5)
    reward = sent * (1 + rng.normal(size=80)[episode]) + 3 * available + rng.normal(size=2400)
    table = {"episode": episode, "step": step, "action": sent * 1, "available": available, "reward": reward}
    decisions = tp.read_log(table, [], eligible={1: "available"}).by_decision()
    assert len(decisions) == available.sum()
    effect = tp.compare({1: [1], 0: [0]}, decisions, **QUICK).difference(1, 0)
    covers(effect, 1, 0.7)
    assert effect.high - effect.low > 0.35  # each case's own effect has a deviation of 1


def test_the_curves_of_all_strategies_are_drawn(tmp_path):
    rng, cases = trial(400)
    log = once(followed(cases, rng.exponential(5, 400), rng.uniform(0, 20, 400)), **TIMES, follow_up=8)
    found = tp.compare({"never": [0], "always": [1]}, log, **QUICK)
    (axes,) = found.plot_risks(tmp_path / "risks.png").axes
    assert [line.get_label() for line in axes.lines] == ["never", "always", "What was done"]
    assert axes.lines[1].get_ydata()[-1] == pytest.approx(found["always"].risk(8).policy.value)
    assert (tmp_path / "risks.png").read_bytes()[1:4] == b"PNG"
    tp.write_report(found, tmp_path / "report.html")
    assert "risk of the event" in (tmp_path / "report.html").read_text("utf-8")
