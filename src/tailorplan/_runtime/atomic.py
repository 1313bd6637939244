"""Write a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tailorplan.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str], sources: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path`, and its permissions, if the block succeeds.

    sources: files whose rows it gets. It is closed to those who may not read them.
    """
    target = Path(path).resolve()
    with _scratch_for(path, sources) as scratch:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.is_file():
            copy_permissions(target, scratch)
        keep_as_private(scratch, sources)
        scratch.replace(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now what `replacing` would refuse once the work is done."""
    with _scratch_for(path):
        pass


@contextmanager
def _scratch_for(path: str | os.PathLike[str], sources: Sequence[Path] = ()) -> Iterator[Path]:
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        if target.exists() and not target.is_file():  # a folder, a pipe or a device would be destroyed
            raise OSError("it is no ordinary file")
        try:
            # Until it is complete, a replacement is its owner's alone.
            scratch.touch(mode=0o600 if target.is_file() else 0o666 & ~_closed(sources))
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is untouched; "
            "choose a file name in a writable folder with free space."
        ) from error


def keep_as_private(copy: Path, sources: Sequence[Path]) -> None:
    """Close a file or folder to those who may not read `sources`. It takes the group that may."""
    if not (closed := _closed(sources)):
        return
    if not closed & stat.S_IRWXG:
        groups = {found.st_gid for found in _modes(sources) if not found.st_mode & stat.S_IROTH}
        with suppress(OSError):
            os.chown(copy, -1, min(groups))
        closed |= stat.S_IRWXG * (groups != {copy.stat().st_gid})
    if (mode := stat.S_IMODE(copy.stat().st_mode)) & closed:
        with suppress(PermissionError):  # a file system that has no modes, or another user's folder
            copy.chmod(mode & ~closed)


def _modes(sources: Sequence[Path]) -> list[os.stat_result]:
    """A pipe's mode says nothing of what comes through it."""
    return [source.stat() for source in sources if source.is_file() or source.is_dir()]


def _closed(sources: Sequence[Path]) -> int:
    """The permissions of the group and of others, where one of the sources does not let them read."""
    classes = ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO))
    modes = [found.st_mode for found in _modes(sources)]
    return sum(bits for read, bits in classes if not all(mode & read for mode in modes))


def copy_permissions(source: Path, copy: Path) -> None:
    """Give `copy` the mode of `source`, and its group and owner where that is allowed."""
    if hasattr(os, "chown"):
        before = source.stat()
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):  # only a member may give a file to a group, and only root to a user
                os.chown(copy, owner, group)
    shutil.copymode(source, copy)
