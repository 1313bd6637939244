"""Numbers stored in single or half precision, as the decimals that they stand for."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import kernel

NARROW = frozenset({np.float32, np.float16})

_EXACT_POWER = 22  # doubles hold the powers of ten up to this one
_LONG_DECIMAL = re.compile(r"\d+\.\d{7,}(e-\d+)?")


def widened(numbers: np.ndarray, as_printed: bool = True) -> np.ndarray:
    """As doubles. A narrower float becomes the shortest decimal that rounds to it, so 0.3 stays 0.3.

    as_printed: False widens it bit for bit instead, to 0.30000001192092896.
    """
    if not as_printed or numbers.dtype.type not in NARROW:
        return numbers.astype(float, copy=False)
    if numbers.dtype.type is np.float16:
        return _through_text(numbers)
    singles, doubles = np.ascontiguousarray(numbers, np.float32).ravel(), np.empty(numbers.shape)
    compiled, scales = _compiled()
    if compiled(singles, scales, flat := doubles.reshape(-1)):
        left = np.isnan(flat)
        flat[left] = _through_text(singles[left])
    return doubles


def shortened(text: str) -> str:
    """Text in which each single that was widened bit for bit is written as its shortest decimal."""

    def short(match: re.Match) -> str:
        with np.errstate(over="ignore"):
            single = np.float32(match[0])
        return str(single) if float(single) == float(match[0]) else match[0]

    return _LONG_DECIMAL.sub(short, text)


def _through_text(numbers: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return distinct.astype(str).astype(float)[codes].reshape(numbers.shape)


@cache
def _compiled() -> tuple[Callable[..., Any], np.ndarray]:
    """The kernel, and (256, 2, 3) each binary exponent's two grids: scale, numerator and denominator."""
    finest = np.floor((np.arange(256) - 150) * np.log10(2)).astype(int)
    powers = np.column_stack([finest + 1, finest])
    above, below = (np.vectorize(lambda k: float(10 ** int(k)))(np.maximum(p, 0)) for p in (powers, -powers))
    scales = np.stack([below / above, above, below], axis=-1)
    scales[(np.abs(powers) > _EXACT_POWER).any(1)] = np.nan
    scales[[0, 255]] = 1  # zeros and infinities
    return kernel(_shortest), scales


def _shortest(singles: np.ndarray, scales: np.ndarray, doubles: np.ndarray) -> int:
    """Fill `doubles`, and count the numbers that are left as NaN because their size is extreme.

    As in Giulietti's Schubfach: with 10^k <= the spacing of singles < 10^(k+1), at most one multiple of
    10^(k+1) rounds to a given single. If none does, the nearest multiple of 10^k is the shortest.
    """
    bits, left = singles.view(np.uint32), 0
    for i in range(len(singles)):
        single, e = singles[i], (bits[i] >> 23) & 255
        coarse = np.rint(single * scales[e, 0, 0]) * scales[e, 0, 1] / scales[e, 0, 2]
        fine = np.rint(single * scales[e, 1, 0]) * scales[e, 1, 1] / scales[e, 1, 2]
        decimal = coarse if np.float32(coarse) == single else fine
        found = np.float32(decimal) == single
        doubles[i] = decimal if found else np.nan
        left += (single == single) & (not found)
    return left
