"""The behaviour policy for a catalogue: each item's popularity, tilted by how well its features suit the row.

The tilt is the log odds of a logged pair of row and item against a shuffled one (Gutmann and Hyvärinen,
2010).
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.ranges import Tails
from tailorplan.data.scaling import Scaling
from tailorplan.data.tags import saveable
from tailorplan.off_policy.probabilities import ROUNDS
from tailorplan.regression.factored import predict_each
from tailorplan.regression.regressor import Regression, fit_regression


@saveable("item-choice")
@dataclass(frozen=True, eq=False)
class ItemChoice:
    scaling: Scaling  # of the items' features
    tilt: Regression  # of the row and then the item

    @classmethod
    def fit(cls, x: np.ndarray, items: np.ndarray, relevance: np.ndarray, seed: int) -> "ItemChoice":
        """From rows (m, f) and the features (m, g) of the items that they got."""
        scaled = (scaling := Scaling.learn(items, Tails.of(items, items)))(items)
        pairs = np.vstack(
            [np.hstack([x, each]) for each in (scaled, np.random.default_rng(seed).permutation(scaled))]
        )
        relevance = np.append(relevance, np.full(items.shape[1], (relevance.sum() or 1) / items.shape[1]))
        logged = np.repeat([1.0, 0.0], len(x))
        return cls(
            scaling,
            fit_regression(pairs, logged, logistic=True, relevance=relevance, rounds=ROUNDS, seed=seed),
        )

    def odds(self, x: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(m, K) the logarithm of how much likelier each item (K, g) is for each row than for any."""
        return predict_each(self.tilt, x, self.scaling(items))
