"""Write a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tailorplan.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path`, and its permissions, if the block succeeds."""
    target = Path(path).resolve()
    with _scratch_for(path) as scratch:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.is_file():
            copy_permissions(target, scratch)
        scratch.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now what `replacing` would refuse once the work is done."""
    with _scratch_for(path):
        pass


@contextmanager
def _scratch_for(path: str | os.PathLike[str]) -> Iterator[Path]:
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        if target.exists() and not target.is_file():  # a folder, a pipe or a device would be destroyed
            raise OSError("it is no ordinary file")
        try:
            # Until it is complete, a replacement is its owner's alone.
            scratch.touch(mode=0o600 if target.is_file() else 0o666)
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is untouched; "
            "choose a file name in a writable folder with free space."
        ) from error


def copy_permissions(source: Path, copy: Path) -> None:
    """Give `copy` the mode of `source`, and its group and owner where that is allowed."""
    if hasattr(os, "chown"):
        before = source.stat()
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):  # only a member may give a file to a group, and only root to a user
                os.chown(copy, owner, group)
    shutil.copymode(source, copy)
