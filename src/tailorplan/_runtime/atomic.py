"""Write a file so that a failure leaves the earlier one whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailorplan.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        if target.exists() and not target.is_file():  # a folder, a pipe or a device would be destroyed
            raise OSError("it is no ordinary file")
        # The replacement is never readable by more people than the file that it replaces.
        scratch.touch(mode=target.stat().st_mode & 0o777 | 0o200 if target.is_file() else 0o666)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is untouched; "
            "choose a file name in a writable folder with free space."
        ) from error
