"""Many slight effects, which a search for single terms misses: ridge regression on what the search left."""

from collections.abc import Iterator

import numpy as np

from tailorplan.regression.search import Task

_FEWEST, _MOST = 4, 400  # terms in a family
_VARIANCES = np.array([0.0, 0.15, 0.4, 1.0, 2.5, 6.0])  # of a coefficient, over its sampling variance
_PRIOR = np.log([0.6, 0.1, 0.1, 0.1, 0.05, 0.05])
# The probability from which a family is kept. A contrast that is barely there still breaks a tie rightly.
_WORTH_KEEPING = {False: 0.5, True: 0.15}


def dense_effects(
    task: Task, fitted: np.ndarray, lines: np.ndarray, factors: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each family that may well have effects, and their posterior means (q,).

    Family k is each of the `lines` (q, n) times `factors[k]` (n,). The prior variance is averaged out.
    """
    if not _FEWEST <= len(lines) <= _MOST:
        return
    (weight, residual), noise = task.linearised(fitted), task.noise(fitted)
    scores = (factors * (weight * residual / np.sqrt(noise)).astype(np.float32)) @ lines.T
    sizes = (factors**2 * weight.astype(np.float32)) @ (lines**2).T + 1e-9
    strength = (scores**2 / sizes).mean(1)
    for k in np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > 0.8)].tolist():
        scale = sizes[k, :, None] ** -0.5
        design = lines * factors[k] * scale
        rooted = design * np.sqrt(weight).astype(np.float32)
        eigenvalues, axes = np.linalg.eigh((rooted @ rooted.T).astype(float))
        score = axes.T @ (design @ (weight * residual))
        shrunk = _VARIANCES[:, None] / (1 + _VARIANCES[:, None] * eigenvalues.clip(0))
        evidence = (
            _PRIOR
            + (shrunk @ score**2 / noise - np.log1p(_VARIANCES[:, None] * eigenvalues.clip(0)).sum(1)) / 2
        )
        evidence[0] += np.log(len(factors)) * (k > 0 and not task.gated)  # these are many tries at one claim
        posterior = np.exp(evidence - evidence.max())
        if posterior[1:].sum() > _WORTH_KEEPING[task.gated] * posterior.sum():
            mean = axes @ (posterior @ shrunk / posterior.sum() * score)
            residual = residual - mean @ design
            yield k, mean * scale[:, 0]
