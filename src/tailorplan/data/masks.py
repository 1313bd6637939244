"""A simulator's action masks, as learned functions of what a policy sees."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.data.observations import Observations
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError


@saveable("mask")
@dataclass(frozen=True, eq=False)
class Mask:
    """A decision tree that says where one action is open. Node 0 is its root."""

    action: int
    by_case: bool  # it reads only the context, and otherwise all of `features_of`
    direction: np.ndarray  # (f,) a sum of the features, which the tree reads as one more
    feature: np.ndarray  # (nodes,)
    threshold: np.ndarray  # (nodes,) a row above it goes to the second child
    children: np.ndarray  # (nodes, 2) later nodes; -1 at a leaf
    is_open: np.ndarray  # (nodes,) bool

    def opens(self, features: np.ndarray) -> np.ndarray:
        """(m,) for rows with these features (m, f)."""
        x, node = extended(features, self.direction), np.zeros(len(features), np.int64)
        while len(rows := np.flatnonzero(self.children[node, 0] >= 0)):
            here = node[rows]
            node[rows] = self.children[here, 1 * (x[rows, self.feature[here]] > self.threshold[here])]
        return self.is_open[node]

    def check_saved(self, schema: object) -> None:
        nodes, inner = np.arange(len(self.is_open)), self.children[:, 0] >= 0
        children, features = self.children[inner], self.feature[inner]
        if not ((nodes[inner, None] < children) & (children < len(nodes))).all():
            raise ValueError("a mask's nodes form no tree")
        if self.threshold.shape != nodes.shape or (features > len(self.direction)).any():
            raise ValueError("a mask's arrays do not fit together")


def features_of(obs: Observations) -> np.ndarray:
    """(m, f) the context, step, state and measurements."""
    return np.column_stack([obs.contexts, obs.step, obs.state, np.nan_to_num(obs.measurements)])


def extended(features: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """(m, f + 1) in single precision, as scikit-learn's trees read them."""
    return np.column_stack([features, features @ direction]).clip(-1e30, 1e30).astype(np.float32)


def open_to_cases(masks: tuple[Mask, ...], contexts: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """(n, A) `eligible`, less what the masks close for a case's whole episode."""
    return _closed([mask for mask in masks if mask.by_case], contexts, eligible)


def narrowed(masks: tuple[Mask, ...], obs: Observations) -> Observations:
    """The rows, less the actions that the masks close at some rows of a case."""
    by_row = [mask for mask in masks if not mask.by_case]
    return replace(obs, permitted=_closed(by_row, features_of(obs), obs.permitted)) if by_row else obs


def under(given: Any, masks: tuple[Mask, ...], allowed: np.ndarray, obs: Observations) -> Observations:
    """The rows under the mask (A,) or (m, A) that a user gives, in place of the learned ones."""
    try:
        shown = np.broadcast_to(np.asarray(given, float) != 0, obs.permitted.shape)
    except (TypeError, ValueError):
        raise InputError(
            f"`mask` must be truths of shape {obs.permitted.shape[1:]} or {obs.permitted.shape}, in the "
            f"order of the policy's actions; found {given!r:.80}."
        ) from None
    reopened = shown & np.isin(np.arange(shown.shape[1]), [mask.action for mask in masks])
    permitted = shown & (obs.permitted | reopened & allowed[obs.state])
    if not permitted.any(1).all():
        raise InputError(
            f"Row {permitted.any(1).argmin() + 1}: `mask` opens no action that the policy permits there. "
            "Open one, or leave the case out."
        )
    return replace(obs, eligible=obs.eligible | reopened, permitted=permitted)


def _closed(masks: list[Mask], features: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A row that would be left with no action keeps them all."""
    if not masks:
        return before
    after = before.copy()
    for mask in masks:
        after[:, mask.action] &= mask.opens(features)
    return np.where(after.any(1, keepdims=True), after, before)
