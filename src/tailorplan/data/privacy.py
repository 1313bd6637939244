"""Keep what belongs to a few cases out of a policy: categories such as names, and numbers that few have."""

from dataclasses import replace

import numpy as np

from tailorplan.data.encoding import FEWEST_CASES, WITHHELD, Feature
from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema


def without_rare_categories(schema: Schema, episodes: Episodes) -> tuple[Schema, Episodes]:
    """The schema without the categories that too few episodes have, and the episodes as it encodes them.

    Such a category becomes one that was never seen. Its indicator stays, always 0, so that the user's own
    oracle finds each column where it was. A column of numbers that too few have is ignored likewise, since
    any centre or scale of it would be theirs. If there is neither, the same two objects come back.
    """
    changed = {
        feature.name: withheld
        for feature, place, mark in schema.encoder.layout
        if (withheld := _withheld(feature, _cases(feature, episodes.contexts, place, mark), len(episodes)))
    }
    if changed:
        encoder = replace(
            schema.encoder, features=tuple(changed.get(f.name, f) for f in schema.encoder.features)
        )
        contexts = encoder.encode(schema.encoder.decode(episodes.contexts)).features
        schema, episodes = replace(schema, encoder=encoder), replace(episodes, contexts=contexts)

    for feature in schema.measured.features:
        place = schema.measured.places[feature.name]
        cases = np.logical_or.reduceat(_has(feature, episodes.measurements[:, place]), episodes.first).sum(0)
        if withheld := _withheld(feature, cases, len(episodes)):
            features = tuple(withheld if f is feature else f for f in schema.measured.features)
            schema = replace(schema, measured=replace(schema.measured, features=features))
            rare = cases < FEWEST_CASES
            measurements, final = (_blanked(x, place, rare) for x in (episodes.measurements, episodes.final))
            episodes = replace(episodes, measurements=measurements, final=final)
    return schema, episodes


def _has(feature: Feature, x: np.ndarray) -> np.ndarray:
    """(m, width) which rows are in each level, or have the number."""
    return x == 1 if feature.levels else ~np.isnan(x)


def _cases(feature: Feature, contexts: np.ndarray, place: slice, mark: int | None) -> np.ndarray:
    """(width,) how many cases do."""
    return _has(feature, contexts[slice(None) if mark is None else contexts[:, mark] == 0, place]).sum(0)


def _withheld(feature: Feature, cases: np.ndarray, total: int) -> Feature | None:
    """The feature without its rare levels or numbers, if it has any. A number that all cases have stays."""
    if feature.levels is None:
        rare = 0 < cases[0] < min(FEWEST_CASES, total)
        return replace(feature, levels=(WITHHELD,), typical=(0.0,), binary=False) if rare else None
    common = np.where(cases >= FEWEST_CASES, cases, 0)
    levels = tuple(level if n else WITHHELD for level, n in zip(feature.levels, common, strict=True))
    shares = tuple((common / max(common.sum(), 1)).tolist())
    return None if levels == feature.levels else replace(feature, levels=levels, typical=shares)


def _blanked(x: np.ndarray, place: slice, rare: np.ndarray) -> np.ndarray:
    """Measurements (m, k) as `Measured.encode` gives them once the `rare` levels of a column are unknown."""
    x = x.copy()
    if rare.all():
        x[:, place] = 0
    else:
        x[(x[:, place][:, rare] == 1).any(1), place] = np.nan
    return x
