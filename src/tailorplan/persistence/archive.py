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

from tailorplan._runtime.atomic import replacing
from tailorplan.data.tags import CLASSES, TAGS
from tailorplan.errors import InputError

FORMAT = 1
_INDEX = "policy.json"


def write(path: str | os.PathLike[str], root: object, **options: Any) -> None:
    """Save `root` atomically. The same arrays and fields always give the same bytes."""
    arrays: list[np.ndarray] = []

    def encode(value: Any) -> Any:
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
            return [encode(item) for item in value]
        if isinstance(value, dict):
            return {"pairs": [encode(pair) for pair in value.items()]}
        if hasattr(value, "to_saved"):
            fields = value.to_saved(**options)
        else:
            saved = (field.name for field in dataclasses.fields(value) if field.metadata.get("saved", True))
            fields = {name: getattr(value, name) for name in saved}
        return {"type": TAGS[type(value)], "fields": {name: encode(item) for name, item in fields.items()}}

    index = json.dumps({"tailorplan": FORMAT, "root": encode(root)})
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"{number}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str], check: Callable[[Any], None], **options: Any) -> Any:
    """Rebuild what `write` saved, from registered classes only. `check` raises if the result is unsound."""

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
                cls, fields = CLASSES[tag], {name: decode(item, archive) for name, item in saved.items()}
                return cls.from_saved(fields, **options) if hasattr(cls, "from_saved") else cls(**fields)
        return value

    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the policy file's name.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["tailorplan"] > FORMAT:
                raise InputError(
                    f"{path} has policy format {index['tailorplan']}, and this version reads up to {FORMAT}. "
                    "Upgrade tailorplan."
                )
            root = decode(index["root"], archive)
        check(root)
        return root
    except InputError:
        raise
    except Exception as error:  # damage can surface in any decompressor, parser or constructor
        raise InputError(
            f"{path} is cut short, damaged or not a tailorplan policy ({error}). "
            "Give a file written by `tailorplan fit`, `tailorplan learn` or `Policy.save`."
        ) from error
