"""Choose an amount that the log supports, and leave a tight practice only on evidence."""

from dataclasses import dataclass

import numpy as np

from tailorplan.learners.featured.surface import Surface
from tailorplan.off_policy.amount_density import AmountDensity


@dataclass(frozen=True)
class AmountCaution:
    """Practice is tight for a case where `share` of its amounts lie within `window` of its usual one."""

    share: float = 0.75
    window: float = 0.125  # of the log's range, on either side
    evidence: float = 2.0  # posterior standard deviations
    draws: int = 16

    def is_tight(self, practice: AmountDensity, x: np.ndarray) -> np.ndarray:
        """(m,) for the rows (m, f)."""
        usual, reach = practice.usual(x), self.window * (practice.high - practice.low)
        return practice.probability(x, usual - reach, usual + reach) >= self.share

    def penalties(
        self, surface: Surface, practice: AmountDensity, x: np.ndarray, amounts: np.ndarray, seed: int = 0
    ) -> np.ndarray:
        """What to take off the values before choosing.

        Args:
            surface: The action values.
            practice: The behaviour model.
            x: (m, f) the rows.
            amounts: (K,) the candidates.
            seed: Of the posterior draws, which are the same for every row.

        Returns:
            (m, K) infinite for an amount without support, and 0 for the one nearest to practice's usual one.
        """
        usual, reach = practice.usual(x), self.window * (practice.high - practice.low)
        penalties = np.where(practice.supported(x, amounts), 0, np.inf)
        tight = np.flatnonzero(self.is_tight(practice, x))
        if len(tight):
            own = np.arange(len(tight)), np.abs(amounts - usual[tight, None]).argmin(1)
            rng, mean = np.random.default_rng(seed), surface.q(x[tight], amounts[:, None])
            squares = np.zeros(mean.shape)
            for _ in range(self.draws):
                errors = surface.drawn(rng).q(x[tight], amounts[:, None]) - mean
                squares += (errors - errors[own][:, None]) ** 2
            # The last term settles ties, as where no effect of the amount was found, in practice's favour.
            away = np.abs(amounts - amounts[own[1], None]) / (reach or 1)
            penalties[tight] += self.evidence * np.sqrt(squares / self.draws) + 1e-6 * surface.spread * away
        return penalties
