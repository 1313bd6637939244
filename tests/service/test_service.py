"""The service, through a real server of the tests' own on a free loopback port."""

import asyncio
import http.client
import json
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import uvicorn
from commands import run
from served import paid, visits

import tailorplan as tp
from tailorplan.service import messages, server, stalling
from tailorplan.service.app import _listening, asgi_app

CASES = visits(40, 1).query("step == 0")[["episode", "step", "age", "site"]].to_dict("records")


@dataclass
class Client:
    port: int

    def __call__(self, path, body=None, status=200, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            data = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request("GET" if body is None else "POST", path, data, headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        assert reply.status == status, text
        return text if text.startswith("<") else json.loads(text)

    def column(self, name, cases, **options):
        return [each[name] for each in self("/decide", {"cases": cases, **options})["decisions"]]

    def wait_for(self, condition):
        deadline = time.monotonic() + 20
        while not condition(health := self("/health")):
            assert time.monotonic() < deadline, health
            time.sleep(0.02)
        return health


@contextmanager
def serving(path, **settings):
    with _listening("127.0.0.1", 0) as listener:
        options = {"log_config": None, "lifespan": "on", "http": stalling.ImpatientProtocol}
        config = uvicorn.Config(asgi_app(path, **settings), access_log=False, **options)
        running = uvicorn.Server(config)
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            running.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client(saved):
    with serving(saved, max_body=100_000) as client:
        yield client


def kept(path, columns="*"):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(f"select {columns} from decisions").fetchall()


def test_it_gives_the_librarys_answers(client, policy):
    cases = [*CASES, {"episode": "a", "step": 1, "age": 700, "site": None}]
    assert client.column("action", cases) == policy.act(cases).tolist()
    assert client.column("flag", cases) == policy.decide(cases).flags.tolist()
    assert set(client.column("propensity", cases)) == {1}
    explored = policy.explore(cases, seed=3, cap=0.4)
    assert client.column("action", cases, explore=True, seed=3, cap=0.4) == explored.actions.tolist()
    assert client.column("propensity", cases, explore=True, cap=0.4, seed=3) == explored.propensities.tolist()
    limited = policy.decide(CASES, capacity=tp.Capacity({"pill": 2}, by="site"))
    assert client.column("action", CASES, capacity={"pill": 2}, by="site") == limited.actions.tolist()
    assert client.column("priority", CASES, capacity={"pill": 2}, by="site") == limited.priority.tolist()


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (
            {"cases": [CASES[0], CASES[1] | {"age": "old"}]},
            422,
            r"Case 2 \(cases\[1\], episode 1\), column 'age'",
        ),
        ({"cases": [CASES[0], {"Site": "n", "agee": 3}]}, 422, r"Case 2 .* no column 'age'"),
        ({"cases": [CASES[0] | {"site": ["n"]}]}, 422, "Case 1 .*column 'site'"),
        ({"cases": [CASES[0] | {"site": "\ud800"}]}, 422, "Case 1 .*column 'site'"),
        ({"cases": [CASES[0] | {"age": 10**400}]}, 422, "Case 1 .*column 'age'"),
        ({"cases": [CASES[0] | {"step": 9}]}, 422, "Case 1 .*column 'step'"),
        ({"cases": [3]}, 422, "Case 1"),
        ({"cases": []}, 422, "at least one"),
        ({"cases": CASES, "explor": True}, 422, "Did you mean 'explore'"),
        ({"cases": CASES, "explore": "no"}, 422, "true or false"),
        ({"cases": CASES, "capacity": {"call": 1}}, 422, "'call'"),
        ({"cases": CASES, "capacity": 3}, 422, "capacity"),
        ({"cases": CASES, "capacity": 0}, 422, "capacity"),
        ({"cases": CASES, "capacity": {"pill": 1}, "by": ["site"]}, 422, "one column"),
        ({"case": CASES}, 422, "Did you mean 'cases'"),
        ({"cases": CASES, "\ud800": 1}, 422, "JSON object"),
        ({"cases": [{"\ud800": 1}]}, 422, "Case 1"),
        ({"cases": CASES, "explore": True, "seed": -1}, 422, "`seed`.*-1"),
        ({"cases": CASES, "capacity": {"pill": 1.5}}, 422, "whole number"),
        ({"cases": CASES, "capacity": {"pill": {"n": -1}}, "by": "site"}, 422, "`capacity`.*found -1"),
        ({}, 422, "`cases`"),
        ([CASES[0]], 422, "JSON object"),
        ("{cases", 400, "not JSON"),
        pytest.param("[" * 50_000, 400, "not JSON", id="deep"),
        pytest.param(iter([b" " * 60_000] * 2), 413, "100,000 bytes", id="chunked"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(client, body, status, named):
    assert re.search(named, client("/decide", body, status)["error"])


def test_a_large_body_is_refused_before_it_is_sent(client):
    assert "limit" in client("/decide", "", 413, **{"Content-Length": "999999999"})["error"]


def test_the_page_shows_the_policys_columns_as_text_and_its_example_works(tmp_path):
    name = "<script>age"
    tp.fit(tp.read_log(visits(30).rename(columns={"age": name}), name)).save(tmp_path / "p.tplan")
    with serving(tmp_path / "p.tplan") as client:
        page, schemas = client("/docs"), client("/openapi.json")["components"]["schemas"]
        assert len(client("/decide", schemas["Decide"]["examples"][0])["decisions"]) == 1
    assert schemas["Case"]["required"] == [name] and "&lt;script&gt;age" in page
    assert not re.search(r"<script|<link|<img|https?:", page)


def test_the_document_says_what_is_accepted_and_answered(client):
    schemas = client("/openapi.json")["components"]["schemas"]
    decide = schemas["Decide"]
    assert decide["additionalProperties"] is False and decide["properties"]["cases"]["minItems"] == 1
    assert decide["properties"]["cases"]["items"] == {"$ref": "#/components/schemas/Case"}
    assert schemas["Decision"]["properties"]["action"]["enum"] == ["pill", "rest", None]
    nulls = dict.fromkeys(decide["properties"])
    for options in (nulls, {"explore": True}, {"capacity": {"pill": 2}}):
        assert len(messages.Decisions.of(client("/decide", options | {"cases": CASES})).decisions) == len(
            CASES
        )
    assert messages.Health.of(client("/health")).status == "ok"


def status_of(app, peer):
    """Of a request that is handed to the application itself, with no socket."""
    sent = []

    async def receive():
        return {"type": "http.request", "body": json.dumps({"cases": CASES}).encode()}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/decide", "headers": [], "client": (peer, 1)}
    asyncio.run(app(scope, receive, send))
    return sent[0]["status"]


def test_an_app_answers_only_with_its_log_open_and_only_this_machine(saved, tmp_path):
    app = asgi_app(str(saved), log=str(log := tmp_path / "log.db"))
    assert status_of(app, "127.0.0.1") == 503 and not log.exists()
    with app.running():
        assert (status_of(app, "192.0.2.1"), status_of(app, "127.0.0.1")) == (403, 200)
    assert status_of(app, "127.0.0.1") == 503
    assert list(tmp_path.iterdir()) == [log] and len(kept(log)) == len(CASES)


def test_without_the_extra_the_message_gives_the_install_command(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    with pytest.raises(tp.InputError, match=r"tailorplan\[serve\]"):
        asgi_app(saved)


def test_another_address_needs_a_token(saved, monkeypatch):
    monkeypatch.delenv("TAILORPLAN_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *a, **k: pytest.fail("it tried to listen"))
    for host in ("0.0.0.0", "::", ""):
        assert "needs a token" in run("serve", saved, "--host", host, code=2)


def test_a_token_is_asked_of_all_but_health(saved):
    with serving(saved, token="sesame") as client:
        assert client("/health")["status"] == "ok"
        client("/docs", status=401)
        client("/decide", {"cases": CASES}, 401, Authorization="Bearer sesam\xe9")
        client("/decide", {"cases": CASES}, Authorization="Bearer sesame")


def test_without_a_token_a_web_page_cannot_call_it(client):
    client("/decide", {"cases": CASES}, 403, Origin="https://example.invalid")
    client("/decide", {"cases": CASES}, 403, Host="example.invalid")
    client("/decide", {"cases": CASES}, 403, **{"X-Forwarded-For": "127.0.0.1"})


def test_a_stalled_client_is_dropped(saved, monkeypatch):
    monkeypatch.setattr(stalling, "_SECONDS", 0.2)
    monkeypatch.setattr(server, "_SECONDS_FOR_A_CHUNK", 0.2)
    head = b"POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
    with serving(saved) as client:
        for sent, reply in ((b"", b""), (head, b""), (head + b"\r\n{", b"HTTP/1.1 408")):
            with socket.create_connection(("127.0.0.1", client.port), 20) as connection:
                connection.sendall(sent)
                assert connection.recv(12) == reply


def test_explorations_seed_is_private(saved):
    with serving(saved) as one, serving(saved) as other:
        cases = [{"episode": case, "age": 50, "site": "n"} for case in range(2_000)]
        assert one.column("action", cases, explore=True) != other.column("action", cases, explore=True)


def test_a_failure_logs_no_value(client, monkeypatch, caplog):
    monkeypatch.setattr(tp.Policy, "decide", lambda self, cases, **_: float(cases.column("site")[0]))
    client("/decide", {"cases": [CASES[0] | {"site": "private"}]}, 500)
    assert "ValueError" in caplog.text and "private" not in caplog.text


def test_a_new_file_is_taken_up_whole_and_a_damaged_one_is_not(saved, policy, tmp_path):
    shutil.copy(saved, path := tmp_path / "policy.tplan")
    contrary = tp.fit(tp.read_log(visits(100), ["age", "site"], cost="reward"))
    with serving(path) as client, ThreadPoolExecutor(1) as pool:
        first, replies, done = client("/health")["policy"], [], threading.Event()

        def keep_asking():
            while not done.wait(0.005):
                replies.append(client("/decide", {"cases": CASES}))

        asking = pool.submit(keep_asking)
        try:
            contrary.save(path)
            second = client.wait_for(lambda health: health["policy"] != first)["policy"]
            path.write_bytes(path.read_bytes()[:-50])
            health = client.wait_for(lambda health: health["status"] == "degraded")
        finally:
            done.set()
        asking.result()
        assert health["policy"] == second and "damaged" in health["error"]
        shutil.copy(saved, path)
        assert client.wait_for(lambda health: health["status"] == "ok")["policy"] == first
    answers = {(reply["policy"], *(each["action"] for each in reply["decisions"])) for reply in replies}
    assert answers == {(first, *policy.act(CASES)), (second, *contrary.act(CASES))}


def test_what_is_sent_twice_counts_once(saved, tmp_path):
    with serving(saved, log=(log := tmp_path / "log.db")) as client, ThreadPoolExecutor(4) as pool:
        bodies = [{"cases": CASES, "explore": True, "seed": seed} for seed in range(4)]
        replies = list(pool.map(lambda body: client("/decide", body), bodies))
        assert replies == replies[:1] * 4
        expected = [
            (each["action"], each["propensity"], replies[0]["policy"]) for each in replies[0]["decisions"]
        ]
        assert kept(log, "action, propensity, policy") == expected
        assert "other values" in client("/decide", {"cases": [CASES[0] | {"age": 1}]}, 409)["error"]
        assert "'episode'" in client("/decide", {"cases": [{"age": 1, "site": "n"}]}, 422)["error"]
        outcome = {"episode": "0", "reward": 1}
        assert client("/outcomes", {"outcomes": [outcome]}) == {"recorded": 1, "repeated": 0}
        assert client("/outcomes", {"outcomes": [outcome]}) == {"recorded": 0, "repeated": 1}
        client("/outcomes", {"outcomes": [outcome | {"reward": 2}]}, 409)
        client("/outcomes", {"outcomes": [outcome | {"reward": 2}], "correct": True})
        client("/outcomes", {"outcomes": [outcome | {"episode": 1}, outcome | {"episode": "nobody"}]}, 422)
        np.testing.assert_array_equal(tp.read_log(log, "age").episodes.reward, [2] + [np.nan] * 39)
        assert client("/health")["awaiting"] == 39


def test_the_loop_closes(remembering, tmp_path):
    rng, first = np.random.default_rng(0), pd.DataFrame(CASES)
    with serving(remembering, log=(log := tmp_path / "log.db")) as client:
        first = paid(first.assign(action=client.column("action", CASES, explore=True)), rng)
        # The first step's outcomes come as the history of the second.
        rows = first.to_dict("records") + [{"episode": case["episode"], "step": 1} for case in CASES]
        second = paid(first.assign(step=1, action=client.column("action", rows)[40:]), rng)
        assert second.action.tolist() == tp.load(remembering).act(rows)[40:].tolist()
        client("/outcomes", {"outcomes": second[:30][["episode", "step", "reward"]].to_dict("records")})
        episodes = tp.read_log(log, ["age", "site"]).episodes
        run("fit", log, "--context", "age,site", "--space", remembering, "-o", tmp_path / "new.tplan")
    order = np.argsort(episodes.ids.astype(int))
    assert episodes.censored[order].tolist() == [False] * 30 + [True] * 10
    np.testing.assert_allclose(episodes.returns[order], first.reward + second.reward.where(second.index < 30))
    assert not np.isnan(episodes.propensity).any()


def test_a_failed_start_leaves_no_log(saved, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for policy, port in ((tmp_path / "absent", 0), (saved, taken.getsockname()[1])):
            run("serve", policy, "--port", port, "--log", tmp_path / "log.db", code=2)
    assert not list(tmp_path.iterdir())


def test_a_number_too_large_for_a_float_is_refused(client):
    for options in (
        {"budget": 10**400, "costs": {"pill": 1}},
        {"budget": 1, "costs": {"pill": 10**400}},
        {"capacity": {"pill": 10**400}},
        {"explore": True, "cap": 10**400},
    ):
        assert "1000" in client("/decide", {"cases": CASES, **options}, 422)["error"]


def test_the_log_replaces_no_other_file(saved, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("create table own (a)")
    for other in (saved, tmp_path / "other.db"):
        before = other.read_bytes()
        assert "Cannot keep the log" in run("serve", saved, "--port", 0, "--log", other, code=2)
        assert other.read_bytes() == before


def test_a_killed_server_has_kept_what_it_answered(saved, tmp_path):
    words = [sys.executable, "-m", "tailorplan", "serve", saved, "--port", "0", "--log", tmp_path / "log.db"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            client = Client(int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]))
            answered = [(client.column("action", [case])[0],) for case in CASES]
        finally:
            process.send_signal(signal.SIGKILL)
    assert kept(tmp_path / "log.db", "action") == answered
