"""The actions of a log whose action is an amount, or an item of a catalogue."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan.data.action_features import MAX_ITEMS, ActionFeatures
from tailorplan.data.column import Column
from tailorplan.data.encoding import FEWEST_CASES, Encoder
from tailorplan.data.labels import Finder, Label, listed
from tailorplan.data.schema import Schema
from tailorplan.data.space import Space
from tailorplan.data.spec import LogSpec
from tailorplan.data.table import Table
from tailorplan.errors import InputError
from tailorplan.ingest.sources import opened

_AMOUNTS, _MOST_AMOUNTS = 200, 2_000  # on the grid: by default, and with a declared step
_MOST_OFFERS = 500_000_000  # rows times items


def amounts_in(column: Column) -> np.ndarray:
    """(m,) the logged amounts."""
    amounts = column.numbers(truths=False, advice="With `continuous`, every action is a plain number.")
    column.require(~np.isnan(amounts), "an amount", "Write 0 where nothing was given.")
    return amounts


def amount_space(column: Column, spec: LogSpec) -> tuple[tuple[Label, ...], ActionFeatures]:
    """A grid of round amounts: within `action_range`, or else within the log's."""
    amounts = amounts_in(column)
    if not np.ptp(amounts):
        column.fail(
            -1, f"the amount is {amounts[0]:g} in every row, so the log cannot show what another would do."
        )
    low, high = spec.action_range or (float(amounts.min()), float(amounts.max()))
    if high < amounts.min() or low > amounts.max():
        found = f"the amounts run from {amounts.min():g} to {amounts.max():g}"
        column.fail(-1, f"{found}, all outside `action_range`. Give a range in the same unit.")
    if spec.action_step:
        step = spec.action_step * np.ceil((high - low) / spec.action_step / _MOST_AMOUNTS)
    else:  # a few wild amounts must not make the grid coarse
        inner = np.quantile(amounts, (0.001, 0.999)).clip(low, high)
        rough = max(np.ptp(inner) / _AMOUNTS, (high - low) / _MOST_AMOUNTS)
        steps = 10.0 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        step = steps[steps >= rough][0]
    grid = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step
    if not spec.action_step:  # an end that is declared or common is an amount too, and no one case's own
        grid = np.append(
            grid, [end for end in (low, high) if spec.action_range or np.sum(amounts == end) >= FEWEST_CASES]
        )
    grid = np.unique([float(f"{amount:.12g}") for amount in grid]) + 0.0
    if len(grid) < 2:
        column.fail(
            -1, f"`action_step` leaves under two amounts from {low:g} to {high:g}. Give a smaller one."
        )
    return tuple(grid.tolist()), ActionFeatures(grid[:, None], max_change=spec.max_change)


def catalogue_space(
    source: Any, action: str, decimal: str | None, encoder: Encoder | None = None
) -> tuple[tuple[Label, ...], ActionFeatures]:
    """A table with a row for each item: the column `action`, and features, by default all other columns."""
    with opened(source, [action], {"decimal": decimal}) as table:
        table.title = table.title.replace("The frame", "The catalogue").replace("The table", "The catalogue")
        name = table.resolve(action, "A catalogue has the log's column of actions, and then their features.")
        found, codes = (column := table.column(name)).distinct()
        column.require(codes >= 0, "an item", "Fill it in, or remove the row.")
        if not 0 < len(codes) <= MAX_ITEMS:
            column.fail(-1, f"found {len(codes):,} items; there must be from 1 to {MAX_ITEMS:,}.")
        if len(found) < len(codes):
            row = np.setdiff1d(np.arange(len(codes)), np.unique(codes, return_index=True)[1])[0]
            column.fail(row, f"the item {column.shown(row)} is repeated. List each once.")
        encoder = encoder or _encoder(table, [each for each in table.names if each and each != name])
        return tuple(found[code] for code in codes), ActionFeatures(encoder.encode(table).features, encoder)


def in_catalogue(schema: Schema, source: Any, decimal: str | None, keep: bool) -> Schema:
    """The schema for a table's items. With `keep`, its earlier ones follow them, for cases' pasts alone."""
    if (features := (space := schema.space).features) is None or features.are_amounts:
        raise InputError(
            "This policy has no catalogue. Read its log with `catalogue` to give actions features."
        )
    labels, new = catalogue_space(source, schema.names.action, decimal, features.encoder)
    moved = Finder(labels)(space.actions)
    old = np.flatnonzero((moved < 0) & (keep or schema.looks_back))
    allowed = np.ones((len(space.states), len(labels)), bool)
    stays = np.flatnonzero(moved[: len(space.current_actions)] >= 0)
    allowed[:, moved[stays]] = schema.allowed[:, stays]
    moved[old] = len(labels) + np.arange(len(old))
    features = replace(features, values=np.vstack([new.values, features.values[old]]), withdrawn=len(old))
    space = replace(space, actions=(*labels, *(space.actions[a] for a in old)), features=features)
    return _moved(schema, space, np.pad(allowed, ((0, 0), (0, len(old)))), moved)


def with_amounts(schema: Schema, amounts: np.ndarray) -> Schema:
    """The schema with more amounts on its grid."""
    space, grid = schema.space, np.union1d(schema.space.action_labels, amounts)
    assert space.features is not None
    wider = replace(
        space, actions=tuple(grid.tolist()), features=replace(space.features, values=grid[:, None])
    )
    allowed = schema.allowed[:, space.action_finder(wider.actions)]
    return _moved(schema, wider, allowed, np.searchsorted(grid, space.action_labels))


def _moved(schema: Schema, space: Space, allowed: np.ndarray, moved: np.ndarray) -> Schema:
    """In another space, given each action's position there (A,), or -1."""
    by_item: dict = {
        name: tuple((int(moved[a]), value) for a, value in getattr(schema, name) if moved[a] >= 0)
        for name in ("eligibility", "row_eligibility", "action_costs")
    }
    return replace(
        schema,
        space=space,
        allowed=allowed,
        past_rules=tuple(
            replace(r, action=int(moved[r.action]), after=int(moved[r.after])) for r in schema.past_rules
        ),
        **by_item,
    )


def with_past_items(schema: Schema, source: Any) -> Schema:
    """The schema, which also knows a table's other items, for cases' pasts alone."""
    space, features = schema.space, schema.space.features
    assert features is not None
    labels, given = catalogue_space(source, schema.names.action, None, features.encoder)
    if not len(more := np.flatnonzero(space.action_finder(labels) < 0)):
        return schema
    values = np.vstack([features.values, given.values[more]])
    features = replace(features, values=values, withdrawn=features.withdrawn + len(more))
    return replace(
        schema,
        space=replace(space, actions=(*space.actions, *(labels[a] for a in more)), features=features),
        allowed=np.pad(schema.allowed, ((0, 0), (0, len(more)))),
    )


def catalogue_of(schema: Schema) -> dict[str, np.ndarray] | None:
    """The table that its items came from, if they have features."""
    if (features := schema.space.features) is None or features.encoder is None:
        return None
    return features.encoder.decode(features.values) | {schema.names.action: schema.space.action_labels}


def item_positions(column: Column, space: Space) -> np.ndarray:
    """(m,) of the logged items."""
    positions = column.find(space.action_finder)
    column.require(positions >= 0, "an item of the catalogue", "Add it there, with its features.")
    return positions


def offered_items(table: Table, space: Space) -> np.ndarray | None:
    """(m, A) from the column that lists each row's items between bars. An empty cell offers all."""
    if space.features is None or not (name := space.features.offered):
        return None
    column = table.column(name, "It lists the items on offer.")
    if len(column) * len(space.actions) > _MOST_OFFERS:
        column.fail(
            -1, f"rows times items are over {_MOST_OFFERS:,}. Use fewer rows at a time, or fewer items."
        )
    lists, codes = column.distinct()
    offered = np.zeros((len(lists) + 1, len(space.actions)), bool)
    for code, text in enumerate(lists):
        items = [item.strip() for item in str(text).split("|")]
        if (positions := space.action_finder(items)).min() < 0:
            unknown = listed(item for item, at in zip(items, positions, strict=True) if at < 0)
            column.fail(
                int(np.argmax(codes == code)), f"the catalogue lacks {unknown}. List items as 'a|b|c'."
            )
        offered[code, positions] = True
    offered[-1] = True
    return offered[codes]


def _encoder(table: Table, names: list[str]) -> Encoder:
    """Text that tells every item from all others, such as a title, says nothing of a new one."""
    columns = {}
    for name in names:
        raw = table.column(name)
        if raw.is_numeric() or len(raw.distinct()[0]) < len(raw):
            columns[name] = table.column(name, numeric=True).typed()
    if not columns:
        raise InputError(
            f"{table.title} has no features. Add columns that describe the items, or leave it out."
        )
    return Encoder.learn(columns, list(columns))
