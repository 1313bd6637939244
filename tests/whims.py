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

    def values(self, at, untried=False):
        values = np.column_stack(
            np.broadcast_arrays(at.step, *self.worth(self.log.schema.columns_of(at)))[1:]
        )
        return masked(values.astype(float), at.permitted, untried | (self.counts(at)[0] > 0))

    def draws(self, count, seed):
        return [self] * count

    def counts(self, at):
        rows = self.log.episodes.visits(self.log.schema.space.shape).sum(0)[at.state]
        return rows, rows


def policy_of(log, worth):
    return tp.Policy(log.schema, Given(log, worth), log=log)
