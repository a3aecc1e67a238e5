"""Restricts fitting to one BLAS thread."""

import functools
from collections.abc import Callable

from threadpoolctl import threadpool_limits


def limit_blas_threads[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorate `function` to run with one BLAS thread.

    More threads are slower on small matrices. They also change the rounding, so the model for a
    given seed would depend on the core count.
    """

    @functools.wraps(function)
    def run_single_threaded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with threadpool_limits(1, "blas"):
            return function(*args, **kwargs)

    return run_single_threaded
