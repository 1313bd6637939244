"""The rollout loop on batched environments."""

from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config

import tailorplan as tp
from tailorplan.environments.batched import sample
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import draw_cases, rollout, uniform


class Corridor:
    """Action 1 moves right and pays the context; the last state is terminal."""

    space, width = tp.Space(4, 2, 5), 1

    def __init__(self, at_once=1000, fail_after=np.inf, **faults):
        self.at_once, self.fail_after, self.faults, self.steps = at_once, fail_after, faults, 0

    def reset(self, n, rng):
        self.contexts = rng.random((min(n, self.at_once), 1))
        self.states = np.zeros(len(self.contexts), int)
        return tp.Start(self.contexts, self.states)

    def step(self, cases, actions, rng):
        if self.steps >= self.fail_after:
            raise KeyboardInterrupt
        self.steps += 1
        self.states[cases] += actions
        states = self.states[cases]
        sound = {"states": states, "rewards": actions * self.contexts[cases, 0], "terminated": states == 3}
        return tp.Outcome(**sound | self.faults)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 60), st.integers(1, 20), st.integers(0, 2**40))
def test_rows_are_the_episodes_that_were_run(n, at_once, seed):
    run = rollout(as_environment(Corridor(at_once)), n, uniform, seed)
    assert run.ids.tolist() == list(range(n))
    assert np.array_equal(run.step, np.arange(len(run.step)) - run.first[run.case])
    assert np.array_equal(run.next_state, run.state + run.action)
    assert np.array_equal(run.state[1:][run.step[1:] > 0], run.next_state[:-1][run.step[1:] > 0])
    assert np.array_equal(run.reward, run.action * run.contexts[run.case, 0])
    assert ((run.next_state[run.last] == 3) | (run.lengths == 5)).all()
    assert not run.censored.any()


def test_a_state_declared_terminal_ends_the_episode_unprompted():
    corridor = Corridor()
    corridor.space = tp.Space(4, 2, 5, terminal=[1])
    run = rollout(as_environment(corridor), 50, uniform, 0)
    assert not run.state.any() and not run.censored.any()


def test_a_rare_state_whose_few_arrivals_ended_by_chance_is_not_terminal():
    class Churn(Corridor):
        """Cases leave at random from any of many states, and always from state 1."""

        space = tp.Space(300, 2, 5)

        def step(self, cases, actions, rng):
            states = np.where(rng.random(len(cases)) < 0.1, 1, rng.integers(300, size=len(cases)))
            return tp.Outcome(states, 0.0 * states, (states == 1) | (rng.random(len(cases)) < 0.15))

    rollout(env := as_environment(Churn()), 200, uniform, 0)
    assert env.schema.space.terminal == (1,)


def test_propensities_are_the_frequencies():
    def behave(contexts, ids):
        return lambda turn: np.tile([0.8, 0.2], (len(turn.cases), 1))

    run = rollout(as_environment(Corridor()), 4000, behave, 0)
    assert np.allclose(run.propensity, np.where(run.action, 0.2, 0.8))
    assert run.action.mean() == pytest.approx(0.2, abs=0.012)  # four standard errors


def test_an_impossible_choice_is_never_sampled():
    assert set(sample(np.tile([0, 0.5, 0, 0.5, 0], (5000, 1)), np.random.default_rng(0))) == {1, 3}


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_change_nothing(backend):
    alone = rollout(as_environment("collections"), 5000, uniform, 3)
    with parallel_config(backend):
        shared = rollout(as_environment("collections"), 5000, uniform, 3, n_jobs=2)
    np.testing.assert_equal(asdict(alone), asdict(shared))
    assert len(np.unique(alone.contexts, axis=0)) == 5000


def test_later_batches_and_other_seeds_bring_new_cases():
    env = as_environment(Corridor())
    batches = [rollout(env, 10, uniform, 0), rollout(env, 10, uniform, 0)]
    assert batches[1].ids.tolist() == list(range(10, 20)) == env.log.episodes.ids[10:].tolist()
    batches.append(rollout(as_environment(Corridor()), 10, uniform, 1))
    assert len({x for batch in batches for x in batch.contexts[:, 0]}) == 30


def test_a_row_of_zeros_declines_a_case_or_censors_it():
    def behave(contexts, ids):
        return lambda turn: turn.mask * (turn.step < ids[turn.cases, None] % 3)

    run = rollout(as_environment(Corridor(4)), 9, behave, 0)
    assert run.ids.tolist() == [1, 2, 4, 5, 7, 8]
    assert run.lengths.tolist() == [1, 2] * 3
    assert run.censored.all()
    assert len(rollout(as_environment(Corridor()), 1, behave, 0)) == 0


def test_drawing_cases_runs_nothing():
    env = as_environment(corridor := Corridor(3))
    assert draw_cases(env, 10, 0).contexts.shape == (10, 1)
    assert corridor.steps == len(env) == 0


def test_an_interrupted_run_keeps_its_episodes_and_resumes():
    with pytest.raises(KeyboardInterrupt) as caught:
        rollout(as_environment(Corridor(10, fail_after=7), block=50), 50, uniform, 0)
    kept = caught.value.log.episodes
    assert kept.censored.tolist() == [False] * 10 + [True] * 10
    assert (kept.lengths[10:] == 2).all()

    env = as_environment(Corridor())
    env.resume(caught.value.log)
    rollout(env, 5, uniform, 0)
    np.testing.assert_equal(asdict(env.log.episodes.take(np.arange(20))), asdict(kept))
    assert len(np.unique(env.log.episodes.contexts)) == 25


def test_a_log_of_another_problem_is_not_resumed():
    with pytest.raises(tp.InputError, match="10 context features"):
        as_environment(Corridor()).resume(tp.problem("tutoring").log(5))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"states": [4]}, "position 4"),
        ({"states": [-1]}, "position -1"),
        ({"states": [0.5]}, "position 0.5"),
        ({"rewards": [np.nan]}, "reward nan"),
        ({"rewards": ["high"]}, "must be numbers"),
        ({"rewards": [1, 2]}, "shape"),
        ({"mask": [[1, 1, 1]]}, "action mask must have shape"),
        ({"mask": [[0, 0]]}, "opens no action"),
    ],
)
def test_a_faulty_outcome_is_refused(fault, message):
    with pytest.raises(tp.InputError, match=message):
        rollout(as_environment(Corridor(**fault)), 1, uniform, 0)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_bare_tuple_is_told_what_to_be(method):
    with pytest.raises(tp.InputError, match=f"`{method}` must return a tailorplan"):
        rollout(as_environment(type("Bare", (Corridor,), {method: lambda *given: (0, 0)})()), 1, uniform, 0)


@pytest.mark.parametrize(
    ("env", "horizon", "message"),
    [
        ("tutorin", None, "tutoring"),
        ("no_such_module:make", None, "No module named"),
        ("json:make", None, "no attribute"),
        ("CliffWalking-v1", None, "give `horizon`"),
        ("tutoring", 3, "the environment's is 6"),
        ("FrozenLake-v1", 0, "at least 1"),
        ([1, 2], 3, "Found list"),
    ],
)
def test_what_is_no_environment_is_refused(env, horizon, message):
    with pytest.raises(tp.InputError, match=message):
        as_environment(env, horizon)
