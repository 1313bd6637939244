"""A regression on a row's inputs and then an action's, as row terms times action terms."""

import numpy as np

from tailorplan.regression.basis import ORDER
from tailorplan.regression.regressor import Regression

_CELLS = 2_000_000  # rows times candidates in a block


def blocks(rows: int, candidates: int) -> list[slice]:
    """Runs of rows whose values for all candidates take a few megabytes."""
    size = max(_CELLS // max(candidates, 1), 1)
    return [slice(first, first + size) for first in range(0, rows, size)]


def term_values(fit: Regression, inputs: np.ndarray, first: int = 0) -> np.ndarray:
    """(m, p) each term's product over the ramps that read `inputs` (m, f), numbered from `first`."""
    values = np.ones((len(fit.coefficients), len(inputs)))
    low, high = fit.shape[..., 0], fit.shape[..., 1]
    reads = (low < high) & (fit.source >= first) & (fit.source < first + inputs.shape[1])
    for k in range(ORDER):
        terms = np.flatnonzero(reads[:, k])
        least, most, anchor, scale = fit.shape[terms, k].T[..., None]
        values[terms] *= (inputs.T[fit.source[terms, k] - first].clip(least, most) - anchor) * scale
    return values.T


def predict_each(fit: Regression, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """(m, K) for rows (m, f), each with each of K actions (K, g): one matrix product."""
    return (term_values(fit, x) * fit.coefficients) @ term_values(fit, actions, x.shape[1]).T + fit.intercept
