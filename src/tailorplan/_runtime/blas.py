"""Keep BLAS to one thread, where the matrices are small or our own threads share the cores."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[Any]:
    """Inside this block, results do not depend on the number of cores."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  the kernels use its BLAS, which must be loaded to be limited

    return ThreadpoolController()
