"""The commands `demo` and `learn`."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
from commands import run

import tailorplan as tp
from tailorplan.environments.opening import as_environment

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FAILING = """
import gymnasium as gym

class Lake(gym.Wrapper):
    steps = 0

    def __init__(self):
        super().__init__(gym.make("FrozenLake-v1"))

    def step(self, action):
        self.steps += 1
        if self.steps > 40:
            raise {error}
        return super().step(action)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_the_demo_beats_ignoring_the_context_and_writes_nothing(folder):
    shown = run("demo --episodes 1500")
    value = {
        name: float(number) for name, number in re.findall(r"^ ([a-z-]+) +([\d.]+) +[\d.]+ *$", shown, re.M)
    }
    assert value["random"] < value["context-blind"] < value["learned"] <= value["optimal"]
    assert sum(f"\n {action} " in shown for action in tp.problem("tutoring").space.actions) > 1
    assert not list(folder.iterdir())


def test_learn_gives_the_librarys_policy_and_episodes():
    run("learn migraine --episodes 120 --seed 3 -o p.tplan --log run.csv")
    policy, x = tp.learn("migraine", episodes=120, seed=3), tp.problem("migraine").test_contexts
    assert np.array_equal(tp.load("p.tplan").act(x), policy.act(x))
    assert np.allclose(tp.read_log("run.csv", context=["x*"]).episodes.returns, policy.log.episodes.returns)


@pytest.mark.parametrize(("error", "code"), [("OSError", 1), ("KeyboardInterrupt", 130)])
def test_a_failing_simulator_leaves_its_episodes_and_earlier_files(folder, error, code):
    (folder / f"raises_{error}.py").write_text(FAILING.format(error=error))
    earlier = [folder / "p.tplan", folder / "p.episodes-1.csv"]
    tp.start(tp.Space(1, 2, 1)).save(earlier[0])
    earlier[1].write_text("earlier")
    contents = [path.read_bytes() for path in earlier]
    assert "--resume p.episodes-2.csv" in run(f"learn raises_{error}:Lake --horizon 5 -o p.tplan", code=code)
    assert [path.read_bytes() for path in earlier] == contents
    env = as_environment("FrozenLake-v1", 5)
    env.resume(tp.read_log("p.episodes-2.csv", context=[]))
    assert len(env.log.episodes.step) == 40
    assert set(env.schema.space.terminal) <= {5, 7, 11, 12}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("demo farming", "built-in problems are"),
        ("learn NoSuchLake-v1 -o p", "Cannot open"),
        ("learn Pendulum-v1 -o p", "DiscretizeAction"),
        ("learn CartPole-v1 -o p --method ucdd", "only for discrete states"),
        ("learn saplings -o p", "from a log"),
        ("learn tutoring -o p --discount 95", "at most 1"),
        ("learn tutoring -o missing/p", "writable folder"),
        ("learn tutoring -o p --log p", "its own name"),
        ("learn tutoring -o p --dynamics none.npy", "numpy.save"),
        ("learn tutoring -o p --method best", "ucdd"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(folder, line, message):
    assert message in run(line, code=2)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("env", ["migraine", "FrozenLake-v1 --horizon 8"])
def test_resume_keeps_the_earlier_episodes_and_adds_new_ones(folder, env):
    run(f"learn {env} --episodes 30 -o p.tplan --log first.csv")
    run(f"learn {env} --episodes 20 -o p.tplan --resume first.csv --log both.csv")
    first, both = (pd.read_csv(name) for name in ("first.csv", "both.csv"))
    assert both.episode.nunique() == 50
    pd.testing.assert_frame_equal(both[: len(first)], first)
    assert tp.load("p.tplan").report.totals[[0, -1]].tolist() == [30, 50]


@pytest.mark.parametrize(
    "options", ["-o other.csv", "-o p --log other.csv", "-o other.csv --resume other.csv"]
)
def test_learn_replaces_no_file_of_another_kind(folder, options):
    pd.DataFrame(tp.problem("migraine").log(5).columns()).assign(notes="keep").to_csv(
        "other.csv", index=False
    )
    before = (folder / "other.csv").read_bytes()
    assert "other.csv" in run(f"learn migraine --episodes 5 {options}", code=2)
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


@pytest.mark.parametrize("env", ["fermenter", "Blackjack-v1 --horizon 3"])
def test_a_run_with_measurements_is_resumed_and_may_replace_its_own_log(env):
    run(f"learn {env} --episodes 12 -o p.tplan --log first.csv --discount 0.9")
    (first := pd.read_csv("first.csv")).to_csv("both.csv", index=False)
    run(f"learn {env} --episodes 3 -o p.tplan --resume first.csv --log both.csv")
    both = pd.read_csv("both.csv")
    assert both.episode.nunique() == 15
    pd.testing.assert_frame_equal(both[: len(first)], first, check_dtype=False)
