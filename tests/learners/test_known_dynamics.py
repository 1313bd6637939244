from dataclasses import replace

import numpy as np
import pytest
from small_logs import chance_of_high, switch_log

import tailorplan as tp
from tailorplan.learners.tabular.known_dynamics import known_dynamics

LOG = switch_log(100)
CASES = np.array([[0.8, 0.0], [-0.5, 0.3]])
CERTAIN = np.tile(np.eye(2), (2, 1, 1))  # action a leads to state a
LIKELY = 0.8 * CERTAIN + 0.1


def true_dynamics(contexts):
    high = chance_of_high(contexts[:, None, None, None], np.arange(2))
    return np.broadcast_to(np.stack([1 - high, high], -1), (len(contexts), 3, 2, 2, 2))


@pytest.mark.parametrize(
    "dynamics", [LIKELY, LIKELY.tolist(), np.stack([LIKELY, 1 - LIKELY, LIKELY]), true_dynamics]
)
def test_the_model_has_exactly_the_given_transitions(dynamics, tmp_path):
    expected = dynamics(CASES) if callable(dynamics) else np.broadcast_to(dynamics, (2, 3, 2, 2, 2))
    policy = tp.fit(LOG, dynamics=dynamics)
    policy.save(tmp_path / "p")
    loaded = tp.load(tmp_path / "p", dynamics=dynamics if callable(dynamics) else None)
    drawn = replace(policy, _learned=policy._learned.draw(np.random.default_rng(0)))
    for each in (policy, loaded, drawn):
        np.testing.assert_allclose(each.model(CASES).transitions, expected, atol=1e-6)


def test_a_function_sees_the_logs_columns_in_their_own_order(tmp_path):
    """By name `x_age` comes first, and its gap adds a feature that the function knows nothing of."""
    columns = LOG.columns()
    columns["x_weight"], columns["x_age"] = columns.pop("x0"), columns.pop("x1")
    columns["x_age"][columns["episode"] == 0] = np.nan

    def dynamics(contexts):
        assert contexts.shape[1] == 2
        return true_dynamics(contexts)

    tp.fit(tp.read_log(columns, "x_*"), dynamics=dynamics).save(tmp_path / "p")
    found = tp.load(tmp_path / "p", dynamics=dynamics).model(CASES).transitions
    np.testing.assert_allclose(found, true_dynamics(CASES), atol=1e-6)


@pytest.mark.parametrize("dynamics", [CERTAIN, lambda x: np.broadcast_to(CERTAIN, (len(x), 3, 2, 2, 2))])
def test_a_move_that_they_rule_out_is_named(dynamics):
    with pytest.raises(tp.InputError, match=r"action (0 led from state . to 1|1 led from state . to 0)"):
        tp.fit(LOG, dynamics=dynamics)


def test_an_ending_agrees_with_them_only_through_a_terminal_state():
    rows = {"episode": [1, 2], "state": "in", "action": "go", "reward": 1}
    log = tp.read_log(rows, [], space=tp.Space(["in", "out"], ["go"], 2, ["out"]), short_episodes="ended")
    tp.fit(log, dynamics=np.full((2, 1, 2), 0.5))
    tp.fit(LOG, dynamics=true_dynamics)
    with pytest.raises(tp.InputError, match="from state 'in' to the episode's end"):
        tp.fit(log, dynamics=np.eye(2)[:, None])


def test_an_array_keeps_only_its_possible_moves():
    assert len(known_dynamics(CERTAIN, LOG.schema)[0]) == 4


def test_rows_typed_with_two_decimals_are_rescaled():
    policy = tp.fit(LOG, dynamics=np.tile([0.33, 0.66], (2, 2, 1)))
    np.testing.assert_allclose(policy.model(CASES).transitions[..., 0], 1 / 3)


@pytest.mark.parametrize("as_function", [False, True])
def test_rows_that_are_never_used_may_be_empty(as_function):
    rows = {"episode": [1, 2], "state": "in", "action": "go", "reward": 1, "next_state": "out"}
    space = tp.Space(["in", "out"], ["go", "never"], 2, terminal=["out"])
    probabilities = np.zeros((2, 2, 2))
    probabilities[0, 0] = 0.25, 0.75
    dynamics = (
        (lambda x: np.broadcast_to(probabilities, (len(x), 2, 2, 2, 2))) if as_function else probabilities
    )
    policy = tp.fit(tp.read_log(rows, [], space=space, allowed={"in": ["go"]}), dynamics=dynamics)
    assert policy.action_values(None, "in", 0)[0].tolist() == [pytest.approx(1.25, abs=0.01), -np.inf]


def test_a_function_must_be_given_again_and_only_then(tmp_path):
    tp.fit(LOG, dynamics=true_dynamics).save(tmp_path / "function")
    with pytest.raises(tp.InputError, match="dynamics=function"):
        tp.load(tmp_path / "function")
    tp.fit(LOG, dynamics=LIKELY).save(tmp_path / "array")
    with pytest.raises(tp.InputError, match="unused"):
        tp.load(tmp_path / "array", dynamics=true_dynamics)


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        (np.eye(2), r"\(2, 2, 2\).*found shape \(2, 2\)"),
        (CERTAIN / 2, r"dynamics\[0, 0\] sums to 0.5"),
        (2 * CERTAIN - 0.5, "negative"),
        (CERTAIN * np.nan, "nan"),
        ("known", "array of numbers"),
        (lambda x: CERTAIN, "must return shape"),
    ],
)
def test_bad_dynamics_are_refused(dynamics, message):
    with pytest.raises(tp.InputError, match=message):
        tp.fit(LOG, dynamics=dynamics).act(CASES)


def test_every_answer_of_a_function_is_checked():
    policy = tp.fit(LOG, dynamics=true_dynamics)
    assert policy.act(CASES).tolist() == [1, 0]
    with pytest.raises(tp.InputError, match="negative"):
        policy.act([[5.0, 0.0]])
