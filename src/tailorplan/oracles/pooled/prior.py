# ruff: noqa
# mypy: ignore-errors
"""How large each group's effects are expected to be, learned from the data."""

from collections.abc import Sequence

import numpy as np

from tailorplan.lanes import WIDTH
from tailorplan.oracles.pooled.design import Group
from tailorplan.oracles.pooled.knobs import K

CONSTANT, CONTEXT, PADDING, FIRST_LAYER, SECOND_LAYER = range(5)
HIDDEN = slice(FIRST_LAYER, None)


class Prior:
    """An effect's variance is its group's `scale` on that block of features, times the feature's
    `relevance` to all scores, times a `local` factor for that group and feature.
    """

    def __init__(self, groups: Sequence[Group], inputs: int, units: int) -> None:
        self.block = np.repeat(np.arange(5), [1, inputs - 1, -inputs % WIDTH, units, units])
        self.size = np.array([len(group.codes) for group in groups])
        self.stepped = np.array([group.stepped for group in groups])
        self.scoring = np.array([group.kind == "score" for group in groups])
        self.on = np.zeros((len(groups), 5), bool)
        self.scale = np.ones((len(groups), 5))
        self.relevance = np.ones(len(self.block))
        self.local = np.ones((len(groups), len(self.block)))
        self.determined = np.zeros((len(groups), 5))  # how many effects' worth the data pins down

    @property
    def live(self) -> np.ndarray:
        return self.on[:, self.block]

    def variance(self) -> np.ndarray:
        """(groups, features), and 0 where effects are left out."""
        shared = np.where(self.scoring[:, None], self.relevance, 1)
        return (self.scale * self.on)[:, self.block] * shared * self.local

    def by_block(self, table: np.ndarray) -> np.ndarray:
        """Sum (groups, features) into (groups, blocks)."""
        return table @ (self.block[:, None] == np.arange(5))

    def update(self, sums: np.ndarray, settled: np.ndarray) -> None:
        """One step of MacKay's fixed point for the evidence, from the sums of `kernels.evidence`.

        Blocks that are not `settled` (5,) have had too little training to be shrunk.
        """
        squares, shares, squared_shares = sums.astype(float) * self.live
        scoring = self.scoring[:, None]

        def used() -> np.ndarray:
            return squares / self.variance().clip(1e-30)

        self.determined = have = self.by_block(shares)
        inner = K["nuin"] * ~scoring
        doubt = K["pen"] * scoring * np.minimum(have, 1)
        ratio = (
            self.by_block(used()) + inner * K["vin"] / np.sqrt(self.size[:, None]) / self.scale + 1e-9
        ) / (have + inner + doubt + 1e-9)
        ratio = np.where(settled, ratio, np.where(scoring, np.maximum(ratio, 1), 1)).clip(K["down"], 8)
        self.scale = np.where(self.on, self.scale * ratio, self.scale).clip(1e-12, 25)
        for block in (
            np.flatnonzero(settled & self.on.any(0))[1:]
            if False
            else [b for b in (CONTEXT, FIRST_LAYER, SECOND_LAYER) if settled[b] and self.on[:, b].any()]
        ):
            which = self.block == block
            found = (used()[self.scoring].sum(0) * self.relevance + K["lam"]) / (
                shares[self.scoring].sum(0) + K["lam"]
            )
            level = found[which].mean()
            self.relevance[which] = (found[which] / level).clip(1e-3)
            self.scale[self.scoring, block] *= level
            pull = np.where(scoring, K["local"], K["locin"])
            self.local[:, which] = ((used() * self.local + pull) / (shares + pull))[:, which].clip(1e-3, 100)
        faint = self.by_block(squared_shares) < K["leave"] * np.where(self.stepped, 4, 1)[:, None]
        faint[~self.stepped, CONSTANT] = False
        self.on &= ~(scoring & settled & faint & (ratio < 1))
