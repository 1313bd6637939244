"""Logs of several blocks: every row counts, and one block is held at a time."""

import weakref
from dataclasses import dataclass, field

import numpy as np
import pytest

import tailorplan as tp
from tailorplan.data.transitions import Transitions
from tailorplan.learners import choice
from tailorplan.learners.latent.baum_welch import LatentState, _Expectations
from tailorplan.learners.long_logs import blocks_of


def trial(cases, seed=0):
    """Two visits. Treating pays `sign`, which stays as it was, under much noise."""
    rng = np.random.default_rng(seed)
    sign, action = rng.normal(size=cases).repeat(2), rng.integers(2, size=2 * cases)
    table = {"episode": np.arange(cases).repeat(2), "step": np.tile([0, 1], cases), "sign": sign}
    return table | {"action": action, "reward": action * sign + rng.normal(0, 2, 2 * cases)}


def read(table):
    return tp.read_log(table, [], measurements="sign")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("most", [1, 37, 300, 10_000])
def test_blocks_hold_each_episode_once_and_are_bounded(most, seed):
    episodes = tp.problem("wound").log(90, seed).episodes
    blocks = blocks_of(episodes, most, seed)
    assert np.sort(np.concatenate(blocks)).tolist() == list(range(90))
    assert all(0 < episodes.lengths[each].sum() < most + episodes.lengths.max() for each in blocks)


@dataclass
class Counting:
    name: str = "counting"
    sizes: list = field(default_factory=list)
    earlier: list = field(default_factory=list)

    def fit(self, rows, seed):
        return self

    def q(self, obs):
        return np.zeros(obs.permitted.shape)

    def continuation(self, fit, rows, seed):
        self.fitted, self.sizes = fit, [len(rows)]
        return self

    def add(self, rows):
        assert all(each() is None for each in self.earlier)
        self.earlier.append(weakref.ref(rows))
        self.sizes.append(len(rows))

    def result(self):
        return self.fitted


def test_a_learner_gets_every_row_and_one_block_at_a_time(monkeypatch):
    monkeypatch.setattr(choice, "BLOCK_ROWS", 200)
    tp.fit(read(trial(400)), learner=(counting := Counting()))
    assert counting.sizes == [200] * 4


@pytest.mark.parametrize("learner", ["a-learning", "model-based", "myopic"])
def test_further_blocks_bring_the_effects_nearer_the_truth(learner, monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "BLOCK_ROWS", 1500)
    log, cases = read(trial(4500)), trial(300, 1)

    def error(policy):
        return np.mean((np.diff(policy.action_values(cases))[:, 0] - cases["sign"]) ** 2)

    tp.fit(log, learner=learner).save(tmp_path / "all.tplan")
    monkeypatch.setattr(choice, "continued", lambda learners, fits, *_: fits)
    assert error(tp.load(tmp_path / "all.tplan")) < 0.8 * error(tp.fit(log, learner=learner))


def test_a_last_block_of_one_episode_changes_little(monkeypatch):
    monkeypatch.setattr(choice, "BLOCK_ROWS", 600)
    log, cases, learners = read(trial(301)), trial(50, 1), ["a-learning", "latent-state"]
    every = [tp.fit(log, learner=each).action_values(cases) for each in learners]
    monkeypatch.setattr(choice, "continued", lambda learners, fits, *_: fits)
    np.testing.assert_allclose(
        every, [tp.fit(log, learner=each).action_values(cases) for each in learners], atol=0.1
    )


def test_a_round_of_incremental_em_is_one_on_all_the_rows():
    log, config = read(trial(300)), LatentState(states=4, starts=1)
    rows = Transitions(log.schema, log.episodes)
    fit, early = config.fit(rows, 0), np.arange(300) < 100
    whole, first, second = (
        _Expectations(config, fit, each) for each in (rows, rows.take(early), rows.take(~early))
    )
    (chain,) = fit.chains
    found = second.after((chain, first.run(chain, 1, True)[1]), 1)[0]
    for name in ("start", "moves", "classes", "shifts", "slopes", "offsets", "curvatures"):
        np.testing.assert_allclose(
            getattr(found, name), getattr(whole.run(chain, 1, True)[0], name), 1e-3, 1e-4
        )
