"""The log's SQLite file: its tables, and what happens when it is renamed, deleted or replaced while open."""

import logging
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tailorplan.errors import InputError
from tailorplan.io.formats.served_log import APPLICATION, TAKEN

_TABLES = (
    "".join(
        f"""
    create table if not exists {name} (
        episode text not null,
        step text not null,
        position real not null,  -- the step from 0, or the time
        action,  -- as it was answered; null for an earlier row that came with its action
        propensity real,
        policy text,
        time text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
        answer text,  -- JSON, as are the next two
        cells text not null,
        outcome text not null default '{{}}',
        primary key (episode, step)  -- this index also finds a case's past
    );"""
        for name in (
            "decisions",
            "carried",
        )  # the second has the open cases of a rotated log, until they go on
    )
    + """
    create table if not exists columns (name text primary key);
    create table if not exists notes (name text primary key, value);
"""
)
LIMIT_INDEXES = [
    f"create index if not exists {name}_by_action on {name} ({TAKEN}, time) where policy is not null"
    for name in ("decisions", "carried")
]
_logger = logging.getLogger("uvicorn.error")


class Unwritable(InputError):
    """The log cannot be written just now."""


class LogFile:
    """A connection to the file that `path` names. A new log is its owner's alone, as it has cases' values."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._sidecars = [Path(f"{self.path}-{suffix}") for suffix in ("wal", "shm")]
        if not _size(self.path) and _size(self._sidecars[0]):
            raise InputError(
                f"Cannot keep the log in {path}: {self._sidecars[0]} has the newest decisions of a log that "
                "was moved after its server was killed. Move it too, to that log's new name with -wal added."
            )
        self._descriptor, self.database = _opened(self.path)

    @property
    def displaced(self) -> bool:
        """Whether the path no longer names the open file, or that was emptied."""
        with suppress(OSError):
            named = self.path.stat()
            return not (named.st_size and os.path.samestat(named, os.fstat(self._descriptor)))
        return True

    def checkpoint(self) -> None:
        """Move the newest rows from the write-ahead log into the file itself, as far as readers allow."""
        self.database.execute("pragma wal_checkpoint(passive)")

    def follow(self, open_cases: str) -> None:
        """Leave the displaced file whole, and go on under the path.

        A deleted log is restored. After a renamed one comes a new log, with the cases that the query selects.
        """
        ours, old = os.fstat(self._descriptor), self.database
        if not ours.st_size:
            raise OSError("it was emptied. Restart the server, and in future rotate the log by renaming it")
        if old.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
            raise OSError("it was moved, and another program is still reading it")
        if _size(self.path):
            if not ours.st_nlink and not self._saved:
                self._saved = self._copy(None, ".replaced.db")
                _logger.warning("The log %s was replaced. What it held is in %s.", self.path, self._saved)
            descriptor, new = _opened(self.path)
            self._release()
        else:
            copy = self._copy(open_cases if ours.st_nlink else None, ".partial")
            self._leave_wal()
            for sidecar in self._sidecars:
                sidecar.unlink(missing_ok=True)
            copy.replace(self.path)
            descriptor, new = _opened(self.path)
            self._release()
            done = "renamed, so a new one was begun" if ours.st_nlink else "deleted, and has been restored"
            _logger.warning("The log %s was %s.", self.path, done)
        self._descriptor, self.database, self._saved = descriptor, new, None

    _saved: Path | None = None  # the copy of a log that another file took the place of

    def close(self) -> None:
        if not self.displaced:
            self._leave_wal()
        self._release()

    def _leave_wal(self) -> None:
        """Make it one plain file, which can be read from a read-only folder. A reader may prevent that."""
        with suppress(sqlite3.Error):
            self.database.execute("pragma journal_mode = memory")

    def _release(self) -> None:
        self.database.close()
        os.close(self._descriptor)  # only now, since closing any descriptor of a file drops its locks

    def _copy(self, cases: str | None, suffix: str) -> Path:
        """A new file beside the log, with all of it or else with these cases as carried."""
        handle, name = tempfile.mkstemp(suffix, f"{self.path.name}.", self.path.parent)
        os.close(handle)
        try:
            with closing(sqlite3.connect(name)) as new:
                if cases is None:
                    self.database.backup(new)
                else:
                    new.executescript(f"pragma application_id = {APPLICATION}; {_TABLES}")
                    rows = self.database.execute(
                        "with known as (select * from carried union all select * from decisions) "
                        f"select * from known where episode in ({cases})"
                    )
                    new.executemany(f"insert into carried values ({', '.join('?' * 10)})", rows)
                    new.executemany(
                        "insert into columns values (?)", self.database.execute("select * from columns")
                    )
                    new.commit()
        except BaseException:
            Path(name).unlink()
            raise
        return Path(name)


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _opened(path: Path) -> tuple[int, sqlite3.Connection]:
    descriptor, database = None, None
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        if _size(path) and database.execute("pragma application_id").fetchone() != (APPLICATION,):
            raise OSError("it is another program's database")
        database.executescript(
            f"pragma application_id = {APPLICATION}; pragma journal_mode = wal; "
            f"pragma synchronous = full; {_TABLES}"
        )
    except (OSError, sqlite3.Error) as error:
        if database:
            database.close()
        if descriptor is not None:
            os.close(descriptor)
        raise Unwritable(
            f"Cannot keep the log in {path}: {getattr(error, 'strerror', None) or error}. Give a new file "
            "in a writable folder, or the log of an earlier `tailorplan serve`."
        ) from None
    return descriptor, database
