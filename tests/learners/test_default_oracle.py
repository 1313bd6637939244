"""The default oracle: its derivatives against finite differences, and its policies against exact regret."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tailorplan as tp
from benchmarks.problems import PROBLEMS
from tailorplan.data.ranges import envelope
from tailorplan.learners.tabular import fitting
from tailorplan.learners.tabular.hierarchical import effect_kernels, sweep
from tailorplan.learners.tabular.hierarchical.design import Design
from tailorplan.learners.tabular.hierarchical.inputs import Inputs
from tailorplan.learners.tabular.hierarchical.model_averaging import HierarchicalOracle
from tailorplan.learners.tabular.hierarchical.posterior import Posterior
from tailorplan.learners.tabular.hierarchical.task import Task
from tailorplan.learners.tabular.oracle import Fitted
from tailorplan.learners.tabular.ordering import action_ranks, state_ranks
from tailorplan.learners.tabular.support import find_support


def rows_of(log):
    """What `fit` hands an oracle for the rewards."""
    caught = []

    class Spy(HierarchicalOracle):
        def fit_rewards(self, rows, seed, warm=None):
            caught.append(rows)
            return Fitted(super().fit_rewards(rows, seed).part, ())

    fitting.fit_model(log.schema, log.episodes, Spy())
    return caught[0]


@pytest.fixture(scope="module")
def rows():
    return rows_of(tp.problem("tutoring").log(40))


def network(rows, link):
    """A network with every effect switched on and set at random."""
    x, rng = (
        Inputs.fit(rows.contexts, np.arange(rows.contexts.shape[1]))(rows.contexts).T,
        np.random.default_rng(0),
    )
    task = Task(Design(rows, link != sweep.SOFTMAX), x, link, (rows.reward > 0.3).astype(np.float32))
    cases = np.arange(len(x))
    start = Posterior(task, x.shape[1], 0, rng).fit(cases, 1).learned()
    posterior = Posterior(task, x.shape[1], 16, rng, start).fit(cases, 1)
    effects = posterior.state[effect_kernels.MEANS]
    effects += (
        0.02 * rng.standard_normal(effects.shape) * np.repeat(posterior.prior.live, posterior.prior.size, 0)
    )
    return posterior, cases


@pytest.mark.parametrize("link", [sweep.SOFTMAX, sweep.IDENTITY, sweep.LOGISTIC])
def test_the_gradient_matches_finite_differences(rows, link):
    posterior, cases = network(rows, link)
    objective, live, effects = (
        posterior.objective,
        posterior.prior.live,
        posterior.state[effect_kernels.MEANS],
    )
    slopes, rng = np.zeros_like(effects), np.random.default_rng(1)
    objective.slope(live, effects, cases, slopes)

    def loss(at):
        scores = objective.score(live, at, cases).astype(float)
        return posterior.task.losses(scores, np.arange(len(scores)), objective.precision).sum()

    for kind in ("score", "shift", "inner"):
        chosen = live & np.array([group.kind == kind for group in posterior.groups])[:, None]
        # The gradient's signs make every entry count, and random sizes keep errors from cancelling.
        step = np.repeat(chosen, posterior.prior.size, 0) * np.sign(slopes) * rng.random(slopes.shape)
        step = (step * 0.05 / np.abs(step * slopes).sum()).astype(np.float32)
        assert loss(effects + step) - loss(effects - step) == pytest.approx(
            2 * np.vdot(step, slopes), rel=0.02
        )


def test_a_saved_member_predicts_what_training_scored(rows):
    posterior, cases = network(rows, sweep.SOFTMAX)
    scores, (first, count, _) = posterior.score(cases).copy(), posterior.task.choices
    part = HierarchicalOracle().fit_transitions(rows, 0).part
    part = replace(part, members=(posterior.member(cases, 1.0),), shares=np.ones(1))
    probabilities = part.predict(rows.contexts)
    for row in range(len(scores)):
        odds = np.exp(scores[row, : count[row]])
        predicted = probabilities[rows.step[row]][first[row] : first[row] + count[row], rows.case[row]]
        np.testing.assert_allclose(predicted, odds / odds.sum(), atol=1e-3)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in ("helpdesk", "synthesis")])
def test_a_thousand_episodes_win_most_of_what_context_is_worth(name):
    problem = PROBLEMS[name](1)
    assert problem.regret(tp.fit(problem.log(1000))) < (problem.optimal_value - problem.blind_value) / 3


def test_an_idle_context_leaves_the_policy_blind():
    problem = PROBLEMS["helpdesk"](0)
    policy = tp.fit(problem.log(2000))
    assert problem.regret(policy) < 0.02 * (problem.optimal_value - problem.random_value)
    assert np.std(policy.model(problem.test_contexts[:100]).transitions, 0).mean() < 0.005


def bandit(n, reward, seed=0, actions=2):
    rng = np.random.default_rng(seed)
    x, action = rng.standard_normal((n, 4)), rng.integers(actions, size=n)
    frame = pd.DataFrame(x, columns=["x0", "x1", "x2", "x3"])
    frame = frame.assign(
        episode=range(n), action=action, reward=reward(x, action) + 0.3 * rng.standard_normal(n)
    )
    return tp.read_log(frame, context="x*")


def test_the_network_is_chosen_for_an_interaction_and_finds_it():
    policy = tp.fit(bandit(2000, lambda x, a: a * np.sign(x[:, 0] * x[:, 1])))
    blind, linear, layered = policy.report.rewards
    assert layered.weight > 0.9 and layered.loss < 0.5 * min(blind.loss, linear.loss)
    assert policy.act([[1, 1, 0, 0], [-1, -1, 0, 0], [1, -1, 0, 0], [-1, 1, 0, 0]]).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-9), (0, 1e9), (1e8, 1), (-1e6, 0.1)])
def test_the_units_of_reward_change_no_clear_decision(shift, scale):
    log = tp.problem("tutoring").log(300)
    x = log.episodes.contexts
    moved = replace(log, episodes=replace(log.episodes, reward=shift + scale * log.episodes.reward))
    plain, values = tp.fit(log), tp.fit(moved).action_values(x)
    gaps = np.diff(np.sort(plain.action_values(x))[:, -2:])[:, 0]
    assert (values.argmax(1) == plain.action_values(x).argmax(1))[gaps > 0.1].all()
    assert ((values - 6 * shift) / scale).mean() == pytest.approx(plain.action_values(x).mean(), abs=0.1)


def test_a_seed_fixes_the_fit():
    log = tp.problem("migraine").log(200)
    first, again = (tp.fit(log, seed=3).action_values(log.episodes.contexts) for _ in range(2))
    assert np.array_equal(first, again)


def test_draws_spread_about_as_far_as_the_estimate_errs():
    """The effect of a feature has a standard error of 0.3 / sqrt(n / 2)."""
    for n in (200, 3200):
        model = tp.fit(bandit(n, lambda x, a: a * x[:, 0]))._learned
        x = np.array([[1.0, 0, 0, 0], [0, 0, 0, 0]])
        slopes = [-np.diff(draw.mdps(x).rewards[0][1])[0] for draw in model.draws(60, 0)]
        assert np.mean(slopes) == pytest.approx(1, abs=0.1)
        assert 0.5 < np.std(slopes) / (0.3 / np.sqrt(n / 2)) < 3


def test_a_warm_start_is_about_as_good_as_a_cold_one():
    problem = tp.problem("tutoring")
    log = problem.log(1400)
    earlier, _ = fitting.fit_model(log.schema, log.episodes.take(np.arange(1000)))
    warm, report = fitting.fit_model(log.schema, log.episodes, warm=earlier)
    assert not report.transitions  # so it did start warm, and skipped the validation
    assert problem.regret(tp.Policy(log.schema, warm)) < 1.5 * problem.regret(tp.fit(log))


def test_shuffled_text_labels_are_put_back_in_order():
    episodes = tp.problem("irrigation").log(500).episodes
    new = np.array([3, 6, 0, 4, 1, 5, 2])
    shuffled = replace(episodes, state=new[episodes.state], next_state=new[episodes.next_state])
    ranks = state_ranks(tp.Space(list("abcdefg"), 4, 8), shuffled)[new].tolist()
    assert ranks in (sorted(ranks), sorted(ranks, reverse=True))
    assert state_ranks(tp.Space(list("abcdefg"), 4, 8, ordered=True), shuffled).tolist() == list(range(7))


def test_doses_in_no_order_are_put_on_their_scale():
    dose = np.array([2, 0, 3, 1])
    episodes = bandit(1000, lambda x, a: -((dose[a] - 1.5 - x[:, 0]) ** 2), actions=4).episodes
    ranks = action_ranks(tp.Space(1, list("abcd"), 1), episodes, np.zeros(1, int))
    assert ranks.tolist() in (dose.tolist(), (3 - dose).tolist())


def test_the_support_keeps_a_disaster_that_a_pair_has_not_shown_yet_but_no_wild_move():
    problem = tp.problem("maintenance")
    log = problem.log(300)
    support, prior = find_support(log.schema.space, log.episodes, np.arange(6))
    true = (
        problem.dynamics(problem.test_contexts[:50])[:, 0]
        .mean(0)
        .reshape(24, 6)[support.pair, support.next_state]
    )
    assert (true[prior == 0] > 0).all()
    assert (prior[support.next_state == 5] < 0).any() and (support.next_state == 5).sum() >= 16
    assert np.exp(prior[(prior < 0) & (true > 0)]).mean() > np.exp(prior[true == 0]).mean()


def test_a_lucky_seldom_tried_action_does_not_win_but_its_value_is_shown_plainly():
    rewards = np.r_[np.tile([0.0, 2.0], 200), [0.1, 2.1, 1.1, 1.1]]
    frame = pd.DataFrame({"episode": range(404), "action": ["usual"] * 400 + ["rare"] * 4, "reward": rewards})
    policy = tp.fit(tp.read_log(frame, context=[]))
    assert policy.act(None).tolist() == ["usual"]
    rare, usual = policy.action_values(None)[0]
    assert usual == pytest.approx(1, abs=0.01) and 0.99 < rare < 1.11


@pytest.mark.parametrize(("field", "value"), [("slots", 10**6), ("units", 64), ("mean", np.nan)])
def test_a_part_with_a_number_out_of_range_is_refused_on_loading(tmp_path, field, value):
    policy = tp.fit(tp.problem("tutoring").log(50))
    policy.regret_bound()
    member = vars(policy._learned.transitions.members[0])
    if field == "units":
        member[field] = value
    else:
        member[field].flat[0] = value
    policy.save(tmp_path / "p")
    with pytest.raises(tp.InputError, match="do not fit together"):
        tp.load(tmp_path / "p")


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_context_effect_in_one_cell_survives_beside_cells_with_exact_rewards(noise):
    rng, n = np.random.default_rng(0), 1000
    x, (first, second) = rng.uniform(-1, 1, n), rng.integers(2, size=(2, n))
    paid = first * ((second == (x > 0)) + noise * rng.standard_normal(n))
    steps = [(0, 0, first, 0.2 * (1 - first)), (1, 1 + first, second, paid)]
    frames = (dict(zip(("step", "state", "action", "reward"), step, strict=True)) for step in steps)
    log = tp.read_log(
        pd.concat(pd.DataFrame({"episode": range(n), "x": x, **frame}) for frame in frames), "x"
    )
    values = tp.fit(log).action_values([[-0.7], [0.7]], 2, 1)
    np.testing.assert_allclose(values, np.eye(2), atol=0.2)


@pytest.mark.parametrize(("repeats", "error"), [(1, 5), (3, 2), (20, 0.1)])
@pytest.mark.parametrize("payments", [[0, 10], [10, 0], [2, 10, 0]])
def test_a_handful_of_exact_rewards_is_believed(repeats, error, payments):
    frame = pd.DataFrame({"action": list(range(len(payments))) * repeats, "reward": payments * repeats})
    policy = tp.fit(tp.read_log(frame.assign(episode=frame.index), context=[]))
    assert policy.act(None).item() == np.argmax(payments)
    np.testing.assert_allclose(policy.action_values(None)[0], payments, atol=error)


def test_no_predicted_reward_leaves_the_rounded_range_that_was_seen():
    log = bandit(300, lambda x, a: 3 * a * x[:, 0])
    rewards = tp.fit(log).model([[100, 0, 0, 0], [-100, 0, 0, 0]]).rewards[:, 0, 0, 1]
    assert rewards == pytest.approx(envelope(log.episodes.reward, log.episodes.case)[::-1], rel=1e-4)


def test_an_action_of_one_stage_is_not_given_at_another():
    rng, n = np.random.default_rng(0), 600
    x, first, second = rng.normal(size=n), rng.choice(["a", "b"], n), rng.choice(["c", "d"], n)
    rows = {"episode": np.tile(np.arange(n), 2), "step": np.repeat([0, 1], n), "x": np.tile(x, 2)}
    rows |= {"action": np.r_[first, second], "reward": np.r_[0 * x, (second == "d") * x + rng.normal(size=n)]}
    policy = tp.fit(tp.read_log(rows, "x"))
    assert set(policy.act(x, 0, 0)) <= {"a", "b"} and set(policy.act(x, 0, 1)) == {"c", "d"}


@pytest.mark.parametrize("coded", [3, 20])
def test_a_code_for_unknown_does_not_hide_a_yes_or_no_feature(coded):
    x, action = np.random.default_rng(0).integers(2, size=(2, 3000))
    rows = {"action": action, "reward": 1.0 * (action == x), "x": np.where(np.arange(3000) < coded, -999, x)}
    assert tp.fit(tp.read_log(rows, "x", episode=None)).act([0, 1]).tolist() == [0, 1]
