"""The saved file: a zip archive of one JSON document and plain arrays. Reading it runs no code."""

import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tailorplan._runtime.atomic import check_writable, replacing
from tailorplan.data.tags import SAVED_NAMES, TAGS
from tailorplan.errors import InputError

NEWEST = 4
"""The format that is written. Every earlier one is read too."""
_INDEX = "policy.json"


def write(path: str | os.PathLike[str], root: object, **options: Any) -> None:
    """Save `root` atomically. Equal contents give equal bytes."""
    check_target(path)
    arrays: list[np.ndarray] = []
    index = json.dumps({"tailorplan": NEWEST, "root": _encode(root, arrays, options)})
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"{number}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(
    path: str | os.PathLike[str],
    class_of: Callable[[str], Any],
    check: Callable[[Any, list[Any]], None],
    **options: Any,
) -> Any:
    """Rebuild what `write` saved, from the classes that `class_of` gives for the tags.

    `check` gets the root and every record in it, parts before wholes, and raises if they are unsound.
    """
    records = []

    def decode(value: Any, archive: zipfile.ZipFile) -> Any:
        match value:
            case list():
                return tuple(decode(item, archive) for item in value)
            case {"float": text}:
                return float(text)
            case {"array": name}:
                # Reading the whole member first has its checksum verified before its header is believed.
                return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            case {"pairs": pairs}:
                return dict(decode(pairs, archive))
            case {"type": tag, "fields": saved}:
                cls = class_of(tag)
                names = {SAVED_NAMES[cls].get(name, name): name for name in cls.__dataclass_fields__}
                # Formats 1 to 3 may list fields as optional, which a reader that lacks them skips.
                known = {name: item for name, item in value.get("optional", {}).items() if name in names}
                fields = {names.get(key, key): decode(item, archive) for key, item in (saved | known).items()}
                records.append(
                    cls.from_saved(fields, **options) if hasattr(cls, "from_saved") else cls(**fields)
                )
                return records[-1]
        return value

    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the policy file's name.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["tailorplan"] > NEWEST:
                raise InputError(
                    f"{path} has the newer policy format {index['tailorplan']}, and this version reads up "
                    f"to {NEWEST}. Upgrade tailorplan."
                )
            root = decode(index["root"], archive)
        check(root, records)
        return root
    except InputError:
        raise
    except Exception as error:  # damage can surface in any decompressor, parser or constructor
        raise InputError(
            f"{path} is cut short, damaged or not a tailorplan policy ({error}). "
            "Give a file written by `tailorplan fit`, `tailorplan learn` or `Policy.save`."
        ) from error


def check_target(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, or where a policy would replace something else.

    A command calls this before it spends any work. An empty file holds nothing to lose.
    """
    check_writable(path)
    try:
        with Path(path).open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        return
    except OSError:
        start = b"unreadable"
    # A zip file names its first member from byte 30 on, so this knows a policy that was cut short too.
    if start and not start[30:].startswith(_INDEX.encode()):
        raise InputError(
            f"{path} exists and is no tailorplan policy, so it was not replaced. Choose another name, "
            "or remove that file first."
        )


def _encode(value: Any, arrays: list[np.ndarray], options: dict[str, Any]) -> Any:
    """`value` as JSON holds it. Its arrays are appended to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays, options) for item in value]
    if isinstance(value, dict):
        return {"pairs": _encode(list(value.items()), arrays, options)}
    if type(value) not in TAGS:
        raise InputError(
            f"A policy file holds only data, and this policy has a part that is code: {value!r:.200}. "
            "Keep such a policy with pickle, or save the tree from its `approximate`."
        )
    held = value.to_saved(**options) if hasattr(value, "to_saved") else _saved_fields(value)
    keys = SAVED_NAMES[type(value)]
    fields = {keys.get(name, name): _encode(item, arrays, options) for name, item in held.items()}
    return {"type": TAGS[type(value)], "fields": fields}


def _saved_fields(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.metadata.get("saved", True)}
