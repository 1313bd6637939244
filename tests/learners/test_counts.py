"""Many states and no context: the model of counts, against exact values."""

import numpy as np
import pytest

import tailorplan as tp
from benchmarks import public
from benchmarks.textbook import development
from tailorplan.learners.tabular.counts.dirichlet import _thinned
from tailorplan.learners.tabular.ordering import state_ranks

NOBODY = np.empty((1, 0))


def ring(episodes=300, states=30, steps=6):
    """Action 1 moves on around a ring, and action 0 stays. `sign` and `step` have no effect as yet."""
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(episodes, steps))
    state = (rng.integers(states, size=(episodes, 1)) + action.cumsum(1) - action) % states
    episode, step = np.indices(action.shape)
    sign = rng.choice([-1.0, 1.0], episodes)[episode]
    columns = {"episode": episode, "step": step, "state": state, "action": action, "sign": sign}
    return {
        name: cells.ravel() for name, cells in (columns | {"reward": np.sin(state * (1 + action))}).items()
    }


def counted(policy):
    return [each.family for each in policy.report.transitions] == ["counts"]


def test_the_benchmarks_blackjack_has_the_known_value():
    mdp = development.blackjack()
    assert mdp.value(mdp.optimal) == pytest.approx(-0.0466, abs=0.001)  # with no bonus for a natural


@pytest.mark.parametrize(("make", "episodes"), [(development.blackjack, 3000), (development.car_rental, 300)])
def test_states_that_behave_alike_beat_counts(make, episodes):
    mdp = make()
    ours, *theirs, _ = mdp.value(mdp.optimal) - np.mean([public.trial(mdp, episodes, k) for k in range(2)], 0)
    assert ours < 0.8 * min(theirs)


def test_no_plan_waits_for_a_move_that_was_only_guessed():
    mdp = development.windy_grid()
    assert public.trial(mdp, 100, seed=0)[0] > mdp.value(mdp.optimal) - 3  # waiting loses 29


def test_what_is_certain_is_learned_exactly_and_survives_saving(tmp_path):
    table = ring()
    policy = tp.fit(tp.read_log(table, []))
    policy.save(tmp_path / "p.tplan")
    model, state, action = tp.load(tmp_path / "p.tplan").model(NOBODY), table["state"], table["action"]
    assert counted(policy)
    np.testing.assert_allclose(model.transitions[0, 0, state, action, (state + action) % 30], 1, atol=1e-3)
    np.testing.assert_allclose(model.rewards[0, 0, state, action], table["reward"], atol=0.01)


def test_a_context_or_step_is_read_only_if_it_matters():
    table = ring()
    table["reward"] += np.random.default_rng(1).normal(0, 0.3, len(table["reward"]))
    assert counted(tp.fit(tp.read_log(table, "sign")))
    for effect, context in ((table["sign"], "sign"), (table["step"] == 5, [])):
        changed = table | {"reward": table["reward"] + effect * table["action"]}
        assert not counted(tp.fit(tp.read_log(changed, context)))


def test_one_lucky_row_does_not_win_a_rare_action_its_state():
    table = ring(600)
    table["reward"] = np.random.default_rng(1).normal(0, 1, len(table["reward"]))
    row = np.flatnonzero(table["step"] == 5)[0]
    table["action"][row], table["reward"][row] = 2, 3.0
    assert (tp.fit(tp.read_log(table, [])).action_table(NOBODY) < 2).all()


def test_a_prize_won_once_is_kept_where_each_move_always_pays_the_same():
    table = ring()
    table["reward"] = -0.001 * table["action"]
    row = np.flatnonzero(table["step"] == 5)[0]
    table["state"][row], table["reward"][row] = 30, 1.0
    assert tp.fit(tp.read_log(table, []))._tabular.reward_range[1] >= 1
    table["state"][row] = 0  # where the same move pays little at other times
    assert tp.fit(tp.read_log(table, []))._tabular.reward_range[1] < 0.01


def test_thinning_keeps_the_mass_and_the_mean():
    rng = np.random.default_rng(0)
    table, worth = rng.random((5, 400)), rng.random(400)
    row, column, weight = _thinned(table, table > 0.99, table.sum(1) / 20, worth.argsort())
    assert len(row) < 150
    np.testing.assert_allclose(np.bincount(row, weight), table.sum(1))
    np.testing.assert_allclose(np.bincount(row, weight * worth[column]), table @ worth, rtol=0.01)


def test_a_programme_with_no_end_has_the_exact_discounted_values():
    policy = tp.fit(tp.read_log(ring(), [], ongoing=True, discount=0.8))
    state, q = np.arange(30)[:, None], np.zeros((30, 2))
    for _ in range(200):
        q = np.sin(state * [1, 2]) + 0.8 * q.max(1)[(state + np.arange(2)) % 30]
    assert counted(policy)
    np.testing.assert_allclose(policy.action_values({"state": state[:, 0]}), q, atol=0.03)


def test_counts_are_learned_online_too():
    mdp = development.river_swim(15)
    policy = tp.learn(public.Batched(mdp), 60)
    learned = mdp.value(public.probabilities_of(policy, mdp, *public.labels(mdp, False, None)))
    assert policy._tabular.constant and learned > 0.98 * mdp.value(mdp.optimal)
    assert np.isfinite(policy.regret_bound())


def test_counts_get_one_more_fit_inside_each_batch():
    hierarchical, counts = (
        tp.learn(public.Batched(development.river_swim(states)), 60).report.totals for states in (5, 15)
    )
    assert (
        len(hierarchical) > 2
        and counts[::2].tolist() == hierarchical.tolist()
        and (np.diff(counts) > 0).all()
    )


def test_named_ages_that_fall_back_to_the_start_are_put_in_order():
    rng = np.random.default_rng(0)
    names, age = np.char.add("w", rng.permutation(40).astype(str)), rng.integers(40, size=4000)
    cut = rng.random(4000) < 0.5
    later = np.where(cut | (rng.random(4000) < 0.1), 0, (age + 1).clip(max=39))
    table = {"state": names[age], "action": cut * 1, "reward": cut * 1.0, "next_state": names[later]}
    log = tp.read_log(table, [], episode=None, space=tp.Space(np.sort(names), 2, 1))
    order = np.array(log.schema.space.states)[state_ranks(log.schema.space, log.episodes).argsort()]
    assert list(order) in (list(names), list(names[::-1]))
