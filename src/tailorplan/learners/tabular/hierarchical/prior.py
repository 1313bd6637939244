"""How large each group's effects are expected to be, learned from the data."""

from collections.abc import Sequence

import numpy as np

from tailorplan._runtime.simd import WIDTH
from tailorplan.learners.tabular.hierarchical.design import Group

CONSTANT, CONTEXT, PADDING, FIRST_LAYER, SECOND_LAYER = range(5)
HIDDEN = slice(FIRST_LAYER, None)

INNER_VARIANCE = 0.3  # typical of a weight that feeds a hidden unit
_PENALTY = 0.3  # added to a group's effective parameters, as a sparsity prior: most groups have no effect
_STEP_PENALTY = 0.5  # and beyond that, if it varies by step
_FAINT = 0.2  # a shrinking group leaves once its squared shares sum to less
_COSTLY = 5000  # slots, beyond which even a group of constants may leave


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
        self._plain = np.array([group.plain for group in groups])
        self._cheap = ~self.stepped & (self._plain | (np.array([len(g.slots) for g in groups]) <= _COSTLY))
        self._members = (self.block[:, None] == np.arange(5)).astype(float)

    @property
    def live(self) -> np.ndarray:
        """(groups, features) the effects that take part."""
        return self.on[:, self.block]

    def variance(self) -> np.ndarray:
        """(groups, features), and 0 where effects are left out."""
        shared = np.where(self.scoring[:, None], self.relevance, 1)
        return (self.scale * self.on)[:, self.block] * shared * self.local

    def by_block(self, table: np.ndarray) -> np.ndarray:
        """Sum (groups, features) into (groups, blocks)."""
        return table @ self._members

    def update(self, sums: np.ndarray, warming_up: bool) -> None:
        """One step of MacKay's fixed point for the evidence, from the sums of `effect_kernels.evidence`.

        Each factor moves by (sum of mean² / variance) / (sum of shares). Pseudo-counts shrink a factor that
        the data says little about toward its usual value. While `warming_up`, the hidden layers are
        untrained, so their variances do not shrink.
        """
        squares, shares, squared_shares = sums.astype(float) * self.live
        scoring, settled = self.scoring[:, None], np.arange(5) < (FIRST_LAYER if warming_up else 5)

        def needed() -> np.ndarray:
            return squares / self.variance().clip(1e-30)

        self.determined = have = self.by_block(shares)
        pseudo_count, usual = 2.0 * ~scoring, INNER_VARIANCE / np.sqrt(self.size[:, None])
        penalty = _PENALTY * scoring * np.minimum(have, 1)
        ratio = (self.by_block(needed()) + pseudo_count * usual / self.scale + 1e-9) / (
            have + pseudo_count + penalty + 1e-9
        )
        # Where effects are barely determined that step is slow, so the context's groups take Fisher's.
        firm = self.by_block(squared_shares)
        fisher = (
            1 + (ratio - 1) * have / (firm + 1e-9) - _STEP_PENALTY * self.stepped[:, None] / np.sqrt(firm + 1)
        )
        ratio = np.where(scoring & (np.arange(5) > CONSTANT), np.minimum(fisher, np.maximum(ratio, 2)), ratio)
        ratio = np.where(settled, ratio, np.where(scoring, np.maximum(ratio, 1), 1)).clip(0.3, 8)
        # A few rows cannot show that actions are alike, so what they do show is kept.
        least = np.sqrt(_FAINT / (firm[self._plain, CONSTANT] + 1e-9))
        ratio[self._plain, CONSTANT] = ratio[self._plain, CONSTANT].clip(least.clip(max=1))
        self.scale = np.where(self.on, self.scale * ratio, self.scale).clip(1e-12, 25)

        relevance = ((needed() * scoring).sum(0) * self.relevance + 1) / ((shares * scoring).sum(0) + 1)
        levels = (relevance @ self._members) / self._members.sum(0).clip(1)
        varied = settled & np.isin(np.arange(5), (CONTEXT, FIRST_LAYER, SECOND_LAYER)) & (levels > 0)
        features, levels = varied[self.block], np.where(varied, levels, 1)
        self.relevance[features] = (relevance / levels[self.block]).clip(1e-3)[features]
        self.scale[self.scoring] *= levels
        pseudo_count = 1.0 + scoring
        self.local[:, features] = ((needed() * self.local + pseudo_count) / (shares + pseudo_count)).clip(
            1e-3, 100
        )[:, features]

        # Groups that vary by step multiply the cost of every decision, so they leave sooner.
        faint = firm < _FAINT * np.where(self.stepped, 4, 1)[:, None]
        faint[self._cheap, CONSTANT] = False
        self.on &= ~(scoring & settled & faint & (ratio < 1))
