"""Logs that are very wide, very sparse or very long."""

import numpy as np

import tailorplan as tp
from benchmarks.shapes import walking
from tailorplan.learners.tabular import rows


def test_the_column_that_matters_is_found_among_hundreds():
    log = walking(500, 6, 2, 3, 400, 0)
    policy, x = tp.fit(log), log.episodes.contexts
    assert len(policy._tabular.rewards.scaling) < 100
    clear = np.abs(x[:, 0]) > 0.5
    assert np.mean(policy.action_table(x)[clear, -1, 0] == (x[clear, 0] < 0)) > 0.95


def test_a_multitude_of_untried_pairs_costs_no_edges(tmp_path):
    log = walking(300, 900, 40, 4, 1, 0)
    tp.fit(log).save(tmp_path / "p.tplan")
    policy = tp.load(tmp_path / "p.tplan")
    model, (at, _) = policy._tabular, log.schema.situations(log.episodes)
    assert model.tried.ravel()[model.support.pair].all()
    paid = model.immediate(at)[np.arange(len(at)), log.episodes.action]
    assert np.corrcoef(paid, log.episodes.reward)[0, 1] > 0.6  # the truth's is about 0.73


def test_a_sample_of_a_long_log_keeps_its_rare_pairs_and_its_means(monkeypatch):
    monkeypatch.setattr(rows, "_MOST_ROWS", 10_000)
    episodes = walking(20_000, 3, 2, 2, 0, 0).episodes
    episodes.action[[5, 500, 5000]] = 2
    sample = rows.thinned(episodes, 3, seed=0)
    assert len(sample.step) < 10_500 and (sample.action == 2).sum() == 3
    assert abs(np.average(sample.returns, weights=sample.weight) - episodes.returns.mean()) < 0.03
