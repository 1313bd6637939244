"""Bayesian model averaging over a pool of terms, by Gibbs sampling on their Gram matrix.

Each term is out, or in with a normal prior of one of a few widths (a spike and slabs). With the coefficients
integrated out, a change of one term is a rank-one update (Tipping and Faul, 2003).
"""

import numpy as np

from tailorplan._runtime.compiling import kernel


@kernel
def _widen(moments: np.ndarray, j: int, change: float) -> None:
    """Add to term j's prior variance. `moments` is [terms, y]' K^-1 [terms, y]."""
    column = moments[j].copy()
    factor = change / (1 + change * column[j])
    for a in range(len(column)):
        row, scaled = moments[a], factor * column[a]
        for b in range(len(column)):
            row[b] -= scaled * column[b]


@kernel
def _evidence(s: float, q: float, left: float, variance: float, rows: float) -> float:
    """The log Bayes factor for a term. The noise is integrated out, or is 1 if `rows` is 0."""
    explained = variance * q * q / (1 + variance * s)
    fit = explained if rows == 0 else -rows * np.log(max(1 - explained / left, 1e-12))
    return 0.5 * (fit - np.log1p(variance * s))


@kernel
def _pick(scores: np.ndarray, uniform: float) -> int:
    top, total = scores.max(), 0.0
    for k in range(len(scores)):
        total += np.exp(scores[k] - top) if scores[k] > top - 20 else 0.0
        scores[k] = total
    for k in range(len(scores)):
        if scores[k] > uniform * total:
            return k
    return len(scores) - 1


@kernel
def sample(
    gram: np.ndarray,
    widths: np.ndarray,
    log_odds: np.ndarray,
    slab: np.ndarray,
    rows: float,
    uniforms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sweep's prior variances and posterior means, both (sweeps, p).

    gram (p + 1, p + 1): of the terms and then y.  widths (p, K): the variances on offer; the first is 0.
    slab (p,): which one each term starts with, updated in place.  uniforms (sweeps, 2, p): uniform.
    """
    p, moments = len(slab), gram.copy()
    variances, means = np.zeros((len(uniforms), p)), np.zeros((len(uniforms), p))
    by_width, by_term = np.zeros(widths.shape[1]), np.zeros(p)
    for sweep in range(len(uniforms)):
        if sweep % 4 == 0:  # before rounding errors build up
            moments = gram.copy()
            for j in range(p):
                if slab[j]:
                    _widen(moments, j, widths[j, slab[j]])
        for j in range(p):
            held = widths[j, slab[j]]
            lift = 1 / max(1 - held * moments[j, j], 1e-13)
            s, q = max(moments[j, j] * lift, 0.0), moments[j, p] * lift
            left = moments[p, p] + held * lift * moments[j, p] ** 2
            by_width[0] = 0
            for k in range(1, len(by_width)):
                by_width[k] = log_odds[j] + _evidence(s, q, left, widths[j, k], rows)
            k, chosen = _pick(by_width, uniforms[sweep, 0, j]), j
            if k and slab[j] and (sweep + j) % 3 == 0:  # let a like term take its place
                for other in range(p):
                    by_term[other] = -np.inf
                    if other == j or not slab[other]:
                        shared = held * lift * moments[j, other]
                        s = max(moments[other, other] + shared * moments[j, other], 0.0)
                        q = moments[p, other] + shared * moments[j, p]
                        by_term[other] = log_odds[other] + _evidence(s, q, left, widths[other, k], rows)
                chosen = _pick(by_term, uniforms[sweep, 1, j])
            if chosen != j:
                _widen(moments, chosen, widths[chosen, k])
                slab[chosen], k = k, 0
            if k != slab[j]:
                _widen(moments, j, widths[j, k] - held)
                slab[j] = k
        for j in range(p):
            variances[sweep, j] = widths[j, slab[j]]
            means[sweep, j] = variances[sweep, j] * moments[j, p]
    return variances, means


@kernel
def condense(gram: np.ndarray, mean: np.ndarray, priority: np.ndarray, tolerance: float) -> np.ndarray:
    """(p,) bool: a few terms that span the fit `mean`, but for a sum of squares of about `tolerance` each.

    Among terms that would do alike, the one of higher `priority` (p,) is taken.
    """
    p, kept = len(mean), np.zeros(len(mean), np.bool_)
    moments = np.zeros((p + 1, p + 1))
    for a in range(p):
        for b in range(p):
            moments[a, b] = gram[a, b]
            moments[a, p] += gram[a, b] * mean[b]
        moments[p, a] = moments[a, p]
    for _ in range(p):
        best, most = -1, 0.0
        for j in range(p):
            gain = moments[j, p] ** 2 / (moments[j, j] + 1e-5 * gram[j, j] + 1e-300)
            if not kept[j] and gain > tolerance and gain * priority[j] > most:
                best, most = j, gain * priority[j]
        if best < 0:
            break
        kept[best] = True
        _widen(moments, best, 1e7 / gram[best, best])
    return kept
