"""A timeline equals a plain Python reference, and nothing after a decision changes its measurements.

The times cluster around a clock change, tie often, and come as dates, local times and times with a zone.
"""

from datetime import UTC, datetime, time, timedelta
from statistics import mean
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp

ROME, TICK, IDS = ZoneInfo("Europe/Rome"), timedelta(microseconds=1), ["a", "b"]
HOWS = {"sum": sum, "count": len, "mean": mean, "min": min, "max": max, "last": lambda values: values[-1]}
SPANS = {"1d": timedelta(1), "2d": timedelta(2), "24h": timedelta(1), "90min": timedelta(minutes=90)}
QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def first(moment):
    """In UTC. A local time that the clock shows twice is the later one."""
    moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    if moment.tzinfo:
        return moment.astimezone(UTC)
    return max(moment.replace(tzinfo=ROME, fold=fold).astimezone(UTC) for fold in (0, 1))


def last(moment):
    return first(moment) if isinstance(moment, datetime) else first(moment + timedelta(1)) - TICK


def local(moment):
    return moment.astimezone(ROME).replace(tzinfo=None)


def plus(moment, span, times=1):
    if span.endswith("d") and times:
        return first(local(moment) + times * SPANS[span])
    return moment + times * SPANS[span]


@st.composite
def worlds(draw):
    origin = draw(st.sampled_from([datetime(2024, 3, 29), datetime(2024, 10, 25)]))
    hours = st.sampled_from([0, 1, 2.5, 12, 24])
    clock = st.builds(lambda day, hour: origin + timedelta(day, hours=hour), st.integers(0, 5), hours)
    zoned = clock.map(lambda moment: moment.replace(tzinfo=ZoneInfo("Africa/Lagos")))
    moments, ids = st.one_of(clock, clock.map(datetime.date), zoned), st.sampled_from([*IDS, "a", "unknown"])
    begun = st.sampled_from([origin, origin.date() + timedelta(1), origin + timedelta(hours=2.5)])
    rarely = st.one_of(st.none(), st.none(), moments)
    order = st.tuples(ids, moments, rarely, st.integers(-3, 9))
    return {
        "cases": [(case, draw(begun), draw(rarely), draw(rarely)) for case in IDS],
        "offers": draw(
            st.lists(st.tuples(ids, moments, st.sampled_from(["call", "mail"])), min_size=3, max_size=8)
        ),
        "orders": [(c, t, k or t, x) for c, t, k, x in draw(st.lists(order, min_size=8, max_size=20))],
        "every": draw(st.sampled_from([None, None, "1d", "2d", "24h"])),
        "within": draw(st.sampled_from([None, *SPANS])),
        "steps": draw(st.sampled_from([None, None, 2])),
        "until": origin + timedelta(draw(st.integers(3, 7)), hours=draw(hours)),
    }


def built(world, **more):
    def table(name, *columns):
        return [dict(zip(columns, row, strict=True)) for row in world[name]]

    orders = table("orders", "id", "at", "known", "x")
    summed = {
        how: tp.Events(orders, "x", how, within=world["within"], known="known") for how in [*HOWS, "since"]
    }
    try:
        with patch("tailorplan.timelines.event_tables.CHUNK_ROWS", 11):
            made = tp.timeline(
                table("cases", "id", "at", "end", "lost"),
                **{"case": "id", "time": "at", "end": "end", "lost": "lost", "timezone": "Europe/Rome"},
                **{name: world[name] for name in ("every", "steps", "until")},
                action=tp.Events(table("offers", "id", "at", "kind"), "kind"),
                measurements=summed,
                reward=summed["sum"],
                outcomes={"later": summed["last"]},
                **more,
            )
    except tp.InputError as error:
        assert "no decision" in str(error)
        return []
    sizes = {"cases": len(IDS), "action": len(world["offers"])}
    assert all(sum(fates.values()) == sizes.get(name, len(orders)) for name, fates in made.summary.items())
    frame = pd.DataFrame(made).astype(object)
    return frame.where(frame.notna(), None).to_dict("records")


def aggregate(how, orders):
    values = [x for *_, x in sorted(orders, key=lambda order: order[:2])]
    return HOWS[how](values) if values or how in ("sum", "count") else None


def reference(world):
    until, every, within = first(world["until"]), world["every"], world["within"]
    never = until + timedelta(999)
    for case, start, end, lost in world["cases"]:
        start, end, lost = first(start), last(end) if end else never, last(lost) if lost else never
        final, stop = min(end, lost, until - TICK), min(lost + TICK, until)
        ended = end < stop
        offers = [
            (first(t), kind) for c, t, kind in world["offers"] if c == case and start <= first(t) <= final
        ]
        offers = sorted(dict.fromkeys(offers), key=lambda offer: offer[0])
        orders = [
            (first(t), max(last(t), last(known)), x)
            for c, t, known, x in world["orders"]
            if c == case and max(first(t), first(known)) < until
        ]
        decisions = [
            (t, t, kind, offers[i + 1][0] if offers[i + 1 :] else None) for i, (t, kind) in enumerate(offers)
        ]
        if every:
            decisions = []
            while (begins := plus(start, every, len(decisions))) <= final:
                ends = plus(start, every, len(decisions) + 1)
                idle = begins, "none" if ended or ends <= stop else None
                decisions.append((begins, *next((o for o in offers if begins <= o[0] < ends), idle), ends))
        for step, (moment, acted, kind, following) in enumerate(decisions := decisions[: world["steps"]]):
            past = [o for o in orders if o[1] < moment and (not within or o[0] >= plus(moment, within, -1))]
            closes = min(plus(acted, within) if within else never, following or never)
            paid = [o for o in orders if acted <= o[0] < closes and not (ended and o[0] > end)]
            awaited = not ended and (following or closes) > stop
            unfinished = not ended and (bool(every) or stop < until) and step + 1 != world["steps"]
            yield {
                **{"episode": case, "step": step, "at": local(moment), "action": kind},
                **{how: aggregate(how, past) for how in HOWS},
                "since": (moment - max(past)[0]) / timedelta(1) if past else None,
                "reward": None if awaited else aggregate("sum", paid),
                "later": None if awaited else aggregate("last", paid),
                "censored": step == len(decisions) - 1 and (awaited or unfinished),
            }


def about(row):
    return {name: pytest.approx(cell) if isinstance(cell, float) else cell for name, cell in row.items()}


def measured(rows):
    return [{name: row[name] for name in ("episode", "step", "at", "since", *HOWS)} for row in rows]


@QUICK
@given(worlds())
def test_a_timeline_is_what_plain_loops_give(world):
    for row, expected in zip(built(world), reference(world), strict=True):
        for name in ("reward_matched_share", "reward_before_action", "action_delay", "action_censored"):
            row.pop(name, None)  # test_timeline.py solves these by hand
        assert row == about(expected)


@settings(QUICK, max_examples=20)
@given(worlds(), worlds(), st.integers(0, 20))
def test_nothing_after_a_decision_changes_its_measurements(world, other, pick):
    if not (decided := built(world)):
        return
    moment, shift = decided[pick % len(decided)]["at"].to_pydatetime(), world["until"] - other["until"]
    orders = [(c, t + timedelta(shift.days), k + timedelta(shift.days), x) for c, t, k, x in other["orders"]]
    changed = world | {
        "orders": [o for o in world["orders"] if max(last(o[1]), last(o[2])) < first(moment)]
        + [o for o in orders if max(last(o[1]), last(o[2])) >= first(moment)]
        + [("a", first(moment), first(moment), 100), ("b", first(moment) - TICK, first(moment), 100)],
        "offers": [o for o in world["offers"] if first(o[1]) <= first(moment)]
        + [("a", moment + timedelta(1), "new")],
        "until": world["until"] + timedelta(3),
    }
    before, after = (
        [row for row in measured(rows) if row["at"] <= moment] for rows in (decided, built(changed))
    )
    assert before and before == after


@settings(QUICK, max_examples=15)
@given(worlds())
def test_the_rows_to_decide_are_those_that_training_sees(world):
    rows = [row for row in reference(world) if row["at"].hour != 2]  # that hour may come twice
    for row in rows[len(rows) // 2 :][:1]:
        due = [
            each for each in built(world, at=row["at"]) if each["due"] and each["episode"] == row["episode"]
        ]
        assert len(due) == 1 and due[0]["action"] is None
        assert measured(due)[0] == about(measured([row])[0] | {"step": due[0]["step"]})
