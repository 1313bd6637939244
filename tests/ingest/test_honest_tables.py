"""What only looks like a summary, a step or a time to an event is read as it stands."""

import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from clinic import assert_same_episodes, assert_same_log, refusal

import tailorplan as tp

RNG = np.random.default_rng(0)
ONCE = pd.DataFrame(
    {"action": ["a", "b"] * 20, "age": np.arange(40.0), "reward": RNG.integers(2, 30, 40) / 1}
)
LONG = pd.DataFrame({"episode": np.arange(60) // 3, "step": np.arange(60) % 3, "reward": RNG.random(60)})
LONG = LONG.assign(action=RNG.choice(["a", "b"], 60), age=LONG.episode + 20)
WIDE = pd.DataFrame({"age": [1, 2, 3], "A1": list("aab"), "A2": ["b", None, "a"], "y": [5.0, 6.0, 7.0]})
ACTIONS = {"action": ["A1", "A2"]}


def once(frame, **options):
    return tp.read_log(frame, "age", episode=None, **options)


def read(frame, **options):
    return tp.read_log(frame, "age", **options)


@pytest.mark.parametrize(
    "frame",
    [
        ONCE.assign(action=["total", "partial"] * 20, age=ONCE.age.where(ONCE.age % 5 > 0)),
        ONCE.assign(action=["physio", "Total hip replacement"] * 20, reward=1),
        ONCE.assign(action=["email"] * 37 + ["all channels"] * 3, reward=1),
        ONCE.assign(action=["a"] * 39 + ["b"], reward=ONCE.age.isin([7, 39])),
    ],
)
def test_a_case_is_never_taken_for_a_summary(frame):
    assert len(once(frame)) == 40


def test_summaries_with_every_column_filled_are_left_out():
    def summary(rows, title="Total"):
        return pd.DataFrame({"action": [title], "age": rows.age.sum(), "reward": rows.reward.sum()})

    halves = ONCE[:20], ONCE[20:]
    for parts in (
        [summary(ONCE), ONCE],
        [ONCE, summary(ONCE, "Median").assign(reward=ONCE.reward.median())],
        [halves[0], summary(halves[0]), halves[1], summary(halves[1]), summary(ONCE)],
    ):
        assert once(pd.concat(parts)).episodes.reward.tolist() == ONCE.reward.tolist()


@pytest.mark.parametrize("name", ["months", "Monate", "os.time", "score"])
def test_a_time_to_an_event_is_declared_whatever_its_name(name):
    frame = ONCE.rename(columns={"reward": name}).assign(died=ONCE.age % 3 == 0, lost=ONCE.age % 3 == 1)
    frame = frame.assign(status=np.where(frame.died, "Dead", "Alive"))
    frame = frame.assign(C=np.where(frame.died, "uncensored", "censored"))
    expected = once(frame, reward=name, event="status", follow_up=25).episodes.reward
    for marks in ({"ended": "died", "censored": "lost"}, {"censored": "C"}, {"observed": "died"}):
        assert "follow_up=28" in refusal(once, frame, reward=name, **marks)
        np.testing.assert_allclose(once(frame, reward=name, follow_up=25, **marks).episodes.reward, expected)
    assert once(frame, reward=name).episodes.reward.tolist() == ONCE.reward.tolist()


@pytest.mark.parametrize("reward", [ONCE.reward - 10, ONCE.reward * (ONCE.age % 3 > 0), ONCE.reward / 30])
def test_an_outcome_that_cannot_be_a_time_stays_as_it_is(reward):
    log = once(ONCE.assign(reward=reward, died=ONCE.age % 3 == 0), ended="died")
    assert log.episodes.reward.tolist() == reward.tolist()


def test_a_later_log_is_counted_as_far_as_the_first():
    frame = ONCE.assign(died=ONCE.age % 3 == 0)
    first = once(frame, event="died")
    later = tp.read_log(frame.assign(reward=100 + frame.reward), **first.schema.reading)
    assert first.schema.follow_up == 28 and later.episodes.reward == pytest.approx(28)


@pytest.mark.parametrize(
    "visits",
    [["Week -2", "Baseline", "Week 4"], ["Day -14", "Week -1", "baseline"], ["Screening", "BL", "V1"]],
)
def test_visits_count_from_the_baseline(visits):
    log = read(LONG.assign(step=np.array(visits)[LONG.step])[::-1])
    assert list(log.schema.space.visits) == visits and log.episodes.reward.tolist() == LONG.reward.tolist()


@pytest.mark.parametrize("visits", [["Screening", "Week -2", "Baseline"], ["Day -7", "Baseline", "Day 0"]])
def test_visits_in_no_certain_order_are_refused(visits):
    assert "`visits`" in refusal(read, LONG.assign(step=np.array(visits)[LONG.step]))


@pytest.mark.parametrize(
    ("ends", "known"),
    [
        (["2", "10", "11"], True),
        (["a", "b", "c"], True),
        (["baseline", "week2", "week10"], True),
        (["10_days", "6_weeks", "3_months"], True),
        (["first", "second", "third"], True),
        (["baseline", "6w", "3m"], False),
        (["early", "mid", "late"], False),
    ],
)
def test_a_glob_in_wide_is_in_order_or_refused(ends, known):
    frame = WIDE[["age", "y"]].assign(**{f"drug_{ends[k]}": "xyz"[k] for k in (2, 0, 1)})
    options = {"wide": {"action": "drug_*"}, "reward": "y"}
    if known:
        assert read(frame, **options).columns()["action"][:3].tolist() == ["x", "y", "z"]
    else:
        assert "order" in refusal(read, frame, **options)


def test_ids_with_two_parts_stay_apart():
    ids = np.array([f"{k // 2 + 1}.1" + "0" * (k % 2) for k in range(20)])
    assert len(read(LONG.assign(episode=ids[LONG.episode], step=np.arange(60)), timed=True)) == 20


@pytest.mark.parametrize("part", ["reward", "age"])
@pytest.mark.parametrize("code", [99, -99])
def test_a_labelled_code_far_off_its_scale_is_refused(part, code, tmp_path):
    frame = ONCE.assign(**{part: (ONCE.age % 11).mask(ONCE.age == 5, code)})
    labels = {0: "none", 10: "worst", code: "Keine Angabe"}
    pyreadstat.write_dta(frame, file := tmp_path / "log.dta", variable_value_labels={part: labels})
    assert "'Keine Angabe'" in refusal(once, file)
    assert f"missing={{'{part}': [{code}]}}" in refusal(once, file)
    blank = once(frame.assign(**{part: frame[part].mask(ONCE.age == 5)}), short_episodes="censored")
    for declared in (code, ["Keine Angabe"]):
        log = once(file, missing={part: declared}, short_episodes="censored")
        assert_same_episodes(log.episodes, blank.episodes)
    assert_same_episodes(once(file, missing={part: []}).episodes, once(frame).episodes)
    pyreadstat.write_dta(frame[ONCE.age != 5], file, variable_value_labels={part: labels})
    assert_same_episodes(once(file).episodes, once(frame[ONCE.age != 5]).episodes)


def test_a_policy_keeps_its_missing_codes(tmp_path):
    tp.fit(once(ONCE.assign(age=ONCE.age.mask(ONCE.age < 9, 99)), missing={"age": 99})).save(tmp_path / "p")
    policy = tp.load(tmp_path / "p")
    np.testing.assert_allclose(policy.action_values({"age": [99]}), policy.action_values({"age": [None]}))


@pytest.mark.parametrize("title", ["Total", "Summe", "合計"])
def test_a_summary_is_known_by_its_numbers_in_any_language(title):
    for statistic in ("sum", "mean", "median"):
        summary = ONCE[["age", "reward"]].agg([statistic]).assign(action=title)
        assert len(once(pd.concat([ONCE, summary.assign(age=None)]))) == len(ONCE)
        assert len(once(pd.concat([ONCE, summary]))) == len(ONCE)


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([-2, -1, 0, 1], {}),
        (["pre", "run-in", "one", "two"], {"visits": ["pre", "run-in", "one", "two"]}),
        (["2024-01-01", "2024-01-09", "2024-02-01", "2024-03-01"], {}),
        (None, {}),
    ],
)
def test_measurements_from_before_the_first_action_are_history(steps, options):
    rng, (episode, place) = np.random.default_rng(0), np.divmod(np.arange(800), 4)
    bp, action = rng.normal(size=800), rng.choice(["a", "b"], 800)
    best = np.where(bp[place == 1] > 0, "a", "b")
    frame = pd.DataFrame({"episode": episode, "age": np.where(place == 0, episode, np.nan), "bp": bp})
    frame["action"] = np.where(place > 1, action, None)
    frame["reward"] = np.where(place > 1, (action == best[episode]) * 1.0, np.nan)
    frame = frame.assign(step=np.array(steps)[place]) if steps else frame
    log = read(frame, measurements="bp", **options)
    known = pd.DataFrame(log.columns()).groupby("episode").first()
    np.testing.assert_allclose(known[["age", "bp before the first action"]], np.c_[:200, bp[place == 1]])
    assert_same_episodes(tp.read_log(frame, **log.schema.reading | options).episodes, log.episodes)
    new = frame[place < 3].assign(action=None, reward=None)
    advice = tp.fit(log, learner="myopic").act(new).reshape(-1, 3)
    assert set(advice[:, :2].ravel()) == {None}
    assert np.mean(advice[:, 2] == best) > 0.9


def test_a_format_that_is_not_read_is_named(tmp_path):
    (file := tmp_path / "trial.rda").write_bytes(gzip.compress(b"RDX3"))
    assert "the format '.rda'" in refusal(once, file)


def test_an_end_that_may_be_the_outcomes_event_is_refused():
    frame = ONCE.assign(died=ONCE.age % 3 == 0, days=ONCE.reward)
    assert "`event`" in refusal(once, frame, ended="died")
    assert "`event`" in refusal(once, frame, cost="days", ended="died")


@pytest.mark.parametrize(
    "column",
    [
        {"response_time": RNG.random(60)},
        {"visit_cost": RNG.random(60)},
        {"weeks_left": 3 - LONG.step},
        {"price": 100 - 20 * LONG.step},
        {"dose_mg": 20 - 10 * LONG.step},
        {"prednisone": 30 - 10 * LONG.step},
        {"day_of_week": (3 * LONG.step + LONG.episode) % 7},
    ],
    ids=lambda column: next(iter(column)),
)
def test_a_column_that_only_speaks_of_time_is_no_step(column):
    assert_same_log(read(LONG.drop(columns="step").assign(**column)), read(LONG))


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d%b%Y", "%d-%b-%y", "%m/%d/%Y %I:%M %p"]
)
def test_dates_of_any_form_are_not_read_backwards(form):
    dates = (pd.Timestamp("2024-01-20") + pd.to_timedelta(7 * LONG.step, "D")).dt.strftime(form)
    frame = LONG.drop(columns="step").assign(seen=dates)
    assert_same_log(read(frame), read(LONG))
    assert "step='seen'" in refusal(read, frame[::-1])


@pytest.mark.parametrize(
    "column",
    [
        {"semana": 2 * LONG.step},
        {"mes": np.array([0, 3, 12])[LONG.step]},
        {"day": (7 * LONG.step).mask(LONG.index == 1, 0)},
        {"day": (7 * LONG.step).mask(LONG.index == 1)},
    ],
    ids=["twos", "schedule", "tie", "gap"],
)
def test_steps_that_are_not_named_are_not_read_backwards(column):
    frame = LONG.drop(columns="step").assign(**column)
    assert_same_log(read(frame), read(LONG))
    assert f"step={next(iter(column))!r}" in refusal(read, frame[::-1])


@pytest.mark.parametrize(
    "steps",
    [
        ["T-2", "T-1", "T0"],
        ["V-1", "V-2", "V-10"],
        ["BL", "M3", "M12"],
        ["Stage I", "Stage II", "Stage IV"],
        ["first", "second", "third"],
        ["28JAN2024", "4 February 2024", "Feb 11, 2024"],
        [1, 2, 12],
    ],
    ids=str,
)
def test_steps_with_one_order_need_no_option(steps):
    frame = LONG.assign(step=np.array(steps)[LONG.step])
    for rows in (frame[::-1], frame.sample(frac=1, random_state=0)):
        assert_same_episodes(read(rows).episodes, read(LONG).episodes)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("step", ["Jan", "Jun", "Dec"]),
        ("step", [51, 52, 1]),
        ("step", [11, 12, 1]),
        ("step", [12, 1, 2]),
        ("step", [46, 50, 2, 6]),
        ("step", [9, 10, 11, 12, 1, 2, 3, 4, 5, 6]),
        ("step", ["W51", "W52", "W01"]),
        ("step", ["Q3", "Q4", "Q1", "Q2"]),
        ("step", ["Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "Jan", "Feb", "Mar", "Apr", "May", "Jun"]),
        ("month", [7, 8, 9, 10, 11, 12, 1, 2, 3, 4, 5, 6]),
    ],
    ids=str,
)
def test_steps_that_may_cross_a_new_year_are_refused_until_they_are_listed(name, steps):
    episode, step = np.divmod(np.arange(60), len(steps))
    frame = LONG.drop(columns="step").assign(episode=episode, age=episode, **{name: np.array(steps)[step]})
    frame = frame[episode < 5]
    for rows in (frame, frame[::-1]):
        assert "`visits`" in refusal(read, rows, step=name)
        assert read(rows, step=name, visits=steps).episodes.reward.tolist() == frame.reward.tolist()


def test_a_measurement_that_tapers_is_no_step():
    frame, options = LONG.assign(prednisone=20 - 10 * LONG.step), {"measurements": "prednisone"}
    assert_same_episodes(
        read(frame.drop(columns="step"), **options).episodes, read(frame, **options).episodes
    )


@pytest.mark.parametrize(
    ("steps", "form", "sure"),
    [
        ([15122023, 15012024, 1022024], "ddmmyyyy", True),
        (["12152023", "01152024", "02152024"], "mmddyyyy", True),
        ([112023, 122023, 12024], "mmyyyy", True),
        ([11.2019, 12.2019, 1.2020], "mm.yyyy", True),
        ([2023.9, 2023.10, 2023.11], ".10 follows .9", True),
        ([2023.8, 2023.9, 2023.10], ".10 follows .9", False),
        (["2023.19", "2023.20", "2023.21"], None, False),
        ([151223, 150124, 150224], "ddmmyy", False),
        ([2023.07, 2023.10, 2024.01], None, True),
        ([2023.25, 2023.5, 2023.75], None, True),
        ([0.1, 0.5, 0.9], None, True),
        ([20231215, 20240115, 20240201], None, True),
        ([231215, 240115, 240201], None, True),
        ([201111, 201112, 201201], None, True),
        ([12000, 22000, 32000], None, True),
    ],
    ids=str,
)
def test_dates_written_as_numbers_are_never_sorted_into_another_order(steps, form, sure):
    frame = LONG.assign(step=np.array(steps)[LONG.step])
    for rows in (frame, frame[::-1], *[frame.sample(frac=1, random_state=0)] * sure):
        if form:
            assert form in refusal(read, rows)
        else:
            assert read(rows).episodes.reward.tolist() == LONG.reward.tolist()


def test_a_date_format_allows_for_the_zero_that_a_number_has_lost():
    frame = LONG.assign(step=np.array([15112023, 1122023, 1012024])[LONG.step])
    assert read(frame, date_format="%d%m%Y").episodes.reward.tolist() == LONG.reward.tolist()


def test_series_are_not_paired_against_their_indexes():
    columns = {name: LONG[name] for name in LONG}
    assert_same_log(read(columns), read(LONG))
    assert "different indexes" in refusal(read, columns | {"reward": LONG.reward.sort_values()})


def test_one_stray_row_does_not_hide_a_new_year():
    frame = LONG.assign(step=np.array([51, 52, 1])[LONG.step])
    assert "new year" in refusal(read, frame.iloc[[1, 0, *range(2, 60)]])


def test_later_steps_may_be_listed_above_earlier_ones():
    for steps in ([0, 1, 2], [1, 2, 3], [0, 1, 6], [1, 2, 4], [4, 8, 24], ["Week 1", "Week 2", "Week 12"]):
        frame = LONG.assign(step=np.array(steps)[LONG.step])
        newest_first = pd.concat([frame[LONG.step == 2], frame[LONG.step < 2]])
        assert_same_episodes(read(newest_first).episodes, read(LONG).episodes)


def test_a_padded_row_may_hold_a_reward_of_zero():
    gone = (LONG.step == 2) & (LONG.episode < 5)
    padded = LONG.assign(action=LONG.action.mask(gone), reward=LONG.reward.mask(gone, 0))
    assert_same_log(read(padded, short_episodes="ended"), read(LONG[~gone], short_episodes="ended"))


def test_genotypes_are_categories_and_numbers_with_long_units_are_not():
    features = once(ONCE.assign(age=["AA", "Aa", "aa", "Aa"] * 10)).schema.encoder.features
    assert len(features[0].levels) == 3
    for form in ("{} mL/min/1.73m2", "${}.5k", "{}y 3m"):
        assert "no unit" in refusal(once, ONCE.assign(age=list(map(form.format, range(40)))))


def test_a_wide_reward_of_the_last_step_alone_is_the_final_outcome():
    assert_same_log(read(WIDE, wide=ACTIONS | {"reward": [None, "y"]}), read(WIDE, wide=ACTIONS, reward="y"))


def test_a_wide_table_leaks_nothing_into_its_measurements():
    for later in ("y", "A2"):
        assert "not known before" in refusal(read, WIDE, wide=ACTIONS | {"x": [None, later]}, reward="y")
    log = read(WIDE.assign(d1=[0, 1, 0]), wide=ACTIONS | {"ended": ["d1", None]}, reward="y")
    assert not log.schema.measured.columns
    dated = WIDE.assign(t1="2024-03-01", t2="2024-01-01")
    assert "earliest first" in refusal(read, dated, wide=ACTIONS | {"step": ["t1", "t2"]}, reward="y")


def test_a_visit_that_never_came_has_no_date():
    dated = WIDE.assign(t1="2024-01-01", t2=["2024-03-01", None, "2024-03-09"])
    options = {"wide": ACTIONS | {"step": ["t1", "t2"]}, "reward": "y"}
    assert_same_log(read(dated.astype({"t1": "M8[ns]", "t2": "M8[ns]"}), **options), read(dated, **options))


def test_a_wide_glob_minds_letter_case_where_it_can():
    assert_same_log(read(WIDE, wide={"action": "A*"}, reward="y"), read(WIDE, wide=ACTIONS, reward="y"))


def test_labels_and_ids_read_alike_however_they_are_typed():
    typed = ONCE.assign(action=["5 mg", "rest", "5mg", "rest."] * 10)
    assert len(once(typed).schema.space.actions) == 2
    pointed = read(LONG.assign(episode=LONG.episode.astype(float).astype(str)))
    assert pointed.episodes.reward.tolist() == LONG.reward.tolist()


def test_a_named_start_changes_no_value():
    frame = pd.DataFrame(tp.problem("tutoring").log(60).columns()).query("step < 2")
    frame["state"] = (1 + pd.factorize(frame.state)[0] + frame.episode % 3) * frame.step
    named = frame.assign(state=frame.state.astype(object).mask(frame.step == 0, "start"))
    policies = [tp.fit(tp.read_log(rows, "x*", next_state=None)) for rows in (frame, named)]
    np.testing.assert_allclose(*(policy.action_values(frame.filter(regex="^x")) for policy in policies))
