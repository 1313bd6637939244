"""What makes each of the paper's methods itself, and the contract that all four keep."""

import warnings
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import kstest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import tailorplan as tp
from benchmarks.layered import layered
from tailorplan.environments.batched import sample
from tailorplan.planning.induction import reach

METHODS = ["kcfd", "ucfd", "kcdd", "ucdd"]
pytestmark = pytest.mark.filterwarnings("ignore:.*too few samples")


class Table:
    """A batched environment from `moves(c) -> (S, A, S)` and `pays(c) -> (S, A)`, with c uniform on [0, 1].

    Either may be an array, or a function from contexts (n,) to n arrays. With `coins`, rewards are 0 or 1.
    """

    width = 1

    def __init__(self, horizon, moves, pays, starts=(0,), terminal=(), coins=False):
        self.moves, self.pays = (
            f if callable(f) else lambda c, f=f: np.broadcast_to(f, (len(c), *np.shape(f)))
            for f in (moves, pays)
        )
        self.space = tp.Space(*self.pays(np.zeros(1)).shape[1:], horizon)
        self.starts, self.terminal, self.coins, self.episodes = starts, terminal, coins, 0

    def dynamics(self, contexts):
        return np.repeat(self.moves(contexts[:, 0])[:, None], self.space.horizon, 1)

    def reset(self, n, rng):
        self.c, self.states, self.fresh = rng.random(n), rng.choice(self.starts, n), True
        return tp.Start(self.c[:, None], self.states)

    def step(self, cases, actions, rng):
        self.episodes, self.fresh = self.episodes + self.fresh * len(cases), False
        cell = np.arange(len(cases)), self.states[cases], actions
        rewards = self.pays(self.c[cases])[cell]
        rewards = np.where(
            np.broadcast_to(self.coins, self.space.shape[1:])[cell[1:]],
            rng.random(len(cases)) < rewards,
            rewards,
        )
        self.states[cases] = sample(self.moves(self.c[cases])[cell], rng)
        return tp.Outcome(self.states[cases], rewards, np.isin(self.states[cases], self.terminal))


class Spy(Ridge):
    """Keeps the rows of every call."""

    calls: ClassVar[list] = []

    def fit(self, x, y):
        self.calls.append(x)
        return super().fit(x, y)


@pytest.fixture
def spy():
    Spy.calls.clear()
    return Spy()


def learn(env, method, episodes, **options):
    return tp.learn(
        env, episodes, method=method, dynamics=env.dynamics if method[0] == "k" else None, **options
    )


def fork(chance, pays=((0, 0), (0, 0), (0, 0)), **options):
    """From state 0, action 0 leads to state 1 with `chance(c)`. All else leads to state 2, or stays in 1."""

    def moves(c):
        p = np.zeros((len(c), 3, 2, 3))
        p[:, 1, :, 1] = p[:, 2, :, 2] = p[:, 0, 1, 2] = 1
        p[:, 0, 0, 1] = chance(c)
        p[:, 0, 0, 2] = 1 - chance(c)
        return p

    return Table(
        options.pop("horizon", 2), moves, pays if callable(pays) else np.array(pays, float), **options
    )


GRID = np.linspace(0.01, 0.99, 50)[:, None]


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("method", METHODS)
def test_a_quarter_of_the_context_blind_regret(method, loss):
    problem, dynamics = layered(method, seed=11, noisy=loss == "squared", recurring=method != "ucfd")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*noisy")
        policy = tp.learn(problem, 40_000, method=method, dynamics=dynamics, loss=loss, strict=True)
    assert problem.regret(policy) < (problem.optimal_value - problem.blind_value) / 4
    assert 39_500 < policy.report.episodes == len(policy.log) <= 40_000
    assert not policy.report.conditions_met and "no guarantee" in str(policy.report)


@pytest.mark.parametrize("method", METHODS)
def test_a_state_that_random_play_misses_is_reached(method):
    """Only action 2, seven times over, leads to the last state: once in 2,187 random episodes."""
    moves, pays = np.zeros((9, 3, 9)), np.zeros((9, 3))
    moves[..., 8], pays[7, 1], pays[:7, 0] = 1, 1, 0.01
    moves[range(7), 2] = np.eye(9)[1:8]
    policy = learn(Table(8, moves, pays), method, 3000)
    assert policy.report.samples[7, 7].min() > 35
    assert [policy.act([0.5], s, s)[0] for s in range(8)] == [2] * 7 + [1]


@pytest.mark.parametrize("method", ["kcfd", "ucfd"])
def test_episodes_go_by_one_over_reach(method):
    report = learn(fork(lambda c: 0.4), method, 6000).report
    assert report.reach[1, 1] == pytest.approx(0.4, abs=0.04)
    assert report.aimed[1, 1, 0] / report.aimed[1, 2, 0] == pytest.approx(1 / report.reach[1, 1], rel=0.01)
    assert report.samples[1, 1] == pytest.approx(report.samples[1, 2], rel=0.15)


def test_a_state_below_one_over_s_is_still_sampled():
    report = learn(fork(lambda c: 0.05), "kcfd", 6000).report
    assert report.samples[1, 1].min() > 40 and not report.short


@pytest.mark.parametrize("beta", [0.05, 0.3])
def test_kcdd_keeps_the_context_law_where_reach_is_at_least_beta(spy, beta):
    """p(c) = c, so arrivals have density 2c. Those kept must be uniform on [beta, 1] again."""
    report = learn(fork(lambda c: c), "kcdd", 8000, oracle=spy, beta=beta).report
    for kept in spy.calls[2:4]:
        assert len(kept) > 600 and kept.min() >= beta
        assert kstest(kept[:, 0], "uniform", (beta, 1 - beta)).pvalue > 0.001
    assert report.reach[1, 1] == pytest.approx(1 - beta, abs=0.05)


@pytest.mark.parametrize("method", ["kcdd", "ucdd"])
def test_agc_accepts_a_state_by_its_share_of_good_contexts(method):
    env = fork(lambda c: 1.0 * (c > 0.8))
    assert learn(env, method, 2000, gamma=0.6, beta=0.5).report.left_out == ((1, 1),)
    policy = learn(env, method, 2000, gamma=0.1, beta=0.5)
    assert policy.report.left_out == ()
    assert policy.decide([[0.1], [0.95]], 1, 1).flags.tolist() == ["state left out", ""]


@pytest.mark.parametrize("shift", [0, -3])
@pytest.mark.parametrize("method", METHODS)
def test_a_state_left_out_pays_the_lowest_and_if_learned_leads_to_the_sink(method, shift):
    """State 1 is best, but reached only one time in five. From it, all moves go to state 2."""
    moves = np.zeros((3, 2, 3))
    moves[..., 2], moves[0, 0] = 1, [0, 0.2, 0.8]
    env = Table(3, moves, np.array([[0, 0], [1, 1], [0.5, 0.5]]) + shift)
    policy = learn(env, method, 6000, beta=0.4)
    assert policy.report.left_out == ((1, 1),) and not policy.report.aimed[1, 1].any()
    lost = 0.2 * (1 if method[0] == "u" else 0.5)  # the sink forgoes both later rewards, a reward of 0 one
    assert policy.action_values(GRID, 0, 0).mean(0) == pytest.approx(
        3 * shift + np.array([1 - lost, 1]), abs=0.03
    )
    assert policy.decide(GRID[0], 1, 1).flags.tolist() == ["state left out"]


def test_acdd_cuts_a_layer_through_the_cuts_before_it():
    """State 1 is absorbing, so a context that is cut from it at step 1 cannot reach it at step 2."""
    model = learn(fork(lambda c: c, horizon=3), "ucdd", 6000, beta=0.5)._learned
    cut = model.mdps(np.array([[0.2], [0.8]])).cut
    assert cut[1:, 1].tolist() == [[True, False], [True, False]] and not cut[1:, 2].any()


@pytest.mark.parametrize("method", ["kcdd", "ucdd"])
def test_cuts_agree_with_a_plan_for_every_state(method):
    problem, dynamics = layered(method, seed=3, recurring=True, sharpness=2)
    model = tp.learn(problem, 2000, method=method, dynamics=dynamics, beta=0.25)._learned
    contexts = problem.test_contexts[:40]
    mdps = model.mdps(contexts, untried=True)
    for step, state in np.argwhere(model.accepted):
        at = np.full(40, step), np.full(40, state)
        cut = mdps.cut[step, state] if model.sinks else model.flags(contexts, *at)["state left out"]
        assert np.array_equal(cut, reach(mdps, step, state).values[0, 0] < 0.25)


@pytest.mark.parametrize(("method", "calls"), [("kcfd", 6), ("ucfd", 6), ("kcdd", 6), ("ucdd", 4)])
def test_oracle_calls_are_one_a_pair_or_two_a_layer(spy, method, calls):
    env = fork(lambda c: 0.5)
    report = learn(env, method, 2000, oracle=spy).report
    assert len(spy.calls) == report.oracle_calls == calls == learn(env, method, 2000).report.oracle_calls
    if method != "ucdd":  # an episode feeds its own target only
        assert [len(x) for x in spy.calls] == report.samples[report.samples > 0].tolist()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(METHODS), st.integers(1, 300), st.integers(1, 4), st.integers(0, 99))
def test_any_budget_is_kept_and_gives_a_policy(method, episodes, horizon, seed):
    rng = np.random.default_rng(seed)
    env = Table(
        horizon, rng.dirichlet([0.3] * 4, (4, 2)), rng.normal(size=(4, 2)), starts=(0, 1), terminal=(3,)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        policy = learn(env, method, episodes, seed=seed, oracle=KNeighborsRegressor() if seed % 2 else None)
    assert env.episodes == len(policy.log) == policy.report.episodes <= episodes
    assert np.isfinite(policy.action_values(GRID, 0, horizon - 1).max(1)).all()


@pytest.mark.parametrize("method", METHODS)
def test_costs_varied_starts_and_a_terminal_state(method):
    """Starts 0 and 1 want opposite actions. Stopping (action 2) costs more than the two steps saved."""
    moves = np.zeros((4, 3, 4))
    moves[:, :2, 2] = moves[:, 2, 3] = 1
    moves[3] = np.eye(4)[3]

    def pays(c):
        gain = np.stack([c - 0.5, 0.5 - c, np.full(len(c), -3)], 1) - 1
        return np.stack([gain, gain[:, [1, 0, 2]], gain, 0 * gain], 1)

    policy = learn(Table(3, moves, pays, starts=(0, 1), terminal=(3,)), method, 3000, strict=True)
    high = GRID[:, 0] > 0.5
    assert (policy.act(GRID, 0, 0) == ~high).all() and (policy.act(GRID, 1, 0) == high).all()
    assert (policy.act(GRID, 2, 2) == ~high).all() and not policy.report.left_out


@pytest.mark.parametrize("method", METHODS)
def test_too_few_samples_flags_the_policy_or_fails_with_the_log(method):
    env = fork(lambda c: 0.5, pays=[[0, 1], [0, 0], [0, 0]])
    with pytest.warns(UserWarning, match="too few samples"):
        policy = learn(env, method, 300, samples=1000)
    decided = policy.decide([0.5], 0, 0)
    assert (decided.actions[0], decided.flags[0]) == (1, "too few samples")
    assert (0, 0, 1) in policy.report.short
    with pytest.raises(tp.InputError, match=r"too few samples .* 1,000 needed") as failure:
        learn(env, method, 300, samples=1000, strict=True)
    assert len(failure.value.log) > 0


def test_absolute_loss_prefers_a_sure_tenth_to_a_coin_worth_four():
    env = Table(1, np.ones((1, 2, 1)), np.array([[0.4, 0.1]]), coins=[[True, False]])
    for method in METHODS:
        assert (learn(env, method, 4000).act(GRID) == 0).all()
        with pytest.warns(UserWarning, match="rewards look noisy"):
            assert (learn(env, method, 4000, loss="absolute").act(GRID) == 1).all()


def test_absolute_loss_rounds_a_transition_of_four_tenths_to_zero():
    env = fork(lambda c: 0.4, pays=[[0, 0.1], [1, 1], [0, 0]])
    assert (learn(env, "ucdd", 4000).act(GRID) == 0).all()
    assert (learn(env, "ucfd", 4000, loss="absolute").act(GRID) == 0).all()  # it counts transitions
    with pytest.warns(UserWarning, match="transitions look noisy"):
        assert (learn(env, "ucdd", 4000, loss="absolute").act(GRID) == 1).all()


def test_a_row_of_zeros_leads_to_the_sink_and_is_counted():
    """The median of each of three equally likely successors is 0."""
    moves = np.tile([0, 1 / 3, 1 / 3, 1 / 3], (4, 1, 1))
    with pytest.warns(UserWarning) as said:
        policy = learn(Table(2, moves, np.full((4, 1), -1.0)), "ucdd", 2000, loss="absolute")
    assert any("no next state" in str(warning.message) for warning in said)
    assert policy.action_values(GRID, 0, 0) == pytest.approx(-2)


def test_the_approximation_error_term_does_not_bound_the_loss():
    """Ten contexts, each paid by its own action. Constants have alpha = 0.3, yet lose 0.9 > 2 alpha + 0.1."""
    env = Table(1, np.ones((1, 10, 1)), lambda c: np.eye(10)[(10 * c).astype(int)][:, None])
    chosen = learn(env, "kcfd", 5000, oracle=DummyRegressor()).act(GRID)
    assert 1 - np.mean(chosen == (10 * GRID[:, 0]).astype(int)) == pytest.approx(0.9)


def test_a_schedule_that_fits_the_budget_is_run_exactly_and_its_conditions_are_met():
    env = Table(1, np.ones((1, 2, 1)), np.array([[0.3, 0.6]]))
    options = {"epsilon": 0.9, "loss": "absolute", "dimension": 1}
    prescribed, report = tp.budget("kcfd", [1], 2, **options), learn(env, "kcfd", 20_000, **options).report
    assert report.aimed.sum() == report.prescribed == prescribed.episodes
    assert report.conditions_met and not report.warnings
    with pytest.warns(UserWarning, match="budget ran out"):
        assert not learn(env, "kcfd", 500, **options).report.conditions_met


def test_the_three_forms_of_known_dynamics_agree():
    env = fork(lambda c: 0.5, pays=lambda c: c[:, None, None] * np.arange(6).reshape(3, 2))
    stepped = env.dynamics(GRID)[0]
    for method in ("kcfd", "kcdd"):
        first, *others = (
            tp.learn(env, 500, method=method, dynamics=form).action_values(GRID)
            for form in (stepped[0], stepped, env.dynamics)
        )
        assert all(np.allclose(first, other) for other in others)


@pytest.mark.parametrize("method", ["kcfd", "kcdd", "adaptive"])
def test_dynamics_that_the_episodes_contradict_are_refused(method):
    with pytest.raises(tp.InputError, match="action 0 led from state 0 to 1"):
        tp.learn(fork(lambda c: 0.5), 500, method=method, dynamics=fork(lambda c: 0.0).dynamics)


@pytest.mark.parametrize("oracle", [None, Ridge(), LogisticRegression()])
@pytest.mark.parametrize("method", METHODS)
def test_a_saved_policy_decides_and_reports_the_same(tmp_path, method, oracle):
    chance = (lambda c: expit(8 * c - 4)) if method.endswith("cdd") else (lambda c: 0.5)
    env = fork(chance, pays=lambda c: np.sin(c[:, None, None] * np.arange(6).reshape(3, 2)))
    if isinstance(oracle, LogisticRegression) and method != "ucdd":
        with pytest.raises(tp.InputError, match="rewards only"):
            learn(env, method, 800, oracle=oracle)
        return
    policy = learn(env, method, 800, oracle=oracle)
    policy.save(tmp_path / "policy")
    loaded = tp.load(tmp_path / "policy", dynamics=env.dynamics if method[0] == "k" else None)
    assert np.array_equal(loaded.action_values(GRID), policy.action_values(GRID))
    assert str(loaded.report) == str(policy.report)
    drawn = [loaded._learned.draw(np.random.default_rng(k)).rewards.by_pair(GRID)[1, 3] for k in range(2)]
    assert 0 < np.abs(drawn[0] - drawn[1]).mean() < 0.2
    assert loaded.explore(GRID, 0, 0, np.arange(50)).propensities.min() > 0


@pytest.mark.parametrize("method", ["ucfd", "ucdd"])
def test_gymnasium_without_a_context(method):
    lake = gym.make("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)
    policy = tp.learn(lake, 300, horizon=2, method=method)
    assert [policy.act(np.empty((1, 0)), s, s)[0] for s in (0, 1)] == [2, 1]


def test_the_command_passes_the_thresholds_on(tmp_path):
    words = ["learn", "tutoring", "--method", "ucdd", "--episodes", "300", "-o", str(tmp_path / "policy")]
    assert "beta 0.2, gamma 0.1" in run(*words, "--beta", 0.2, "--gamma", 0.1)
    assert "999 needed" in run(*words, "--strict", "--samples", 999, code=2)


def test_workers_and_repeats_change_nothing():
    problem = tp.problem("tutoring")
    one, two = (tp.learn(problem, 600, method="ucdd", n_jobs=jobs).log.episodes for jobs in (1, 2))
    assert np.array_equal(one.reward, two.reward)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sarsa"}, "`method` must be one of"),
        ({"method": "kcfd"}, "needs the known `dynamics`"),
        ({"method": "kcdd", "dynamics": np.ones((3, 2, 3))}, "sum"),
        ({"method": "kcdd", "dynamics": lambda c: np.ones((3, 2, 3))}, "must return shape"),
        ({"method": "kcfd", "dynamics": fork(lambda c: c).dynamics}, "varies with the context"),
        ({"method": "kcfd", "dynamics": fork(lambda c: 0.5).dynamics, "gamma": 0.1}, "no `gamma`"),
        ({"method": "ucfd", "gamma": 0.1, "beta": 0.1}, "at most"),
        ({"dynamics": fork(lambda c: c).dynamics}, "cannot use `dynamics`"),
        ({"resume": object()}, "cannot `resume`"),
        ({"oracle": Ridge}, "Give an instance"),
        ({"loss": "huber"}, "`loss`"),
        ({"episodes": 0}, "`episodes`"),
        ({"epsilon": 2}, "`epsilon` below 1"),
        ({"delta": 1}, "`delta`"),
        ({"beta": 0}, "`beta`"),
        ({"samples": 2.5}, "`samples`"),
        ({"n_jobs": 0}, "`n_jobs`"),
    ],
)
def test_bad_options_are_refused_before_any_episode(options, message):
    env = fork(lambda c: 0.5)
    with pytest.raises(tp.InputError, match=message):
        tp.learn(env, **{"method": "ucdd"} | options)
    assert env.episodes == 0
