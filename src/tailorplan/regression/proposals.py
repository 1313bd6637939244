"""Which terms are worth a trial, and their prior probabilities."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.sampling import scattered
from tailorplan.regression.basis import ORDER, Ramps

_SCREENED, _SIBLINGS, _LIKELIEST = 56, 24, 12  # terms of each kind that join the pool in a round
_SHORTLIST = 12 * _SCREENED  # terms whose prior is worked out
_PARENTS, _BUSY_INPUTS = 40, 10
_EXPECTED = np.array([0.0, 4.0, 4.0, 1.0])  # terms of each order, before any is found
_ARRANGEMENTS = np.array([1, 1, 2, 6])
_CONCENTRATION = 8.0  # terms' worth of belief in the given relevance
_IN_USE = 0.3  # the posterior probability from which a term is built on
_SIZE_ROWS = 1500


@dataclass(frozen=True, eq=False)
class Pool:
    """p terms. Each lists its ramps in rising order, so the constant fills the first places."""

    terms: np.ndarray  # (p, ORDER)
    slab: np.ndarray  # (p,) the sampler's state
    mean: np.ndarray  # (p,) the coefficients' posterior means
    included: np.ndarray  # (p,) their posterior probabilities
    effective: np.ndarray  # (p,) the same, discounted for terms with a small z-score

    def joined(self, terms: np.ndarray) -> "Pool":
        """With any of these terms that are new."""
        terms = _distinct(np.vstack([self.terms, terms]))
        new = len(terms) - len(self.terms)
        known = self.slab, self.mean, self.included, self.effective
        return Pool(terms, *(np.append(a, np.zeros(new, a.dtype)) for a in known))


class Proposals:
    """For inputs `columns` (f, n). See `fit_regression` for `relevance` and `gates`."""

    def __init__(
        self,
        ramps: Ramps,
        columns: np.ndarray,
        relevance: np.ndarray,
        gates: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.ramps, self.columns, self.rng = ramps, columns, rng
        self._gates, self._gated = gates.astype(int), bool(gates.any())
        self._is_gate = gates[ramps.source] & (np.arange(len(ramps.source)) > 0)
        # Gates compete only with each other, since every term has exactly one.
        self._relevance = relevance / np.bincount(gates, relevance)[self._gates]
        self._probes = np.flatnonzero(ramps.probe)
        self._probed = self.design(alone(self._probes))

    def design(self, terms: np.ndarray) -> np.ndarray:
        return self.ramps.design(self.columns, terms)

    def log_odds(self, pool: Pool, terms: np.ndarray, own: np.ndarray | float = 0.0) -> np.ndarray:
        """The prior log odds of terms (p, ORDER), given the pool's others. `own` is how far each is in it."""
        usage, source, order = self._usage(pool), self.ramps.source[terms], _order(terms)
        total = np.bincount(self._gates, usage, 2)[self._gates[source]]
        times = (source[:, :, None] == source[:, None]) & (terms > 0)[:, None]
        others = (usage[source] - np.reshape(own, (-1, 1)) * times.sum(2)).clip(0)
        by_input = (_CONCENTRATION * self._relevance[source] + others) / (_CONCENTRATION + total)
        probability = np.where(terms > 0, by_input * self.ramps.share[terms], 1).prod(1)
        found = np.bincount(_order(pool.terms), pool.effective, ORDER + 1)[order] - own
        return np.log(
            probability * (_EXPECTED[order] + found.clip(0) / 2) * _ARRANGEMENTS[order - self._gated]
        )

    def screened(self, pool: Pool, weight: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Terms that the standardised residuals favour, likely inputs, and other shapes of those in use."""
        ramps, usage = self.ramps, self._usage(pool)
        busy = np.argsort(-usage, kind="stable")[: min(_BUSY_INPUTS, np.count_nonzero(usage > _IN_USE))]
        shapes = 1 + np.flatnonzero(np.isin(ramps.source[1:], busy) & ~ramps.probe[1:])
        children, parents = np.append(self._probes, shapes), self._parents(pool, usage)
        gain = self._gains(self.design(parents), [self._probed, self.design(alone(shapes))], weight, residual)
        terms = np.repeat(parents[:, None], len(children), 1)
        terms[..., 0] = children
        gain = np.where(self._is_gate[terms].sum(-1) == self._gated, gain, -1).ravel()
        best = np.argpartition(-gain, min(_SHORTLIST, len(gain) - 1))[:_SHORTLIST]
        best = np.sort(best[gain[best] >= 0])
        terms = np.sort(terms.reshape(-1, ORDER)[best], axis=1)
        # A term that overlaps those in use is better than its raw score, so the prior counts for less here.
        terms = terms[np.argsort(-(gain[best] + self.log_odds(pool, terms)), kind="stable")]
        terms = _distinct(terms, np.sort(np.where(terms > 0, ramps.source[terms], -1), axis=1))[:_SCREENED]
        plain = self._probes[ramps.plainest[self._probes] & (self._is_gate[self._probes] == self._gated)]
        plain = plain[np.argsort(-(self._relevance + usage)[ramps.source[plain]], kind="stable")[:_LIKELIEST]]
        return np.vstack([terms, alone(plain), self._siblings(pool)])

    def _usage(self, pool: Pool) -> np.ndarray:
        """(f,) the expected number of terms that read each input."""
        real = pool.terms > 0
        return np.bincount(
            self.ramps.source[pool.terms][real], np.repeat(pool.effective, real.sum(1)), len(self.columns)
        )

    def _gains(
        self, parents: np.ndarray, children: list[np.ndarray], weight: np.ndarray, residual: np.ndarray
    ) -> np.ndarray:
        """(parents, children) the squared score of each product. Its size is judged on a few rows."""
        weighted = parents * (weight * residual).astype(np.float32)
        some = scattered(len(weight), _SIZE_ROWS)
        light, sample = weight[some].astype(np.float32), np.vstack([each[:, some] for each in children])
        mass = parents[:, some] * light
        sizes = (mass * parents[:, some]) @ (sample * sample).T
        if not self._gated:
            sizes -= (mass @ sample.T) ** 2 / light.sum()
        sizes = (sizes.clip(0) + 1e-3 * light.mean()) * len(weight) / len(light)
        return np.hstack([weighted @ each.T for each in children]) ** 2 / sizes

    def _parents(self, pool: Pool, usage: np.ndarray) -> np.ndarray:
        """Terms with a free first place: the constant, those in use, their parts, and likely inputs."""
        held = pool.terms[pool.effective > _IN_USE]
        parts = [np.sort(np.where(np.arange(ORDER) == k, 0, held), axis=1) for k in range(ORDER)]
        own = _distinct(np.vstack([np.zeros((1, ORDER), np.int64), *parts]))
        own = own[np.append(0, 1 + self.rng.permutation(len(own) - 1))[: _PARENTS * 2 // 3]]
        plain = np.flatnonzero(self.ramps.plainest)
        jitter = self.rng.uniform(0.3, 1, len(plain))
        promise = (self._relevance + 0.05 * usage)[self.ramps.source[plain]] * jitter
        return _distinct(np.vstack([own, alone(plain[np.argsort(-promise)])]))[:_PARENTS]

    def _siblings(self, pool: Pool) -> np.ndarray:
        """Terms in use, each with one ramp changed for another of the same input, or left out."""
        if not len(held := pool.terms[pool.effective > _IN_USE]):
            return held
        terms = held[self.rng.integers(len(held), size=_SIBLINGS)]
        at = np.arange(_SIBLINGS), ORDER - 1 - self.rng.integers(_order(terms))
        source = self.ramps.source[terms[at]]
        first, end = (1 + np.searchsorted(self.ramps.source[1:], source, side) for side in ("left", "right"))
        terms[at] = self.rng.integers(first, end) * (self.rng.random(_SIBLINGS) > 0.2)
        return np.sort(terms[terms.any(1) & (self._is_gate[terms].sum(1) == self._gated)], axis=1)


def _order(terms: np.ndarray) -> np.ndarray:
    return (terms > 0).sum(-1)


def alone(ramps: np.ndarray) -> np.ndarray:
    """(R, ORDER) each ramp as a term."""
    terms = np.zeros((len(ramps), ORDER), np.int64)
    terms[:, -1] = ramps
    return terms


def _distinct(terms: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
    """The first of each kind, in their order."""
    keys = ((terms if by is None else by) + 1) @ (2**20) ** np.arange(ORDER)
    return terms[np.sort(np.unique(keys, return_index=True)[1])]
