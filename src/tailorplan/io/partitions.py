"""The files of a data set that is a folder, and the columns that its subfolders stand for."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from tailorplan.errors import InputError

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(path: Path, root: Path) -> dict[str, str | None]:
    """{column: value} from a file's folders such as 'site=north', as Hive writes them.

    Those count that are under `root`, or at the end of its own path.
    """
    while "=" in root.name[1:]:
        root = root.parent
    pairs = [
        map(unquote, part.split("=", 1)) for part in path.parent.relative_to(root).parts if "=" in part[1:]
    ]
    return {name: None if value in ("", _NULL) else value for name, value in pairs}


def walk(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each file and subfolder's relative path, with that of the first path that led to the same place.

    Links are followed, after all that is reached without one. As in Spark and Arrow, a name that starts
    with a dot or an underscore is no data, unless it is a partition's.
    """
    first, waiting, links = {folder.resolve(): Path()}, deque([Path()]), deque[Path]()
    while waiting or links:
        name = (waiting or links).popleft()
        try:
            place = (folder / name).resolve(strict=True)
            if first.setdefault(place, name) == name and place.is_dir():
                for entry in sorted(path.name for path in place.iterdir()):
                    if not entry.startswith(".") and (not entry.startswith("_") or "=" in entry):
                        (links if (place / entry).is_symlink() else waiting).append(name / entry)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Cannot read {folder / name}: {getattr(error, 'strerror', error)}. If it is a link, mend or "
                "remove it."
            ) from None
        yield name, first[place]
