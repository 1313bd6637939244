"""History features, against pandas, and what they must never see."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailorplan as tp
from tailorplan.data import history as h
from tailorplan.data.history import History
from tailorplan.data.observations import Past


def built(seed):
    rng = np.random.default_rng(seed)
    lengths = np.append(6, rng.integers(1, 7, 39))
    table = pd.DataFrame({"episode": np.repeat(np.arange(40), lengths)})
    rows = len(table)
    table = table.assign(
        step=table.groupby("episode").cumcount(),
        age=np.repeat(rng.uniform(20, 80, 40), lengths),
        level=np.where(rng.random(rows) < 0.3, np.nan, rng.normal(100, 10, rows)),
        action=rng.permutation(rows) % 3,
        reward=rng.normal(size=rows),
    )
    log = tp.read_log(table, "age", measurements="level", short_episodes="ended")
    return table, History.learn(log.schema, log.episodes), *log.schema.situations(log.episodes)


def test_the_summaries_are_those_of_pandas():
    table, history, obs, past = built(0)
    x, case = history.features(obs, past), table.episode
    seen = pd.Series(history.measurements(obs.measurements)[:, 0].astype(float))
    by_case = seen.groupby(case)
    expected = {
        h.NOW: by_case.ffill(),
        h.MEAN: by_case.transform(lambda s: s.expanding().mean()),
        h.RECENT: by_case.transform(lambda s: s.ewm(alpha=0.5, adjust=False, ignore_na=True).mean()),
        h.FIRST: by_case.transform("first").where(by_case.ffill().notna()),
        h.LAG: by_case.ffill().groupby(case).shift().fillna(by_case.ffill()),
        h.WAIT: seen.isna().groupby([case, seen.notna().groupby(case).cumsum()]).cumsum(),
    }
    for kind, column in expected.items():
        assert x[:, history.series[0, kind]] == pytest.approx(column.fillna(0).to_numpy(), abs=1e-5), kind
    counts, last = history.counts(x)
    taken = pd.get_dummies(table.action).astype(int)
    assert np.array_equal(counts, taken.groupby(case).cumsum() - taken)
    assert np.array_equal(last, table.action.groupby(case).shift(fill_value=-1))
    paid = pd.Series(history.rewards(table[["reward"]].to_numpy())[:, 0]).groupby(case).shift()
    mean = paid.groupby(case).transform(lambda s: s.expanding().mean()).fillna(0)
    assert x[:, history.series[-1, h.MEAN]] == pytest.approx(mean.to_numpy(), abs=1e-5)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(0, 5))
def test_no_row_sees_its_own_outcome_or_a_later_row(seed, step):
    _, history, obs, past = built(seed)
    done, later = obs.step >= step, obs.step[:, None] > step
    changed = history.features(
        replace(obs, measurements=np.where(later, 55.0, obs.measurements)),
        replace(past, action=np.where(done, (past.action + 1) % 3, past.action), reward=past.reward + done),
    )
    assert np.array_equal(changed[obs.step <= step], history.features(obs, past)[obs.step <= step])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_the_order_of_the_rows_does_not_matter(seed):
    _, history, obs, past = built(seed)
    order = np.random.default_rng(seed).permutation(len(obs))
    shuffled = Past(
        np.append(order.argsort(), -1)[past.previous[order]], past.action[order], past.reward[order]
    )
    assert np.array_equal(history.features(obs.take(order), shuffled), history.features(obs, past)[order])


def test_a_simulation_carries_forward_the_features_of_a_log():
    _, history, obs, past = built(1)
    x, rows = history.features(obs, past), np.flatnonzero(past.previous >= 0)
    before = past.previous[rows]
    scaled = np.hstack(
        [history.measurements(obs.measurements[rows]), history.rewards(past.reward[before, None])]
    )
    assert np.array_equal(
        history.advanced(x, before, obs.step[rows], past.action[before], obs.state[rows], scaled), x[rows]
    )
