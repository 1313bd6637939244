"""Tables as people keep them read as the same episodes, and what a refusal advises works."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from clinic import assert_same_episodes, assert_same_log, clinic, refusal, table
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp
from tailorplan.data.episodes import ENDED
from tailorplan.data.measurements import ELAPSED
from tailorplan.off_policy.completion import Completion


def trial(n=40, steps=3, seed=0, early=0.3):
    """A long log with one final outcome, in which a share of the cases stop early."""
    rng = np.random.default_rng(seed)
    lengths = np.where(rng.random(n) < early, rng.integers(1, steps + 1, n), steps)
    lengths[:2] = steps
    case = np.repeat(np.arange(n), lengths)
    frame = pd.DataFrame({"episode": case, "age": rng.integers(20, 80, n)[case]})
    frame["step"] = frame.groupby("episode").cumcount()
    return frame.assign(
        state=rng.choice(["ill", "well"], len(case)),
        action=rng.integers(3, size=len(case)),
        bp=np.where(rng.random(len(case)) < 0.1, np.nan, rng.integers(100, 160, len(case))),
        reward=np.where(frame.step == lengths[case] - 1, rng.integers(1, 99, n)[case] / 4, 0),
    )


def widened(frame, names=("state", "action", "bp")):
    """The log with a row for each case, and the keyword `wide` for it."""
    wide = frame.pivot(index="episode", columns="step", values=list(names))
    wide.columns = [f"{name}{step}" for name, step in wide.columns]
    once = frame.groupby("episode").agg(age=("age", "first"), y=("reward", "sum"))
    lists = {name: [f"{name}{step}" for step in range(frame.step.max() + 1)] for name in names}
    return wide.infer_objects().join(once).reset_index(), lists


def read(frame, **options):
    return tp.read_log(frame, "age", **options)


TRIAL = trial()
EXPECTED = read(TRIAL, short_episodes="ended")
LAST = TRIAL.reward > 0
REPEATED = TRIAL.assign(reward=TRIAL.groupby("episode").reward.transform("sum"))


@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(
    seed=st.integers(0, 999),
    steps=st.integers(1, 4),
    form=st.sampled_from(["frame", "csv", "csv from R", "parquet"]),
    paid_by_step=st.booleans(),
)
def test_one_log_reads_alike_long_and_wide(seed, steps, form, paid_by_step, tmp_path_factory):
    long = trial(30, steps, seed)
    wide, lists = widened(long, ("state", "action", "bp", *["reward"] * paid_by_step))
    source = wide = wide.sample(frac=1, random_state=seed)
    if form == "parquet":
        wide.to_parquet(source := tmp_path_factory.getbasetemp() / "wide.parquet")
    elif form != "frame":
        source = tmp_path_factory.getbasetemp() / "wide.csv"
        wide.convert_dtypes().to_csv(source, index=False, na_rep="NA" * (form == "csv from R"))
    options = {"short_episodes": "ended"} if paid_by_step else {"reward": "y"}
    expected = read(long.sample(frac=1, random_state=seed), measurements="bp", short_episodes="ended")
    assert_same_log(read(source, wide=lists, **options), expected)


def test_a_wide_step_may_lack_a_column():
    wide = table("A1 A2 responds bmi4 y age / a b no 30 5 1 / b . yes 28 7 2 / b a no 31 2 3")
    lists = {"action": ["A1", "A2"], "state": [None, "responds"], "bmi": [None, "bmi4"]}
    log = read(wide, wide=lists, reward="y")
    columns = log.columns()
    assert columns["state"].tolist() == ["start", "no", "start", "start", "no"]
    assert columns["reward"].tolist() == [0, 5, 7, 0, 2]
    np.testing.assert_array_equal(columns["bmi"], [np.nan, 30, np.nan, np.nan, 31])
    assert log.schema.space.terminal == ("yes",)
    assert log.episodes.final[1].tolist() == [28]


def test_a_wide_table_is_refused_in_its_own_words():
    wide, lists = widened(TRIAL)
    options = {"wide": lists, "reward": "y"}
    assert "column 'bp1', row 2" in refusal(read, wide.assign(bp1=[1, "high"] + [1] * 38), **options)
    assert "one row for each case" in refusal(read, pd.concat([wide, wide[:1]]), **options)
    assert "2 for 'bp'" in refusal(read, wide, wide=lists | {"bp": ["bp0", "bp1"]}, reward="y")
    assert "but not 'action'" in refusal(read, wide, wide={"bp": lists["bp"]}, reward="y")
    assert "`wide` (--wide)" in refusal(read, wide, reward="y")
    for later in ("bp1", "action0"):
        assert "not known at an episode's start" in refusal(tp.read_log, wide, later, **options)
    assert read(wide, measurements="bp*", **options).schema.measured.columns == ("bp",)
    assert tp.read_log(wide, "bp0", **options).schema.encoder.columns == ("bp0",)
    assert_same_log(read(wide, wide={name: f"{name}?" for name in lists}, reward="y"), read(wide, **options))


def test_a_final_outcome_reads_alike_however_it_is_written():
    closing = TRIAL[LAST].assign(step=TRIAL.step + 1, action=None, state=None)
    assert_same_log(read(TRIAL.assign(reward=TRIAL.reward.where(LAST))), EXPECTED)
    assert_same_log(read(pd.concat([TRIAL.assign(reward=np.nan), closing])), EXPECTED)
    assert_same_log(read(pd.concat([TRIAL.assign(reward=0), closing]), short_episodes="ended"), EXPECTED)
    for frame in (TRIAL, REPEATED, REPEATED.assign(reward=REPEATED.reward.where(TRIAL.step == 0))):
        assert_same_log(read(frame, outcome_at_end=True), EXPECTED)


def test_a_repeated_reward_is_refused_until_it_is_explained():
    assert "outcome_at_end=True" in refusal(read, REPEATED, short_episodes="ended")
    paid_again = read(REPEATED, outcome_at_end=False, short_episodes="ended").episodes
    np.testing.assert_array_equal(paid_again.returns, EXPECTED.episodes.returns * paid_again.lengths)
    assert "one final outcome" in refusal(read, TRIAL.assign(reward=TRIAL.step + 1), outcome_at_end=True)


def test_a_missing_final_outcome_is_censored_only_when_said():
    frame = TRIAL.assign(reward=TRIAL.reward.where(LAST & (TRIAL.episode > 0)))
    assert "short_episodes='censored'" in refusal(read, frame)
    episodes = read(frame, short_episodes="censored").episodes
    assert episodes.censored.tolist() == [True] + [False] * 39
    assert episodes.lengths[0] == 3 and episodes.unpaid.sum() == 1


def padded(**cells):
    grid = pd.MultiIndex.from_product([range(40), range(3)], names=["episode", "step"])
    frame = TRIAL.set_index(["episode", "step"]).reindex(grid).reset_index()
    return frame.assign(**{name: frame[name].where(frame.action.notna(), v) for name, v in cells.items()})


def test_rows_padded_after_an_end_are_no_steps():
    assert "short_episodes='ended'" in refusal(read, padded())
    assert_same_log(read(padded(), short_episodes="ended"), EXPECTED)
    for frame in (padded(state="dead"), padded(state="dead", reward=0)):
        log = read(frame)
        assert log.schema.space.terminal == ("dead",)
        np.testing.assert_array_equal(log.episodes.returns, EXPECTED.episodes.returns)
        assert not log.episodes.censored.any()


def unmarked(log):
    return replace(log, episodes=replace(log.episodes, spell=None))


def test_an_end_may_be_marked_on_one_row_from_there_on_or_on_all():
    frame = padded()
    short = frame.groupby("episode").action.transform("count") < 3
    on_one = short & (frame.reward > 0)
    for marks in (on_one, frame.action.isna(), on_one | frame.action.isna(), short):
        assert_same_log(unmarked(read(frame.assign(died=marks), ended="died")), EXPECTED)
    carried = frame.assign(died=on_one | frame.action.isna()).ffill().assign(reward=frame.reward)
    assert_same_log(unmarked(read(carried, ended="died")), EXPECTED)
    assert read(frame.assign(died=False), ended="died").episodes.censored.sum() == on_one.sum()
    assert "last reward is needed" in refusal(
        read, frame.assign(died=on_one, reward=frame.reward.mask(on_one)), ended="died"
    )
    assert "goes on here" in refusal(read, frame.assign(died=frame.step == 0), ended="died")


def test_a_censoring_column_coded_one_for_observed_is_never_read_backwards():
    lost = LAST & (TRIAL.step < 2)
    expected = read(TRIAL.assign(censored=lost))
    assert_same_log(log := read(TRIAL.assign(C=1 - lost), censored="C"), expected)
    assert "0 was read as censored" in repr(log)
    by_case = TRIAL.assign(C=1 - lost.groupby(TRIAL.episode).transform("max"))
    assert "`observed`" in refusal(read, by_case, censored="C")
    assert_same_log(read(by_case, observed="C"), expected)
    assert_same_log(read(by_case, censored="C", short_episodes="ended"), EXPECTED)
    assert_same_log(read(by_case.assign(C=1 - by_case.C), censored="C"), expected)


def test_times_to_an_event_average_to_the_restricted_mean():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=20_000)
    time, lost = rng.exponential(10.0 + 10 * arm), rng.exponential(40.0 - 25 * arm)
    frame = pd.DataFrame({"action": arm, "y": np.minimum(time, lost), "died": time < lost})
    options = {"context": [], "episode": None, "follow_up": 20}
    log = tp.read_log(frame, reward="y", event="died", **options)
    means = np.bincount(arm, Completion(log.schema, log.episodes, 0).episodes.reward) / np.bincount(arm)
    np.testing.assert_allclose(means, [10 * (1 - np.exp(-2)), 20 * (1 - np.exp(-1))], atol=0.25)
    named = frame.rename(columns={"y": "survival_months"})
    assert_same_log(tp.read_log(named, reward="survival_months", ended="died", **options), log)
    whole = tp.read_log(frame.assign(died=True), reward="y", event="died", **options)
    np.testing.assert_allclose(whole.episodes.reward, frame.y.clip(upper=20))


@pytest.mark.parametrize(
    "visits",
    [
        [0, 3, 12],
        [0.5, 1, 1.5],
        ["V1", "V2", "V10"],
        ["Week 2", "Week 4", "Week 12"],
        ["Baseline", "2 weeks", "Month 1"],
        ["Day -7", "Day 0", "Day 14"],
        ["November", "December", "January"],
    ],
    ids=str,
)
def test_visits_are_ordered_as_people_mean_them(visits):
    frame = TRIAL.assign(step=np.array(visits, object)[TRIAL.step]).sample(frac=1, random_state=0)
    log = read(frame, short_episodes="ended")
    assert_same_episodes(log.episodes, EXPECTED.episodes)
    assert list(log.schema.space.visits) == visits
    assert log.schema.space.step_index(visits[::-1]).tolist() == [2, 1, 0]
    gap = frame[(frame.episode > 0) | (frame.step != visits[1])]
    assert f"no step {visits[1]!r}" in refusal(read, gap, short_episodes="ended")


@pytest.mark.parametrize(
    "steps",
    [
        np.array(["2010-11", "2010-12", "2011-01"])[TRIAL.step],
        np.array(["Nov 2010", "Dec 2010", "Jan 2011"])[TRIAL.step],
        np.array(["2010Q4", "2011Q1", "2011Q2"])[TRIAL.step],
        np.array([201011, 201012, 201101, 201102])[TRIAL.step + TRIAL.episode % 2],
        np.array(["2011-12", "2012-13", "2013-14", "2014-15"])[TRIAL.step + TRIAL.episode % 2],
        pd.to_timedelta(7 * TRIAL.step + TRIAL.episode, "D"),
        2015 + TRIAL.step + TRIAL.episode % 4,
        TRIAL.step + TRIAL.episode % 7,
    ],
)
def test_cases_may_enter_at_times_of_their_own(steps):
    log = read(TRIAL.assign(step=steps).sample(frac=1, random_state=0), short_episodes="ended")
    assert_same_log(log, EXPECTED)


def test_the_advice_on_steps_works():
    late = TRIAL[(TRIAL.episode > 0) | (TRIAL.step > 0)]
    assert "timed=True" in refusal(read, late, short_episodes="ended")
    assert read(late, timed=True, short_episodes="ended").episodes.lengths[0] == 2
    names = ["intake", "review", "discharge"]
    frame = TRIAL.assign(step=np.array(names)[TRIAL.step])[::-1]
    assert "`visits`" in refusal(read, frame)
    assert_same_episodes(read(frame, visits=names, short_episodes="ended").episodes, EXPECTED.episodes)


def test_unequal_intervals_are_a_measurement(tmp_path):
    days = TRIAL.step * (20 + TRIAL.episode)
    for steps in (days, pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")):
        log = read(TRIAL.assign(step=steps), short_episodes="ended")
        assert log.schema.measured.columns == (ELAPSED,)
        np.testing.assert_allclose(log.episodes.measurements[:, 0], (TRIAL.step > 0) * (20 + TRIAL.episode))
        assert_same_log(read(log.columns()), log)


@pytest.mark.parametrize("name", ["week", "visitDate", "semana"])
def test_a_step_column_by_another_name_is_not_read_backwards(name):
    frame = TRIAL.rename(columns={"step": name})
    assert_same_log(read(frame, short_episodes="ended"), EXPECTED)
    for rows in (frame[::-1], frame.sample(frac=1, random_state=0)):
        assert f"step={name!r}" in refusal(read, rows, short_episodes="ended")
        assert_same_log(read(rows, step=name, short_episodes="ended"), EXPECTED)
    assert len(read(frame[::-1], step=None, short_episodes="ended")) == 40


@pytest.mark.parametrize(
    "summary",
    [
        [{"episode": "Total", "reward": TRIAL.reward.sum()}],
        [{"action": "TOTAL", "reward": TRIAL.reward.sum()}],
        [{"episode": "Gesamt", "action": TRIAL.action.sum(), "reward": TRIAL.reward.sum()}],
        [{"reward": TRIAL.reward.sum()}],
        [{"episode": "Mean", "age": 50.2, "action": 1.02, "reward": TRIAL.reward.mean()}, {"episode": "SD"}],
        [{"episode": "Source: the clinic's register"}],
    ],
)
def test_summaries_under_the_table_are_left_out(summary, tmp_path):
    pd.concat([TRIAL.astype(object), pd.DataFrame(summary, dtype=object)]).to_csv(
        tmp_path / "l.csv", index=False
    )
    assert_same_log(log := read(tmp_path / "l.csv", short_episodes="ended"), EXPECTED)
    assert f"row {len(TRIAL) + 1}" in repr(log)


def test_an_action_may_be_called_total_or_na():
    for label in ("total", "NA"):
        frame = TRIAL.assign(action=TRIAL.action.map({0: label, 1: "partial", 2: "rest"}))
        np.testing.assert_array_equal(
            read(frame, short_episodes="ended").episodes.lengths, EXPECTED.episodes.lengths
        )


def test_weights_have_mean_one_and_zero_leaves_a_case_out():
    log = read(TRIAL.assign(w=TRIAL.episode % 4), weight="w", short_episodes="ended")
    assert log.episodes.weight.tolist() == [0.5, 1, 1.5] * 10
    assert "of 0 or more" in refusal(read, TRIAL.assign(w=-1), weight="w", short_episodes="ended")
    assert "one weight" in refusal(read, TRIAL.assign(w=TRIAL.step + 1), weight="w", short_episodes="ended")


def test_other_outcomes_follow_the_rewards_layout():
    frame = REPEATED.assign(spend=TRIAL.step + 1.0, died=TRIAL.episode % 2)
    log = read(frame, outcome_at_end=True, outcomes=["spend", "died"])
    assert log.outcomes["spend"].tolist() == frame.spend.tolist()
    assert log.outcomes["died"].tolist() == (frame.died * LAST).tolist()
    assert log.take([1]).columns()["died"].tolist() == [0, 0, 1]


def test_an_ongoing_log_is_censored_where_the_export_stops():
    rows = "episode week action reward left / 1 5 a 1 0 / 1 6 b 1 1 / 2 6 a 2 0 / 2 7 a 2 0 / 3 7 b 0 1"
    options = {"step": "week", "ongoing": True, "discount": 0.9}
    log = tp.read_log(table(rows), [], ended="left", **options)
    assert log.episodes.censored.tolist() == [False, True, False]
    assert log.episodes.next_state[log.episodes.last[[0, 2]]].tolist() == [ENDED, ENDED]
    assert (log.episodes.step.tolist(), log.episodes.time.tolist()) == ([0, 1, 0, 1, 0], [0, 1, 2])
    assert_same_log(tp.read_log(log.columns(), [], ongoing=True, discount=0.9), log)
    assert tp.read_log(table(rows), [], **options).episodes.censored.all()
    by_absence = tp.read_log(table(rows), [], short_episodes="ended", **options)
    assert by_absence.episodes.censored.tolist() == [False, True, True]
    assert "needs a `discount`" in refusal(tp.read_log, table(rows), [], step="week", ongoing=True)
    assert "below 1" in refusal(tp.read_log, table(rows), [], **options | {"discount": 1})


def test_the_printed_mean_allows_for_censoring():
    frame = clinic(400).assign(reward=lambda f: np.where(f.step == 0, 1, 4 * (f.state == "well")))
    mean = frame.groupby("episode").reward.sum().mean()
    lost = frame[(frame.step == 0) | (frame.state == "ill") | (frame.episode % 4 == 0)]
    assert f"mean return: {mean:.4g} " in repr(tp.read_log(lost, [], short_episodes="censored"))


def test_a_log_is_not_saved_over_its_source(tmp_path):
    TRIAL.to_csv(path := tmp_path / "log.csv", index=False)
    (tmp_path / "link.csv").symlink_to(path)
    before, log = path.read_bytes(), read(path, short_episodes="ended")
    assert "was read from" in refusal(log.take([0]).save, tmp_path / "link.csv")
    assert path.read_bytes() == before


def test_the_command_line_refuses_what_would_lose_something(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRIAL.to_csv("log.csv", index=False)
    (other := tmp_path / "other.csv").write_text("keep,me\n")
    assert "--action is given 2 times" in run("fit log.csv --action a --action b -o p", code=2)
    assert "is given 2 times" in run("start --actions a,b --horizon 2 -o p --output q", code=2)
    assert "episodes" not in run("fit log.csv --context age --short-episodes ended -o other.csv", code=2)
    run("start --actions a,b --horizon 2 -o other.csv", code=2)
    assert other.read_text() == "keep,me\n"
