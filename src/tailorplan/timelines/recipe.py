"""A timeline's keywords, kept in a TOML file."""

import tomllib
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

from tailorplan.data.labels import suggestion
from tailorplan.errors import InputError
from tailorplan.timelines.events import Events

_OF_EVENTS = [field.name for field in fields(Events)]
_SHARED = ("source", "table", "query", "delimiter", "decimal", "encoding", "skip")


def read_recipe(path: Path, keywords: Collection[str]) -> dict[str, Any]:
    """A TOML table is an `Events`. Paths start at the recipe's folder.

    `source` and a file's dialect may stand at the top, for the tables that do not give their own.
    """
    try:
        recipe = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f'{path}: {error}. Expected UTF-8 TOML, such as case = "id".') from None
    _check(recipe, [*keywords, *_SHARED], str(path))
    shared = {name: recipe.pop(name) for name in _SHARED if name in recipe}

    def events(given: Any, name: str) -> Events:
        where = f"{path}, [{name}]"
        if not isinstance(given, dict):
            raise InputError(f'{where}: expected a table with keys such as source = "orders.csv".')
        _check(given, _OF_EVENTS, where)
        own_rows = given.keys() & {"source", "table", "query"}
        given = {
            key: value for key, value in shared.items() if not (own_rows and key in _SHARED[1:3])
        } | given
        if not isinstance(source := given.get("source"), str):
            raise InputError(f'{where}: give its file, as in source = "orders.csv".')
        try:
            return Events(**given | {"source": source if "://" in source else path.parent / source})
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    if missing := [name for name in ("cases", "case", "time", "action", "reward") if name not in recipe]:
        raise InputError(
            f"{path} has no `{missing[0]}`. A recipe needs cases, case, time, action and reward."
        )
    if isinstance(recipe["cases"], str):
        recipe["cases"] = {"source": recipe["cases"]}
    for name, given in recipe.items():
        if name in ("measurements", "outcomes") and isinstance(given, dict):
            recipe[name] = {key: events(value, f"{name}.{key}") for key, value in given.items()}
        elif name in ("cases", "action", "reward") or (
            name in ("start", "end", "lost") and type(given) is dict
        ):
            recipe[name] = events(given, name)
    return recipe


def files_in(recipe: dict[str, Any]) -> list[Path]:
    """The files that a recipe reads."""
    parts = [
        part for given in recipe.values() for part in (given.values() if type(given) is dict else [given])
    ]
    return [part.source for part in parts if isinstance(part, Events) and isinstance(part.source, Path)]


def _check(given: dict[str, Any], known: list[str], where: str) -> None:
    for name in given:
        if name not in known:
            raise InputError(
                f"{where}: {name!r} is not known here.{suggestion(name, known)} "
                f"The keys are: {', '.join(known)}."
            )
