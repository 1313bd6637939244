"""The service's log: each decision in SQLite before it is answered, and its outcome when that comes."""

import asyncio
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.service.answering import Answer
from tailorplan.service.entries import Entry, storable
from tailorplan.service.log_view import log_view

_APPLICATION = int.from_bytes(b"tpln")
_TABLE = """
create table if not exists decisions (
    episode text not null,
    step text not null,
    position real not null,  -- the step from 0, or the time
    action,  -- as it was answered; null for an earlier row that came with its action
    propensity real,
    policy text,
    time text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
    answer text,  -- JSON, as are the next two
    cells text not null,
    outcome text not null default '{}',
    primary key (episode, step)
)
"""


class Conflict(InputError):
    """A request disagrees with what the log holds."""


class Unwritable(InputError):
    """The log cannot be written just now."""


class DecisionLog(ExitStack):
    """A context. Requests that arrive during one write to the disk share the next."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self.fault: str | None = None  # why the last write failed
        self._waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._writing: asyncio.Task[None] | None = None
        self._database = self.enter_context(closing(_opened(path)))
        self._thread = self.enter_context(ThreadPoolExecutor(1))  # the connection's only user

    def describe(self, schema: Schema) -> None:
        """Give the view `log` this schema's columns, and those of the policies that were served before."""

        def work() -> None:
            with self._transaction():
                self._database.execute("create table if not exists columns (name text primary key)")
                earlier = [name for (name,) in self._database.execute("select name from columns")]
                view, names = log_view(schema, earlier)
                self._database.executemany("insert or ignore into columns values (?)", zip(names))
                self._database.execute("drop view if exists log")
                self._database.execute(f"create view log as {view}")

        self._thread.submit(work).result()

    async def keep_decisions(self, answer: Answer) -> dict[str, Any]:
        """The reply, once it is on the disk. A row that was decided before gets its first answer."""
        return await self._durably(partial(self._decisions, answer))

    async def keep_outcomes(self, outcomes: list[Entry], correct: bool) -> dict[str, Any]:
        return await self._durably(partial(self._outcomes, outcomes, correct))

    def _decisions(self, answer: Answer) -> dict[str, Any]:
        decisions, repeated, fresh = list(answer.decisions), {}, False
        for entry in answer.entries:
            query = "select policy, answer, cells from decisions where episode = ? and step = ?"
            old = self._database.execute(query, entry.key).fetchone()
            if old is None:
                self._insert(entry, answer)
                fresh |= entry.row is not None
            elif entry.row is not None:
                if old[0] is None or json.loads(old[2]) != entry.cells:
                    raise Conflict(
                        f"{entry.place}: the log already has step {entry.key[1]} of this case, with other "
                        "values. Give a new decision its own step, and an earlier row its action."
                    )
                decisions[entry.row], repeated[old[0]] = json.loads(old[1]), entry
            if entry.outcome:
                self._add_outcome(entry, "keep")
        policies = {*repeated, *[answer.policy] * fresh} or {answer.policy}
        if len(policies) > 1 or (repeated and fresh and answer.limited):
            other = next((entry for policy, entry in repeated.items() if policy != answer.policy), None)
            raise Conflict(
                f"{(other or next(iter(repeated.values()))).place} was decided in an earlier request, under "
                "another policy or other limits. Send that request again for its answer, and the rest apart."
            )
        return {"decisions": decisions, "policy": policies.pop()}

    def _insert(self, entry: Entry, answer: Answer) -> None:
        decided: tuple[Any, ...] = (None,) * 4
        if entry.row is not None:
            decision = answer.decisions[entry.row]
            decided = (
                storable(decision["action"]),
                decision["propensity"],
                answer.policy,
                json.dumps(decision),
            )
        self._database.execute(
            "insert into decisions (episode, step, position, cells, action, propensity, policy, answer) "
            "values (?, ?, ?, ?, ?, ?, ?, ?)",
            (*entry.key, entry.position, json.dumps(entry.cells), *decided),
        )

    def _outcomes(self, outcomes: list[Entry], correct: bool) -> dict[str, Any]:
        recorded = sum(self._add_outcome(entry, "replace" if correct else "refuse") for entry in outcomes)
        return {"recorded": recorded, "repeated": len(outcomes) - recorded}

    def _add_outcome(self, entry: Entry, known: Literal["keep", "refuse", "replace"]) -> bool:
        """Whether it told anything new. With no step, an outcome is for the case's only row.

        known: what to do about a value that differs from the log's.
        """
        episode, step = entry.key
        query = "select rowid, outcome from decisions where episode = ? and step = coalesce(?, step) limit 2"
        if len(rows := self._database.execute(query, (episode, step)).fetchall()) != 1:
            found = "several decisions" if rows else "no decision" + (f" at step {step}" if step else "")
            raise InputError(
                f"{entry.place}: the log has {found} for this case. Give the id and step that /decide had."
            )
        old = json.loads(rows[0][1])
        for name, value in entry.outcome.items():
            if known == "refuse" and old.get(name, value) != value:
                raise Conflict(
                    f"{entry.place}, column {unquote(name.strip('()'))!r}: the log has {old[name]!r}, not "
                    f'{value!r}. To change it, post it to /outcomes with "correct": true.'
                )
        if (new := old | entry.outcome | (old if known == "keep" else {})) != old:
            self._database.execute(
                "update decisions set outcome = ? where rowid = ?", (json.dumps(new), rows[0][0])
            )
        return new != old

    async def _durably(self, work: Callable[[], Any]) -> Any:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((work, done))
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_waiting())
        if isinstance(result := await asyncio.shield(done), Exception):
            raise result
        return result

    async def _write_waiting(self) -> None:
        while batch := self._waiting:
            self._waiting = []
            results = await asyncio.wrap_future(
                self._thread.submit(self._commit, [work for work, _ in batch])
            )
            for (_, done), result in zip(batch, results, strict=True):
                done.set_result(result)

    def _commit(self, works: list[Callable[[], Any]]) -> list[Any]:
        """Each work's result or exception. One that fails leaves nothing behind, and spoils no other."""
        results: list[Any] = []
        try:
            with self._transaction():
                for work in works:
                    self._database.execute("savepoint request")
                    try:
                        results.append(work())
                    except sqlite3.OperationalError:
                        raise
                    except Exception as error:  # its request raises it
                        self._database.execute("rollback to request")
                        results.append(error)
                    self._database.execute("release request")
        except Unwritable as error:
            self.fault = str(error)
            return [error] * len(works)
        self.fault = None
        return results

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._database:
                self._database.execute("begin immediate")
                yield
        except sqlite3.Error as error:
            raise Unwritable(f"Cannot write the log {self._path} ({error}), so nothing was kept.") from None


def _opened(path: Path) -> sqlite3.Connection:
    """A new log is its owner's alone, since it holds the cases' values."""
    database = None
    try:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        if path.stat().st_size and database.execute("pragma application_id").fetchone() != (_APPLICATION,):
            raise OSError("it is another program's database")
        database.executescript(
            f"pragma application_id = {_APPLICATION}; pragma journal_mode = wal; "
            f"pragma synchronous = full; {_TABLE}"
        )
    except (OSError, sqlite3.Error) as error:
        if database:
            database.close()
        raise InputError(
            f"Cannot keep the log in {path}: {getattr(error, 'strerror', None) or error}. Give a new file "
            "in a writable folder, or the log of an earlier `tailorplan serve`."
        ) from None
    return database
