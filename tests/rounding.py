"""Compare results that may differ in their last digits, as those of other blocks or processors do."""

import numpy as np
import pytest


def assert_same(found, expected):
    """Floats agree to single precision's rounding, and all else exactly, at any depth."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif np.asarray(expected).dtype.kind == "f":
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-5, nan_ok=True)
    else:
        np.testing.assert_array_equal(found, expected)
