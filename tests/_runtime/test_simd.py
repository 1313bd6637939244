"""The vector operations that move elements about, against NumPy."""

import numba
import numpy as np
import pytest

from tailorplan._runtime.simd import store, totals


@numba.njit
def _totals(array, out):
    store(out, (0,), totals(array, (2, 3)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_totals_sums_each_vector_of_a_square(dtype):
    array = np.random.default_rng(0).integers(-1000, 1000, (20, 24)).astype(dtype)
    out = np.zeros(64 // array.itemsize, dtype)
    _totals(array, out)
    assert out.tolist() == array[2 : 2 + len(out), 3 : 3 + len(out)].sum(1).tolist()
