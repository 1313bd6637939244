"""Worker processes, and a real Dask cluster on loopback."""

import json
import os
import signal
import sys
import types
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import cloudpickle
import dask.config
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from commands import run
from distributed import Client, KilledWorker, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from rounding import assert_same

import tailorplan as tp
from tailorplan._runtime import compiling
from tailorplan._runtime.workers import in_workers, worker_count
from tailorplan.batch.blocks import Job
from tailorplan.batch.folders import decide_folder
from tailorplan.environments.opening import as_environment
from tailorplan.environments.rollout import rollout, uniform

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import a test module


class Visit:
    """Notes each process that calls it. With `fatal`, that call in some worker kills the worker, once."""

    def __init__(self, folder, fatal=None):
        self.folder, self.fatal, self.home, self.calls = Path(folder), fatal, os.getpid(), 0
        self.total = 0

    def __call__(self):
        self.total += 1
        if os.getpid() == self.home:
            return
        (self.folder / f"worker-{os.getpid()}").touch()
        self.calls += 1
        if self.calls == self.fatal:
            try:
                (self.folder / "killed").touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    def workers(self):
        return len(list(self.folder.glob("worker-*")))


class Coin(gym.Env):
    """Pays for calling the side that the context favours."""

    action_space, horizon = gym.spaces.Discrete(2), 3
    observation_space = gym.spaces.Dict(context=gym.spaces.Box(0, 1, (1,), float), obs=gym.spaces.Discrete(2))

    def __init__(self, visit=bool):
        self.visit = visit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bias = self.np_random.random(1)
        return {"context": self.bias, "obs": 0}, {}

    def step(self, action):
        self.visit()
        side = int(self.np_random.random() < self.bias[0])
        return {"context": self.bias, "obs": side}, float(side == action), False, False, {}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "600s"})  # let killed ones return
    with (
        patient,
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def on_dask(client):
    client.wait_for_workers(2, 60)
    with parallel_config("dask", client=client):
        yield


@pytest.fixture(scope="module")
def log():
    return tp.problem("tutoring").log(150)


@pytest.fixture(scope="module")
def saved(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("fitted") / "p.tplan"
    tp.fit(log).save(path)
    return path


@pytest.fixture
def cases(tmp_path):
    frame = pd.DataFrame(tp.problem("tutoring").test_contexts[:80]).add_prefix("x").assign(episode=range(80))
    (tmp_path / "cases" / "site=b").mkdir(parents=True)
    for k, name in enumerate(["0.parquet", "1.parquet", "2.parquet", "site=b/0.parquet"]):
        frame[20 * k : 20 * k + 20].to_parquet(tmp_path / "cases" / name)
    frame[:0].to_parquet(tmp_path / "cases" / "empty.parquet")
    (tmp_path / "cases" / "_SUCCESS").touch()
    return tmp_path / "cases"


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(0, 20_000), st.none() | st.integers(1, 500))
def test_blocks_hold_each_case_once(first, n, block):
    blocks = as_environment(Coin, block=block).blocks(first, n)
    assert [i for ids in blocks for i in ids] == list(range(first, first + n))
    assert all(0 < len(ids) <= (block or n) for ids in blocks)
    assert block or n**0.5 / 2 <= len(blocks) <= n**0.5


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_share_the_cores_and_start_no_workers(backend, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "6")
    with parallel_config(backend):
        seen = set(in_workers(lambda _: (compiling.threads(), worker_count(-1)), range(4), 2))
    assert seen == {(3, 1)}
    assert compiling.threads() == 6


@pytest.mark.parametrize("n_jobs", [0, 1.5, True, "2"])
def test_a_bad_count_of_workers_is_refused(saved, n_jobs):
    with pytest.raises(tp.InputError, match="`n_jobs`"):
        tp.load(saved).act(np.zeros(10), n_jobs=n_jobs)


class Unseeded(Coin):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class OwnNoise(Coin):
    def __init__(self):
        self.visit, self.noise = bool, np.random.default_rng(0)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.noise.random(), *rest


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("make", [Unseeded, OwnNoise])
def test_copies_that_would_repeat_each_other_are_not_sent_to_workers(make, horizon):
    with pytest.warns(UserWarning, match="runs in this process"):
        shared = rollout(as_environment(make, horizon), 100, uniform, 0, n_jobs=2)
    assert len(np.unique(shared.contexts)) >= 99  # the trial uses one seed twice
    assert make is Unseeded or len(np.unique(shared.reward)) == 100 * horizon


def test_an_environment_that_only_counts_its_steps_is_sent_to_workers(tmp_path):
    rollout(as_environment(Coin(visit := Visit(tmp_path))), 100, uniform, 0, n_jobs=2)
    assert visit.workers() >= 1


def test_a_dask_worker_has_one_thread(client, on_dask):
    assert set(in_workers(lambda _: compiling.threads(), range(4), None)) == {1}
    assert set(client.run(compiling.threads).values()) == {1}
    assert set(in_workers(lambda _: os.getpid(), range(4), 1)) == {os.getpid()}


def test_a_cluster_of_one_thread_is_used(client, on_dask, monkeypatch):
    monkeypatch.setattr(client, "ncores", lambda: {"the only worker": 1})
    assert os.getpid() not in set(in_workers(lambda _: os.getpid(), range(2), None))


def test_a_module_that_workers_lack_is_named(on_dask, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    with pytest.raises(tp.InputError, match="only_here"):
        list(in_workers(lambda _: module.__name__, range(2), None))


def test_a_job_that_dask_gives_up_on_raises(client, on_dask, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(KilledWorker):
        list(in_workers(lambda fatal: fatal and os._exit(1), range(2), None))


def test_learning_survives_a_killed_worker(on_dask, tmp_path):
    alone = tp.learn(Coin(Visit(tmp_path)), 120, n_jobs=1)
    shared = tp.learn(Coin(visit := Visit(tmp_path, fatal=2)), 120)
    assert (tmp_path / "killed").exists()
    assert visit.workers() >= 2
    np.testing.assert_equal(asdict(shared.log.episodes), asdict(alone.log.episodes))
    assert_same(*(policy.action_values([[0.1], [0.9]]) for policy in (shared, alone)))


def test_cross_validation_survives_a_killed_worker(on_dask, log, tmp_path):
    visit, dynamics = Visit(tmp_path, fatal=1), tp.problem("tutoring").dynamics(np.zeros(10))

    def known(contexts):
        visit()
        return dynamics.repeat(len(contexts), 0)

    alone, shared = (tp.cross_validate(log, dynamics=known, folds=3, repeats=1, n_jobs=n) for n in (1, -1))
    assert (tmp_path / "killed").exists()
    assert_same(json.loads(shared.to_json()), json.loads(alone.to_json()))


def test_blocks_of_decisions_are_the_same_on_a_cluster(on_dask, saved):
    policy, rng = tp.load(saved), np.random.default_rng(0)
    situation = rng.normal(size=(5001, 10)), policy.states[1], rng.integers(policy.horizon, size=5001)
    for call in (policy.act, policy.action_values, lambda *a, **k: asdict(policy.decide(*a, **k))):
        assert_same(call(*situation, n_jobs=-1), call(*situation, n_jobs=1))


def test_measurements_limits_and_trees_give_the_same_on_a_cluster(on_dask):
    wound = tp.problem("wound")
    policy, rows, log = tp.fit(wound.log(120)), wound.table(400, seed=1), wound.log(120, seed=2)
    assert len(rows["step"]) > 2048  # fewer would stay in this process
    calls = (
        lambda **k: policy.action_values(rows, **k),
        lambda **k: asdict(policy.decide(rows, capacity={"debride": 20}, **k)),
        partial(policy.approximate(leaves=3).act, rows),
        lambda **k: json.loads(tp.evaluate(policy, log, folds=2, repeats=1, **k).to_json()),
    )
    for call in calls:
        assert_same(call(n_jobs=-1), call(n_jobs=1))


def test_a_wide_table_gets_the_same_on_a_cluster(on_dask):
    rng, n = np.random.default_rng(0), 2500
    table = pd.DataFrame(
        {"x": rng.normal(size=n), "a1": rng.integers(2, size=n), "a2": rng.integers(2, size=n)}
    )
    table["y"] = table.x * (table.a1 + table.a2) + rng.normal(size=n)
    policy = tp.fit(tp.read_log(table[:200], context="x", wide={"action": ["a1", "a2"]}, reward="y"))
    waiting = table.assign(a2=np.nan).drop(columns="y")
    np.testing.assert_equal(policy.act(waiting, n_jobs=-1), policy.act(waiting, n_jobs=1))


def test_a_folder_survives_a_worker_killed_while_writing(on_dask, saved, cases, tmp_path):
    policy, visit = tp.load(saved), Visit(tmp_path, fatal=1)

    class Visiting(Job):
        @contextmanager
        def opened(self, source):
            with super().opened(source) as table:
                yield table
            if any(tmp_path.glob("*/.tailorplan-*/**/*.parquet")):
                visit()

    summaries = [decide_folder(Visiting(policy, n_jobs=n), cases, tmp_path / str(n)) for n in (1, -1)]
    assert (tmp_path / "killed").exists()
    assert summaries[0] == summaries[1]
    assert contents(tmp_path / "1") == contents(tmp_path / "-1")


def test_the_commands_give_the_same_with_a_scheduler(client, log, saved, cases, tmp_path):
    client.wait_for_workers(2, 60)
    log.save(tmp_path / "log.csv")
    results = []
    for name, options in (("alone", []), ("shared", ["--scheduler", client.scheduler.address])):
        (out := tmp_path / name).mkdir()
        before = len(client.cluster.scheduler.transition_log)
        run("decide", saved, cases, "-o", out / "decided", "--explore", *options)
        run("learn", "FrozenLake-v1", "--episodes", 60, "--horizon", 4, "-o", out / "p.tplan", *options)
        judging = "--context", "x*", "--folds", 2, "--repeats", 1, "--json"
        results.append((run("evaluate", tmp_path / "log.csv", *judging, *options), contents(out)))
    assert len(client.cluster.scheduler.transition_log) > before
    assert results[0] == results[1]


def test_a_folder_gets_the_actions_of_act(saved, cases, tmp_path):
    assert "Wrote 80 decisions" in run("decide", saved, cases, "-o", tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {"0.parquet", "1.parquet", "2.parquet", "site=b/0.parquet"}
    for name in contents(tmp_path / "out"):
        given, decided = pd.read_parquet(cases / name), pd.read_parquet(tmp_path / "out" / name)
        assert list(decided) == [*given, "action", "action_flag"]
        assert decided["action"].tolist() == tp.load(saved).act(given).tolist()


def test_a_folder_that_fails_changes_nothing(saved, cases, tmp_path):
    run("decide", saved, cases, "-o", tmp_path / "out")
    (cases / "2.parquet").write_text("damaged")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "old.parquet").touch()
    before = contents(tmp_path)
    refusals = {
        "out": "2.parquet",
        "new": "2.parquet",
        "other": "already holds old.parquet",
        "cases": "is the input",
        "cases/inner": "inside",
        "out.csv": "must be a folder",
    }
    for output, message in refusals.items():
        assert message in run("decide", saved, cases, "-o", tmp_path / output, "--no-flags", code=2)
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.usefixtures("on_dask")
def test_a_fit_on_a_cluster_tries_its_candidates_as_one_process_does():
    log = tp.problem("tutoring").log(150)
    here, there = (tp.fit(log, n_jobs=n_jobs).report.candidates for n_jobs in (1, None))
    assert [each.gain for each in there] == pytest.approx([each.gain for each in here], rel=1e-4)
