"""The behaviour policy for an amount: point masses, and a location-scale density for the rest.

The standardised residuals keep their own kernel density, so practice may be skewed or have several modes.
A limit that practice never crosses, such as a price's cost, is a line in one input.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from tailorplan.data.sampling import scattered
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError
from tailorplan.regression.boosting import Forest, fit_forest
from tailorplan.regression.regressor import Regression, fit_regression

_GRID = np.linspace(-8, 8, 513)  # standardised residuals
_RARE = 0.02  # the probability under which a point mass, or all the rest, has no support
_FEWEST = 5  # rows in a point mass
_COVERED = 0.98  # of the density, by the amounts that have support
_MISSING = 12.0  # the rows that the density must expect beyond a line, where there are none, for a limit
_NARROWEST = 1e-3  # scale, as a share of the range


@saveable("amount-density")
@dataclass(frozen=True, eq=False)
class AmountDensity:
    """Rows are (m, f) finite inputs. Amounts are in their own units."""

    low: float
    high: float
    atoms: np.ndarray  # (L,) the amounts with a point mass
    odds: tuple[Regression, ...]  # of each, given none of those before it
    location: Regression
    forest: Forest  # adds to the location
    log_variance: Regression
    residuals: np.ndarray  # their density on `_GRID`; all 0 if the atoms are all that there is
    limits: np.ndarray  # (B, 4) an input, a slope, an intercept, and 1 for a floor or -1 for a ceiling

    def masses(self, x: np.ndarray) -> np.ndarray:
        """(m, L + 1) the probability of each atom, and then of any other amount."""
        masses = np.ones((len(x), len(self.atoms) + 1))
        for k, odds in enumerate(self.odds):
            masses[:, k] = masses[:, -1] * expit(odds.predict(x))
            masses[:, -1] -= masses[:, k]
        masses[:, -1] *= self.residuals.any()
        return masses / masses.sum(1, keepdims=True)

    def density(self, x: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """(m, K) at amounts (K,) or (m, K): an atom's probability, and elsewhere the probability per unit."""
        masses, (z, scale) = self.masses(x), self._standardised(x, amounts)
        found = masses[:, -1:] * np.interp(z, _GRID, self.residuals, 0, 0) / scale
        for k, atom in enumerate(self.atoms):
            found = np.where(amounts == atom, masses[:, k, None], found)
        return found

    def probability(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(m,) of an amount from `low` to `high` (m,), both included."""
        ends = np.interp(self._standardised(x, np.column_stack([low, high]))[0], _GRID, self._cumulative)
        inside = (low[:, None] <= self.atoms) & (self.atoms <= high[:, None])
        return (self.masses(x) * np.column_stack([inside, ends[:, 1] - ends[:, 0]])).sum(1)

    def bounds(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(m,) each: the least and the most that practice's limits leave, within the log's range."""
        inputs, slope, intercept, side = self.limits.T
        lines = (x[:, inputs.astype(int)] * slope + intercept).clip(self.low, self.high)
        least = lines.max(1, where=side > 0, initial=self.low)
        return least, np.maximum(lines.min(1, where=side < 0, initial=self.high), least)

    def usual(self, x: np.ndarray) -> np.ndarray:
        """(m,) an atom if that is likelier than the rest; else their median, or the nearest common amount."""
        common = _GRID[self.residuals >= self.residuals.max() / 2]
        middle = common[np.abs(common - _GRID[np.abs(self._cumulative - 0.5).argmin()]).argmin()]
        location, scale = self._location_and_scale(x)
        likeliest, rest = self.masses(x).argmax(1), (location + scale * middle).clip(*self.bounds(x))
        return np.where(likeliest < len(self.atoms), np.append(self.atoms, 0)[likeliest], rest)

    def supported(self, x: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """(m, K) bool for amounts (K,): likely atoms, the highest-density region, and the usual one."""
        masses, ordered = self.masses(x), np.sort(self.residuals)
        least = ordered[np.searchsorted(np.cumsum(ordered), (1 - _COVERED) * ordered.sum())]
        found = np.interp(self._standardised(x, amounts)[0], _GRID, self.residuals, 0, 0) > least * (1 - 1e-9)
        least, most = (each[:, None] for each in self.bounds(x))
        found &= (masses[:, -1:] >= _RARE) & (least <= amounts) & (amounts <= most)
        for k, atom in enumerate(self.atoms):
            found |= (amounts == atom) & (masses[:, k, None] >= _RARE)
        found[np.arange(len(x)), np.abs(amounts - self.usual(x)[:, None]).argmin(1)] = True
        return found

    @cached_property
    def _cumulative(self) -> np.ndarray:
        return (np.cumsum(self.residuals) - self.residuals / 2) * (_GRID[1] - _GRID[0])

    def _location_and_scale(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = self.high - self.low
        scale = np.exp(self.log_variance.predict(x) / 2).clip(_NARROWEST, 1)
        return self.low + width * (self.location.predict(x) + self.forest.predict(x)), width * scale

    def _standardised(self, x: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        location, scale = self._location_and_scale(x)
        return (amounts - location[:, None]) / scale[:, None], scale[:, None]


def fit_amount_density(
    x: np.ndarray,
    amount: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    relevance: np.ndarray | None = None,
    seed: int = 0,
) -> AmountDensity:
    """Fit practice's amounts.

    Args:
        x: (m, f) what was known before each action.
        amount: (m,) finite. Zero, the least and the most each get a point mass if many rows have them.
        weight: (m,) positive sampling weights.
        relevance: (f,) how likely each input is to matter; 0 leaves one out.
        seed: For the regressions.

    Returns:
        The conditional distribution.
    """
    from scipy.ndimage import gaussian_filter1d

    low, high = float(amount.min()), float(amount.max())
    if low == high:
        raise InputError(
            f"The amount is {low:g} in every row, so the log cannot show what another would do. "
            "Give a log in which it varies."
        )
    weight = np.ones(len(amount)) if weight is None else weight
    relevance = np.ones(x.shape[1]) if relevance is None else relevance

    def fit(y: np.ndarray, among: np.ndarray, logistic: bool = False) -> Regression:
        return fit_regression(x, y, weight * among, logistic=logistic, relevance=relevance, seed=seed)

    fewest = max(_FEWEST, _RARE * len(amount))
    atoms = np.array([each for each in sorted({low, 0.0, high}) if np.sum(amount == each) >= fewest])
    rest, odds = np.ones(len(amount), bool), []
    for atom in atoms:
        odds.append(fit(amount == atom, rest, logistic=True))
        rest &= amount != atom
    unit = 10.0 ** np.floor(
        np.log10(high - low) - 1
    )  # rounded outwards, so that no case's own amount is kept
    low, high = (
        end if end in atoms else float(out(end / unit) * unit)
        for end, out in ((low, np.floor), (high, np.ceil))
    )
    share = (amount - low) / (high - low)
    left = share - (location := fit(share, rest)).predict(x)
    forest = fit_forest(x[rest], left[rest], relevance, seed) if rest.any() else Forest.joined([])
    left -= forest.predict(x)
    # The offset keeps residuals near 0 from dominating the logarithms (Fuller, 1996).
    offset = 0.1 * np.sum(left[rest] ** 2) / max(rest.sum(), 1) + _NARROWEST**2
    log_variance = fit(np.log(left**2 + offset), rest)
    z = (left / np.exp(log_variance.predict(x) / 2).clip(_NARROWEST, 1))[rest]
    step, residuals = _GRID[1] - _GRID[0], np.zeros(len(_GRID))
    if len(z):
        counts = np.bincount(
            np.rint((z.clip(_GRID[0], _GRID[-1]) - _GRID[0]) / step).astype(int), weight[rest], len(_GRID)
        )
        bandwidth = (
            0.9 * min(z.std(), np.ptp(np.quantile(z, (0.25, 0.75))) / 1.34) * len(z) ** -0.2
        )  # Silverman's
        residuals = gaussian_filter1d(counts, max(bandwidth / step, 1)) / counts.sum() / step
    found = AmountDensity(
        low, high, atoms, tuple(odds), location, forest, log_variance, residuals, np.empty((0, 4))
    )
    return replace(found, limits=_limits(found, x, amount, np.flatnonzero(relevance)))


def _limits(density: AmountDensity, x: np.ndarray, amount: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The edges of each input's convex hull with the amount, beyond which the density expects many rows."""
    from scipy.spatial import ConvexHull

    sample, limits, width = x[scattered(len(x), 4000)], [np.empty((0, 4))], density.high - density.low
    (location, scale), mass = density._location_and_scale(sample), density.masses(sample)[:, -1]

    def below(amounts: np.ndarray) -> np.ndarray:
        z = (amounts.clip(density.low, density.high) - location[:, None]) / scale[:, None]
        return mass @ np.interp(z, _GRID, density._cumulative) * len(x) / len(sample)

    lowest, highest = below(np.array([density.low, density.high]))
    for j in inputs:
        points = np.column_stack([x[:, j], (amount - density.low) / width])
        if np.linalg.matrix_rank(points - points.mean(0), rtol=1e-6) < 2:
            continue
        edges = ConvexHull(points).equations
        # A steep edge shows where the input ends, and not the amount.
        across, up, offset = edges[np.abs(edges[:, 1]) > np.abs(edges[:, 0]) * x[:, j].std()].T
        # Rounded, so that no line passes through a case's own values.
        slope, intercept = np.round(-across / up, 3) * width, density.low + np.round(-offset / up, 3) * width
        under = below(sample[:, j, None] * slope + intercept)
        missing = np.where(up < 0, under - lowest, highest - under)
        limits.append(
            np.column_stack([np.full(len(up), j), slope, intercept, -np.sign(up)])[missing >= _MISSING]
        )
    return np.vstack(limits)
