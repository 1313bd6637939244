"""What `tailorplan serve` and `tailorplan decide` cost.

latency      a decision over one kept-alive connection, beside /health; and explore beside act
throughput   decisions a second at 1, 8 and 64 clients, with and without --log
past         with a million logged decisions: one that reads its case's past, beside one that is sent it
capacity     a file of a million cases, with and without two limited actions

Each server is started here, on a free loopback port. The clients share its machine.
"""

import asyncio
import http.client
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial
from itertools import count

import numpy as np

import tailorplan as tp
from benchmarks.measuring import command, duration, parser_for, print_table, side_by_side, timed
from tailorplan.io.writing import write_columns
from tailorplan.service.openapi import example_case

_LONGEST_RUN = 60  # seconds


def saved(name, given):
    path = given.folder / f"{name}.tplan"
    tp.fit(tp.problem(name).log(given.count(2_000), seed=0)).save(path)
    return path, tp.load(path)


@contextmanager
def server(path, *options):
    """The port of a server that runs for the length of the block."""
    line = [sys.executable, "-m", "tailorplan", "serve", path, "--port", "0", *options]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
        finally:
            process.terminate()


def request(connection, path, body=None):
    connection.request("GET" if body is None else "POST", path, body)
    reply = connection.getresponse()
    text = reply.read()
    assert reply.status == 200, text


def latency(given):
    for name in ("tutoring", "wound"):
        path, policy = saved(name, given)
        cases, repeats = [example_case(policy._schema)], given.count(100 * given.repeats)
        bodies = [json.dumps({"cases": cases, "explore": explore}).encode() for explore in (False, True)]
        with server(path) as port, closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            calls = [partial(request, connection, "/decide", body) for body in bodies]
            health, *others = side_by_side([partial(request, connection, "/health"), *calls], repeats)
        yield f"{name}: /health", duration(health), ""
        for what, seconds in zip(("one decision", "one explored decision"), others, strict=True):
            yield f"{name}: {what}", duration(seconds), f"{seconds / health:.1f} times /health"
        act, explore = side_by_side([partial(policy.act, cases), partial(policy.explore, cases)], repeats)
        yield f"{name}: `explore` for one case", duration(explore), f"{explore / act:.1f} times `act`"


async def load(port, case, ids, clients, requests):
    """Send `requests` new cases one at a time, shared among `clients` connections."""
    left = iter(range(requests))

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in left:
            body = json.dumps({"cases": [case | {"episode": next(ids)}]})
            head = f"POST /decide HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write((head + body).encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
        writer.close()

    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(clients))), _LONGEST_RUN)


def throughput(given):
    (path, policy), requests, ids = saved("tutoring", given), given.count(2_000), count()
    for what, options in (("no log", []), ("--log", ["--log", given.folder / "log.db"])):
        with server(path, *options) as port:
            run = partial(load, port, example_case(policy._schema), ids)
            asyncio.run(run(1, 10))
            for clients in (1, 8, 64):
                seconds = timed(partial(asyncio.run, run(clients, requests)))[0]
                yield f"{clients} clients, {what}", f"{requests / seconds:,.0f} a second", ""


def past(given):
    """Each case has had two decisions, with their outcomes, and now asks for its third."""
    rng, n, path = np.random.default_rng(0), 500, given.folder / "past.tplan"
    trial = {"episode": np.arange(3 * n) // 3, "step": np.arange(3 * n) % 3, "age": rng.random(n).repeat(3)}
    trial |= {"action": rng.choice(["call", "wait"], 3 * n), "reward": rng.random(3 * n)}
    tp.fit(tp.read_log(trial, "age", at_most={"call": 1})).save(path)
    log, cases = given.folder / "past.db", max(given.count(500_000), 1_000)
    with tp.asgi_app(path, log=log).running():
        pass
    answer = json.dumps({"action": "wait", "propensity": 1.0, "flag": ""})
    with closing(sqlite3.connect(log)) as database, database:
        database.executemany(
            "insert into decisions "
            "(episode, step, position, action, propensity, policy, answer, cells, outcome) "
            """values (?1, ?2, ?2, 'wait', 1, '0', ?3, '{"age": 0.5}', '{"(reward)": 1.0}')""",
            ((case, step, answer) for step in (0, 1) for case in range(cases)),
        )
    ids, repeats = iter(rng.permutation(cases).tolist()), min(given.count(100 * given.repeats), cases // 10)

    def ask(connection, sent):
        case = {"episode": next(ids), "age": 0.5}
        rows = [case | {"step": step, "action": "wait", "reward": 1.0} for step in (0, 1) if sent]
        request(connection, "/decide", json.dumps({"cases": [*rows, case | {"step": 2}]}).encode())

    with (
        server(path, "--log", log) as logging,
        server(path) as plain,
        closing(http.client.HTTPConnection("127.0.0.1", logging)) as kept,
        closing(http.client.HTTPConnection("127.0.0.1", plain)) as unkept,
    ):
        calls = [partial(ask, kept, False), partial(ask, kept, True), partial(ask, unkept, True)]
        read, sent, unlogged = side_by_side(calls, repeats)
    yield "a decision that is sent its past, with no log", duration(unlogged), ""
    yield f"the same with {2 * cases:,} decisions logged", duration(sent), ""
    yield "one that reads its past from that log", duration(read), f"{read / sent:.2f} times as long"


def capacity(given):
    (path, policy), n = saved("tutoring", given), given.count(1_000_000)
    contexts = tp.problem("tutoring").population(n, np.random.default_rng(1))
    columns = dict(zip(policy._schema.encoder.columns, contexts.T, strict=True))
    write_columns(cases := given.folder / "cases.parquet", columns | {"episode": np.arange(n)})
    actions, counts = np.unique(policy.act(contexts[:2_000]), return_counts=True)
    limits = [f"--capacity={action}={n // 20}" for action in actions[np.argsort(-counts)[:2]]]
    line = ["decide", path, cases, "-o", given.folder / "out.parquet"]
    free, limited = (min(command(*line, *options) for _ in range(given.repeats)) for options in ([], limits))
    yield f"{n:,} cases", duration(free[0]), f"{free[1] / 1e6:,.0f} MB"
    yield (
        "with two limits",
        duration(limited[0]),
        f"{limited[0] / free[0]:.1f} times as long, {limited[1] / 1e6:,.0f} MB",
    )


SECTIONS = {section.__name__: section for section in (latency, throughput, past, capacity)}

if __name__ == "__main__":
    print_table(parser_for(__doc__, SECTIONS), SECTIONS, ["What", "Measured", "Beside"])
