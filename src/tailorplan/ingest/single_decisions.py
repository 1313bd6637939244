"""A log's decisions as cases of one step."""

from dataclasses import replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import UNKNOWN, Episodes
from tailorplan.data.schema import ColumnNames, Schema
from tailorplan.data.space import Space
from tailorplan.errors import InputError


def single_decisions(
    schema: Schema, episodes: Episodes, outcomes: dict[str, np.ndarray]
) -> tuple[Schema, Episodes, dict[str, np.ndarray]]:
    """The parts of `Log.by_decision`."""
    obs, names, space = schema.situations(episodes)[0], schema.names, schema.space
    if schema.outcome_at_end and space.horizon > 1:
        raise InputError("This log has one outcome for each episode, and none for each decision.")
    if not len(rows := np.flatnonzero(obs.permitted.sum(1) > 1)):
        raise InputError("No row of this log has a choice of actions. Check `allowed` and `eligible`.")
    later, m = episodes.step > 0, len(rows)
    cells, taken = schema.columns_of(obs), np.array([*space.actions, None], object)
    cells["previous_action"] = taken[np.where(later, np.roll(episodes.action, 1), -1)]
    cells["previous_reward"] = np.where(later, np.roll(schema.sign * episodes.reward, 1), np.nan)
    columns = {name: Column.of(x[rows], str).typed(x.dtype == object) for name, x in cells.items()}
    encoder, zero = Encoder.learn(columns, list(columns)), np.zeros(m, np.int64)
    single = Schema.declare(
        Space(1, space.actions, 1, features=space.features),
        encoder,
        cost=schema.cost,
        names=replace(ColumnNames(), action=names.action, reward=names.reward),
    )
    decisions = Episodes(
        contexts=encoder.encode(columns).features,
        eligible=obs.permitted[rows],
        lengths=zero + 1,
        censored=np.isnan(episodes.reward[rows]),
        ids=rows,
        cluster=episodes.groups[episodes.case[rows]],
        step=zero,
        state=zero,
        action=episodes.action[rows],
        reward=episodes.reward[rows],
        amount=None if episodes.amount is None else episodes.amount[rows],
        next_state=zero + UNKNOWN,
        propensity=episodes.propensity[rows],
        weight=None if episodes.weight is None else episodes.weight[episodes.case[rows]],
    )
    return single, decisions, {name: x[rows] for name, x in outcomes.items()}
