"""The policy in a file that may be replaced at any time."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tailorplan.data.schema import Schema
from tailorplan.errors import InputError
from tailorplan.loading import load
from tailorplan.policy import Policy
from tailorplan.service.openapi import example_case


@dataclass(frozen=True, eq=False)
class Served:
    """A policy, and the first 16 hexadecimal digits of its file's SHA-256."""

    policy: Policy
    fingerprint: str


class PolicyFile:
    """`served` is the last valid policy that the file held. A request reads it once, and so sees only one.

    accept: called with each policy's schema before it is served. It refuses one by raising InputError.
    """

    def __init__(self, path: Path, allow_pickle: bool, accept: Callable[[Schema], None]) -> None:
        self._path, self._allow_pickle, self._accept = path, allow_pickle, accept
        self.fault: str | None = None  # why what the file holds now is not being served
        self.served = self._read()

    def refresh(self) -> bool:
        """Load the file if it has changed, and say whether it had."""
        if self._stamp() == self._seen:
            return False
        try:
            self.served, self.fault = self._read(), None
        except Exception as error:  # whatever a new file does, the old policy goes on serving
            self.fault = str(error) if isinstance(error, InputError) else f"{self._path} failed: {error!r}."
        return True

    def _stamp(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None

    def _read(self) -> Served:
        while True:
            self._seen = self._stamp()
            policy = load(self._path, allow_pickle=self._allow_pickle)
            with suppress(FileNotFoundError):
                fingerprint = hashlib.sha256(self._path.read_bytes()).hexdigest()[:16]
                if self._stamp() == self._seen:  # or else the two reads may have seen different files
                    break
        # Load the kernels and make the draws before a request has to wait for them.
        with suppress(InputError):
            policy.explore([example_case(policy._schema)])
        self._accept(policy._schema)
        return Served(policy, fingerprint)
