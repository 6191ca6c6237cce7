"""The parallel map and the progress bar. Only the main thread starts threads, so nested maps run serially."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from ovlib.errors import InputError

# How long a failed or interrupted map waits for its running jobs, which may use the caller's open files.
SHUTDOWN_TIMEOUT_SECONDS = 5
THREAD_NAME_PREFIX = "ovlib-worker"

type IndexedResults = Generator[tuple[int, Any]]  # (item index, result), in order of completion
type Backend = Callable[[Callable, list], IndexedResults]

REMOTE_BACKEND: ContextVar[Backend | None] = ContextVar("remote_backend", default=None)
_CANCELLATION: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def parallel_map[Item](
    function: Callable[[Item], Any],
    items: Iterable[Item],
    description: str | None = None,
    on_result: Callable[[int, Any], Any] | None = None,
    remote: bool = False,
    serial: bool = False,
) -> list[Any]:
    """Return `[function(item) for item in items]`, computed in threads or on a Dask cluster.

    An exception or `KeyboardInterrupt` cancels the queued jobs, and propagates after at most
    `SHUTDOWN_TIMEOUT_SECONDS`.

    Parameters
    ----------
    function : callable
        Takes one item. It should release the GIL, and must be picklable if `remote` is true.
    items : iterable
        One job each. A single job runs in the calling thread, so its nested maps can use every core.
    description : str, optional
        Marks an outer loop, which shows a progress bar with this label and runs under
        `limit_blas_threads`. Inner loops omit it, since setting that limit takes milliseconds.
    on_result : callable, optional
        Called as `on_result(index, result)` in the calling thread when a job ends. Its return value
        replaces the result, so that large results are not retained.
    remote : bool, default=False
        Use the cluster of the enclosing `connect_cluster` block, if there is one.
    serial : bool, default=False
        Run one job at a time in the calling thread, so that its nested maps use the cores instead.
    """
    items = list(items)
    backend = (REMOTE_BACKEND.get() if remote else None) or partial(_run_locally, serial=serial)
    results: list[Any] = [None] * len(items)
    with limit_blas_threads() if description else nullcontext(), closing(backend(function, items)) as jobs:
        for index, result in show_progress(jobs, description, len(items)):
            results[index] = on_result(index, result) if on_result else result
    return results


def _run_locally(function: Callable, items: list, serial: bool) -> IndexedResults:
    thread_count = 1 if serial or len(items) < 2 else min(get_worker_count(), len(items))
    if thread_count < 2:
        yield from enumerate(map(function, items))
        return
    cancellation = threading.Event()
    pool = ThreadPoolExecutor(thread_count, THREAD_NAME_PREFIX, _CANCELLATION.set, (cancellation,))
    pending = {}
    try:
        for index, item in enumerate(items):
            pending[pool.submit(function, item)] = index
        for future in as_completed(pending):
            if future.exception():
                break
            yield pending.pop(future), future.result()
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)
        started = [future for future in pending if not future.cancelled()]
        try:
            wait(started, SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            cancellation.set()
    for future in started:  # in item order, so that the exception does not depend on thread timing
        if future.done():
            future.result()


def has_running_jobs() -> bool:
    """Return whether a thread of `parallel_map` is alive. Python would wait for it before exiting."""
    return any(thread.name.startswith(THREAD_NAME_PREFIX) for thread in threading.enumerate())


def is_job_cancelled() -> bool:
    """Return whether the current thread's job has outlived its `parallel_map` call."""
    cancellation = _CANCELLATION.get()
    return cancellation is not None and cancellation.is_set()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def get_worker_count() -> int:
    """Return how many threads the caller may start: `OVLIB_WORKERS` or the CPU count, and 1 in a worker."""
    if not _is_main_thread():
        return 1
    setting = os.environ.get("OVLIB_WORKERS", "").strip()
    if setting.lower() in ("", "auto"):
        return cpu_count()
    if not (setting.isdecimal() and int(setting) > 0):
        raise InputError(f"OVLIB_WORKERS must be a positive integer or auto, got {setting!r}")
    return int(setting)


@lru_cache(1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """Scan the loaded libraries, which takes milliseconds. An import, which may add one, changes the key."""
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, to prevent oversubscription and rounding that depends on the CPU count."""
    pools = _find_thread_pools(len(sys.modules)) if _is_main_thread() else None
    with pools.limit(limits=1, user_api="blas") if pools else nullcontext():
        yield


def is_headless() -> bool:
    """Return whether `OVLIB_HEADLESS` is 1, as it is when `ovlib reproduce` executes a notebook."""
    return os.environ.get("OVLIB_HEADLESS") == "1"


def show_progress[Item](
    items: Iterable[Item], description: str | None, total: int | None = None
) -> Iterable[Item]:
    """Wrap `items` in a progress bar, which is updated once a minute if stderr is redirected.

    There is no bar if `description` is None, in a worker thread, or in headless mode.
    """
    if description is None or not _is_main_thread() or is_headless():
        return items
    from tqdm.auto import tqdm

    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    options: dict[str, Any] = (
        {"delay": 1} if is_interactive else {"delay": 60, "mininterval": 60, "miniters": 1}
    )
    return tqdm(items, description, total, leave=False, **options)
