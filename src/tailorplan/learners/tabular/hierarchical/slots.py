"""Number the slots that some row reads, so that a fit's cost follows the log and not the support."""

import numpy as np

from tailorplan.learners.tabular.hierarchical.sweep import SOFTMAX
from tailorplan.learners.tabular.hierarchical.task import Task


class ReadSlots:
    """They keep the design's order: the `inner` ones, the block that all phases share, and the phases' own.

    So a fit with no live effect that differs by step needs only the first `len(prior)` of them.
    """

    shared: np.ndarray  # (m,) each row's first outcome, in the shared block
    phased: np.ndarray  # (m,) the same in its phase's block
    shift: np.ndarray  # (m,) its pair's shift of the second layer
    prior: np.ndarray  # added to the score, for each slot before the phases
    parent: np.ndarray  # for each of the phases' slots, its twin in the shared block
    leader: np.ndarray  # for each slot, the first of its softmax, or -1

    def __init__(self, task: Task, inner: int, stepped: bool) -> None:
        design, rows, softmax = task.design, task.design.rows, task.link == SOFTMAX
        outcomes = len(design.owner)
        # An idle row has no weight, and reads the first outcome and shift so as to need none of its own.
        first = task.choices[0] * ~task.idle
        shift = outcomes + design.pair_places[rows.pair] * (~task.idle & (inner > 0))
        block = (design.phases[rows.step] + 1) * stepped
        leader, prior = np.arange(design.block), np.zeros(design.block, np.float32)
        if softmax:
            leader[: len(rows.support)] = rows.support.offsets[rows.support.pair]
            prior[: len(rows.support)] = rows.prior
        read = np.zeros((block.max(initial=0) + 1, design.block), bool)
        read[block, first] = read[0, first] = read[0, shift] = True
        read = read[:, leader]  # a softmax is read whole

        self._kept = np.append(np.ones(inner, bool), read)
        self._number = (self._kept.cumsum() - 1).astype(np.int32)
        number = self._number[inner:].reshape(read.shape)
        self.shared, self.phased, self.shift = number[0, first], number[block, first], number[0, shift]
        self.prior = np.append(np.zeros(inner, np.float32), prior[read[0]])
        self.parent = number[0, np.nonzero(read[1:])[1]].astype(np.int64)
        leaders = np.where(softmax & (leader < outcomes), number[:, leader], -1)
        self.leader = np.append(np.full(inner, -1), leaders[read])

    def __len__(self) -> int:
        return len(self.leader)

    def renumbered(
        self, offsets: np.ndarray, slots: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The effects' entries on these slots alone."""
        kept = np.append(self._kept, False).take(slots, mode="clip")  # no row may reach the last phases
        return np.append(0, kept.cumsum())[offsets], self._number[slots[kept]], values[kept]
