"""The service's log: each request is one piece of work, which is on the disk before it is answered."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tailorplan.data.schema import Schema
from tailorplan.service.case_records import CaseRecords, since
from tailorplan.service.log_file import LIMIT_INDEXES, LogFile, Unwritable
from tailorplan.service.log_view import awaiting_count, log_view, open_cases
from tailorplan.service.standing_limits import StandingLimits

_SECONDS_FOR_RETRIES = 86_400  # a finished case stays known this long, whatever is rotated
_ROOM = 1_000_000  # bytes that must fit on the disk before a log that failed counts as well again

Work = Callable[[CaseRecords], Any]


class DecisionLog(ExitStack):
    """A context. Requests take turns, so each sees all before it; those that wait share the next write."""

    def __init__(self, path: Path, limits: StandingLimits | None = None) -> None:
        super().__init__()
        self.fault: str | None = None  # why the log cannot be written
        self.awaiting = 0  # decisions with no outcome
        self._limits, self._described = limits, False
        self._schema: Schema | None = None
        self._waiting: list[tuple[Work, asyncio.Future[Any]]] = []
        self._writing: asyncio.Task[None] | None = None
        self._file = LogFile(path)
        self.callback(self._file.close)
        self.callback(self._maintain)
        self._thread = self.enter_context(ThreadPoolExecutor(1))  # the connection's only user

    def describe(self, schema: Schema) -> None:
        """Give the view `log` this schema's columns, and those of the policies that were served before."""

        def work() -> None:
            with self._guard():
                self._follow()
                self._describe(schema)

        self._thread.submit(work).result()

    def maintain(self) -> None:
        """Follow a file that was moved, keep the file itself up to date, and see if a fault has passed."""
        self._thread.submit(self._maintain).result()

    async def look(self) -> None:
        """Bring `fault` up to date if the file has just been moved."""
        if self._file.displaced and not self.fault:
            await asyncio.wrap_future(self._thread.submit(self._maintain))

    async def durably(self, work: Work) -> Any:
        """The result of `work`, once what it wrote is on the disk."""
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

    def _commit(self, works: list[Work]) -> list[Any]:
        """Each work's result or exception. One that fails leaves nothing behind, and spoils no other."""
        results: list[Any] = []
        try:
            with self._guard():
                self._follow()
                with self._transaction() as database:
                    for work in works:
                        database.execute("savepoint request")
                        try:
                            results.append(work(CaseRecords(database, self._limits)))
                        except sqlite3.OperationalError:
                            raise
                        except Exception as error:  # its request raises it
                            database.execute("rollback to request")
                            results.append(error)
                        database.execute("release request")
        except Unwritable as error:
            return [error] * len(works)
        if self.fault or self._file.displaced:
            self._maintain()
        return results

    def _maintain(self) -> None:
        with suppress(Unwritable), self._guard():
            self._follow()
            self._file.checkpoint()
            if self.fault:  # a request that wrote nothing, or little, does not show that there is room
                database = self._file.database
                database.execute("insert or replace into notes values ('room', zeroblob(?))", (_ROOM,))
                self._file.checkpoint()
                database.execute("delete from notes where name = 'room'")
                self.fault = None

    def _follow(self) -> None:
        if self._schema is None:
            return
        if self._file.displaced:
            seconds = max(_SECONDS_FOR_RETRIES, self._limits.seconds if self._limits else 0)
            self._file.follow(open_cases(self._schema, since(seconds)))
            self._described = False
        if not self._described:
            self._describe(self._schema)

    def _describe(self, schema: Schema) -> None:
        with self._transaction() as database:
            earlier = [name for (name,) in database.execute("select name from columns")]
            views, names = log_view(schema, earlier)
            database.executemany("insert or ignore into columns values (?)", zip(names))
            for name, query in views.items():
                database.execute(f"drop view if exists {name}")
                database.execute(f"create view {name} as {query}")
            for index in LIMIT_INDEXES if self._limits else ():
                database.execute(index)
            database.execute(f"insert or replace into notes values ('awaiting', {awaiting_count(schema)})")
        self._schema, self._described = schema, True

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._file.database as database:
            database.execute("begin immediate")
            yield database
            (awaiting,) = database.execute("select value from notes where name = 'awaiting'").fetchone()
        self.awaiting = awaiting

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Unwritable as error:
            self.fault = str(error)
            raise
        except (sqlite3.Error, OSError) as error:
            self.fault = f"Cannot write the log {self._file.path} ({error}), so nothing was kept."
            raise Unwritable(self.fault) from None
