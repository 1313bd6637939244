"""The adaptive method and the regret bound, against exact regret."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

import tailorplan as tp
from benchmarks import public, toy_text
from benchmarks.textbook.tables import tabulated

TUTORING = tp.problem("tutoring")


def corridor():
    """Eight right moves in a row pay, which chance finds once in 6,561 tries. Quitting pays a little."""

    def law(x, step, states, actions):
        right = (actions == step * 2 % 3)[:, None]
        return np.where(right, [1.0, 0], [0, 1.0]), np.array([step == 7, 0.05])

    return tp.Problem(
        "corridor", tp.Space(2, 3, 8, [1], start=0), ("idle",), lambda n, rng: rng.random((n, 1)), law
    )


@pytest.fixture(scope="module")
def learned():
    return tp.learn(TUTORING, 600, seed=1)


def test_it_is_the_default_and_wins_most_of_what_context_is_worth(learned):
    assert TUTORING.regret(learned) < (TUTORING.optimal_value - TUTORING.blind_value) / 6
    assert len(learned.log) == learned.report.episodes == learned.report.totals[-1] == 600


def test_reach_finds_a_reward_that_value_alone_would_miss():
    assert corridor().regret(tp.learn(corridor(), 400)) == pytest.approx(0)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(0, 99))
def test_a_run_uses_exactly_its_budget_and_logs_true_propensities(episodes, seed):
    log = tp.learn(TUTORING, episodes, seed=seed).log
    assert len(log) == episodes
    assert ((log.episodes.propensity > 0) & (log.episodes.propensity <= 1)).all()


def test_a_seed_fixes_the_run():
    first, again = (tp.learn(TUTORING, 60, seed=4).log.episodes for _ in range(2))
    assert np.array_equal(first.action, again.action) and np.array_equal(first.reward, again.reward)


@pytest.mark.parametrize("options", [{"dynamics": TUTORING.dynamics}, {"oracle": Ridge()}], ids=list)
def test_known_dynamics_and_a_users_oracle_serve_too(options):
    assert (
        TUTORING.regret(tp.learn(TUTORING, 300, **options))
        < (TUTORING.optimal_value - TUTORING.blind_value) / 2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"oracle": "forest"}, "oracle"),
        ({"dynamics": np.eye(6)}, "shape"),
        ({"loss": "absolute"}, "paper's methods"),
    ],
)
def test_a_bad_choice_is_refused_before_any_episode(options, message):
    with pytest.raises(tp.InputError, match=message) as caught:
        tp.learn(TUTORING, 50, **options)
    assert not hasattr(caught.value, "log")


def test_resume_keeps_the_old_episodes_and_adds_the_budget():
    old = TUTORING.log(200)
    policy = tp.learn(TUTORING, 150, resume=old)
    assert (len(policy.log), policy.report.episodes, policy.report.totals[0]) == (350, 150, 200)
    assert np.array_equal(policy.log.episodes.reward[: len(old.episodes.reward)], old.episodes.reward)


def test_epsilon_stops_the_run_once_the_bound_is_below_it():
    policy = tp.learn(TUTORING, 100_000, epsilon=0.3)
    assert policy.report.reached and policy.report.episodes < 2000
    assert TUTORING.regret(policy) < policy.regret_bound() < 0.3


def test_it_says_when_the_budget_ran_out_first():
    with pytest.warns(UserWarning, match="budget of 120 episodes ran out"):
        assert not tp.learn(TUTORING, 120, epsilon=1e-3).report.reached


def test_the_bound_covers_the_regret_without_being_idle_and_survives_saving(learned, tmp_path):
    assert TUTORING.regret(learned) < learned.regret_bound() < 10 * TUTORING.regret(learned)
    assert learned.regret_bound(0.5) < learned.regret_bound() < learned.regret_bound(0.001)
    learned.save(tmp_path / "p")
    loaded = tp.load(tmp_path / "p")
    assert loaded.regret_bound(0.1) == learned.regret_bound(0.1)
    curve = loaded.report.plot(Figure().add_subplot()).lines[0].get_xydata()
    assert curve[-1].tolist() == [600, learned.regret_bound()] and curve[0, 1] > 3 * curve[-1, 1]


def test_an_action_never_tried_counts_at_its_worst():
    frame = pd.DataFrame({"episode": range(400), "action": "a", "reward": np.tile([0.0, 1.0], 200)})
    for reward_range, gap in ((None, 0.5), ((0, 10), 9.5)):
        space = tp.Space(1, ["a", "b"], 1, reward_range=reward_range)
        assert gap <= tp.fit(tp.read_log(frame, context=[], space=space)).regret_bound() <= gap + 0.5


def test_with_no_data_or_no_reward_yet_nothing_is_claimed():
    frame = pd.DataFrame({"episode": range(40), "action": [0, 1] * 20, "reward": 0.0})
    assert tp.fit(tp.read_log(frame, context=[])).regret_bound() == np.inf
    assert tp.start(tp.Space(2, 2, 2)).regret_bound() == np.inf


def test_frozen_lake_is_nearly_solved_in_500_episodes():
    make, population, contexts, horizon = toy_text.TASKS["lake"]
    tables = tp.learn(tp.contextual(make, population), 500, horizon).action_table(contexts[::4, None])
    ours, best = np.mean(
        [toy_text.values(make(x), horizon, t) for x, t in zip(contexts[::4], tables, strict=True)], 0
    )
    assert ours > 0.95 * best


def lock(length):
    """One action in four leads on, and the last cell pays 1. The others go back, for a trifle."""
    key = np.random.default_rng(0).integers(4, size=length)

    def outcomes(cell, action):
        if action != key[cell]:
            return [(1.0, 0, 0.005 * (cell == 0))]
        return [(1.0, cell, 1.0)] if cell == length - 1 else [(0.9, cell + 1, 0.0), (0.1, cell, 0.0)]

    return tabulated(range(length), 4, outcomes, {0: 1.0}, length + 20)


def test_a_low_bound_stops_nothing_while_there_is_more_to_explore():
    mdp = lock(40)
    with pytest.warns(UserWarning, match="tried fewer than 10 times"):
        early = tp.learn(public.Batched(mdp), 120, epsilon=0.5)
    assert early.regret_bound() < 0.5 and not early.report.reached and "may be too low" in str(early.report)
    policy = tp.learn(public.Batched(mdp), 4000, epsilon=0.5)
    names = public.labels(mdp, False, np.random.default_rng(0))
    assert policy.report.reached and len(policy.log) < 4000
    assert mdp.value(mdp.optimal) - mdp.value(public.probabilities_of(policy, mdp, *names)) < 0.5


def test_with_too_many_sequences_of_actions_the_bound_is_the_range_of_returns():
    with pytest.warns(UserWarning, match="every sequence of actions"):
        policy = tp.learn("wound", 30, epsilon=1000)
    assert not policy.report.reached
    assert policy.regret_bound(0.5) == policy.regret_bound() > 0.7 * np.ptp(policy.log.episodes.returns)
