"""Thread limits, parallel maps and the partitioning of index ranges."""

__lazy_modules__ = ["proclimits", "threadpoolctl"]

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice

import numpy as np
import proclimits
from threadpoolctl import ThreadpoolController

from .arguments import validate_integer
from .types import Progress

MIN_PARALLEL_WORK = 2**23  # multiply-adds below which starting threads costs more than it saves

# Read once, as BLAS does: starting a local Dask cluster sets it to 1 in the parent too.
_OMP_SETTING = os.environ.get("OMP_NUM_THREADS", "")
_OMP_THREAD_COUNT = int(_OMP_SETTING) if _OMP_SETTING.isdecimal() else 0
_max_threads: ContextVar[int | None] = ContextVar("max_threads", default=None)
_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


@cache
def _get_cpu_quota() -> float:
    return proclimits.get_cpu_limit() or math.inf


def get_thread_count() -> int:
    """Return the usable cores, within the CPU quota, `limit_threads` and OMP_NUM_THREADS."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    max_count = _max_threads.get() or _OMP_THREAD_COUNT or core_count
    return 1 if max_count == 1 else math.ceil(min(core_count, max_count, _get_cpu_quota()))


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Use at most `count` threads inside a `with` block, including BLAS threads.

    Parameters
    ----------
    count : int
        The maximum number of threads.

    Examples
    --------
    >>> with associator.limit_threads(1):
    ...     history = associator.Network().learn([[1.0]], [[2.0]])
    """
    count = validate_integer("The number of threads", count)
    import scipy.linalg  # noqa: F401  (load SciPy's own BLAS, so that it is limited too)

    token = _max_threads.set(count)
    try:
        with _blas_limit.apply(get_thread_count()):
            yield
    finally:
        _max_threads.reset(token)


class _BlasLimit:
    """The process-wide limit on BLAS threads, which is the minimum of the active limits."""

    def __init__(self) -> None:
        self.limits: list[int] = []
        self.restore: Callable[[], None] | None = None
        self.reset_lock()

    def reset_lock(self) -> None:
        self.lock = threading.Lock()

    @contextmanager
    def apply(self, count: int) -> Iterator[None]:
        self._update_limits(self.limits.append, count)
        try:
            yield
        finally:
            self._update_limits(self.limits.remove, count)

    def _update_limits(self, operation: Callable[[int], None], count: int) -> None:
        libraries = _find_blas_libraries("scipy.linalg" in sys.modules)
        # After one thread sets a limit, threadpoolctl ignores all other threads until that thread
        # exits a `limit` block. This block limits no library, and only ends that ownership.
        with self.lock, libraries.select(user_api=[]).limit():
            operation(count)
            if self.restore:
                self.restore()
            self.restore = None
            if self.limits:
                self.restore = libraries.limit(limits=min(self.limits)).restore_original_limits


@cache
def _find_blas_libraries(is_scipy_loaded: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_blas_limit = _BlasLimit()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_blas_limit.reset_lock)


def use_one_blas_thread() -> AbstractContextManager[None]:
    """Limit BLAS to one thread, because its idle threads busy-wait and slow a parallel map."""
    return _blas_limit.apply(1)


def map_parallel[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], progress: Progress = None
) -> list[Result]:
    """Return `task(item)` for each item. The threads exit with the call, so it is fork-safe."""
    worker_count = min(get_thread_count(), len(items)) if len(items) > 1 else 1
    if worker_count <= 1:
        return collect_results(map(task, items), len(items), progress)
    cancellation = threading.Event()
    numpy_errors = np.geterr()

    def initialize_thread() -> None:
        _max_threads.set(1)
        _cancellation.set(cancellation)
        np.seterr(**numpy_errors)

    pool = ThreadPoolExecutor(worker_count, initializer=initialize_thread)
    with use_one_blas_thread(), pool:
        try:
            futures = [pool.submit(task, item) for item in items]
            if not progress:  # waking for each result would compete with the workers for the GIL
                wait(futures, return_when=FIRST_EXCEPTION)
            return collect_results((future.result() for future in futures), len(items), progress)
        finally:
            cancellation.set()
            pool.shutdown(cancel_futures=True)


def collect_results[Result](
    results: Iterator[Result], item_count: int, progress: Progress
) -> list[Result]:
    result_list = []
    for result in results:
        result_list.append(result)
        if progress:
            progress(len(result_list) / item_count)
    return result_list


def map_with_prefetch[Item, Result](
    task: Callable[[Item], Result], items: Iterator[Item]
) -> Iterator[Result]:
    """Yield `task(item)` for each item in order, while the next items are read."""
    worker_count = get_thread_count()
    first_items = [*islice(items, 2)]
    items = chain(first_items, items)
    if worker_count == 1 or len(first_items) < 2:
        yield from map(task, items)
        return
    with ThreadPoolExecutor(worker_count) as pool:
        futures: deque[Future[Result]] = deque()
        for item in items:
            futures.append(pool.submit(task, item))
            if len(futures) > worker_count:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def scale_progress(progress: Progress, start: float, fraction: float) -> Progress:
    """Return a callback that maps a subtask's progress to [start, start + fraction]."""
    return progress and (lambda completed: progress(start + fraction * completed))


def raise_if_cancelled() -> None:
    """Raise `CancelledError` in a parallel task whose caller was interrupted or has failed."""
    if (cancellation := _cancellation.get()) and cancellation.is_set():
        raise CancelledError


def split_range(length: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices of `chunk_size` that cover range(length)."""
    step = max(1, chunk_size)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def partition_range(length: int, max_count: int) -> list[slice]:
    """Return at most `max_count` slices of about equal size that cover range(length)."""
    return split_range(length, -(-length // max_count))
