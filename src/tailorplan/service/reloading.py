"""The policy in a file that may be replaced at any time."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tailorplan.data.labels import listed
from tailorplan.data.schema import Schema
from tailorplan.data.table import folded
from tailorplan.errors import InputError
from tailorplan.loading import load
from tailorplan.policy import Policy
from tailorplan.service.entries import case_columns, has_plain_states, required_columns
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
        self.columns_sent: set[str] = set()  # by the latest request that was answered
        self._waiting: Served | None = None  # loaded, and not yet accepted
        self.served = self._read()
        accept(self.served.policy._schema)
        self._known = _needed(self.served.policy._schema)

    def refresh(self) -> bool:
        """Load the file if it has changed, offer a refused policy again, and say if there is news."""
        before = self.served, self.fault
        try:
            if self._stamp() != self._seen:
                self._waiting = None
                self._waiting = self._read()
            if self._waiting is not None:
                schema = self._waiting.policy._schema
                if lack := _misfit(self.served.policy._schema, schema, self._known | self.columns_sent):
                    raise InputError(
                        f"{self._path} now holds a policy that {lack}. Restart the server to serve it anyway."
                    )
                self._accept(schema)
                self._known |= _needed(schema)
                self.served, self.fault, self._waiting = self._waiting, None, None
        except Exception as error:  # whatever a new file does, the old policy goes on serving
            self.fault = str(error) if isinstance(error, InputError) else f"{self._path} failed: {error!r}."
        return (self.served, self.fault) != before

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
        return Served(policy, fingerprint)


def _needed(schema: Schema) -> set[str]:
    """The columns that callers must send."""
    names = schema.names
    made = set(schema.encoder.columns).difference(required_columns(schema))
    unread = {names.cluster, names.weight, *made}.difference(required_columns(schema), names.measurements)
    if schema.space.start is not None and schema.state_rule is None and schema.space.horizon == 1:
        unread.add(names.state)
    return set(map(folded, set(case_columns(schema)) - unread))


def _misfit(old: Schema, new: Schema, sent: set[str]) -> str | None:
    """Why requests that suit the `old` policy, and have the columns `sent`, would fail under the `new`."""
    was, now = old.space, new.space
    if lacking := sorted(_needed(new) - sent):
        return f"needs {listed(lacking)}, which the requests do not have"
    if (now.action_finder(was.actions) < 0).all():
        return f"has other actions: {listed(now.actions)}"
    for role in ("episode", "step", "action", "reward"):
        name = folded(getattr(new.names, role))
        if name not in sent and folded(getattr(old.names, role)) not in (name, role):
            return f"has another name for the {role}: {name!r}"
    acting = [state for state in was.states if state not in was.terminal]
    if has_plain_states(old) and has_plain_states(new) and (now.state_finder(acting) < 0).any():
        return f"lacks some of the states {listed(acting)}"
    if not new.ongoing and (old.ongoing or now.horizon < was.horizon):
        return f"ends sooner, after {now.horizon} steps"
    if _numbering(old, was.horizon) != _numbering(new, was.horizon):
        return "numbers or dates its steps in another way"
    return None


def _numbering(schema: Schema, horizon: int) -> tuple:
    if schema.clock:
        return "times", schema.clock.calendar, schema.clock.date_format
    return schema.space.visits[:horizon] or (schema.space.first_step,)
