"""Action values that are given, not fitted, so that trees can be tested quickly against a known truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tailorplan as tp
from tailorplan.learners.action_values import ActionValues, masked


@dataclass(frozen=True, eq=False)
class Given(ActionValues):
    log: tp.Log
    worth: Callable  # from {column: values} to one column of values for each action

    def values(self, obs, untried=False):
        values = np.column_stack(
            np.broadcast_arrays(obs.step, *self.worth(self.log.schema.columns_of(obs)))[1:]
        )
        return masked(values.astype(float), obs.permitted, untried | (self.counts(obs)[0] > 0))

    def draws(self, count, seed):
        return [self] * count

    def counts(self, obs):
        rows = self.log.episodes.visits(self.log.schema.space.shape).sum(0)[obs.state]
        return rows, rows


def policy_of(log, worth):
    return tp.Policy(log.schema, Given(log, worth), log=log)
