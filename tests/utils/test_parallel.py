import threading
import weakref

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from ovlib._utils import parallel
from ovlib._utils.parallel import has_running_jobs, is_headless, is_job_cancelled, parallel_map

TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setenv("OVLIB_WORKERS", "2")


def join_worker_threads():
    for thread in threading.enumerate():
        if thread.name.startswith(parallel.THREAD_NAME_PREFIX):
            thread.join(TIMEOUT_SECONDS)


@pytest.mark.parametrize("item_count", [0, 1, 20])
@pytest.mark.parametrize("remote", [False, True])
def test_parallel_map_returns_results_in_item_order(item_count, remote):
    assert parallel_map(str, range(item_count), remote=remote) == list(map(str, range(item_count)))


def test_parallel_map_calls_on_result_in_calling_thread_in_completion_order():
    second_reported, calls = threading.Event(), []

    def record_result(index, result):
        calls.append((index, result, threading.current_thread()))
        second_reported.set()
        return -index

    jobs = [lambda: second_reported.wait(TIMEOUT_SECONDS), lambda: "second"]
    assert parallel_map(lambda job: job(), jobs, on_result=record_result) == [0, -1]
    assert calls == [(1, "second", threading.current_thread()), (0, True, threading.current_thread())]


def test_parallel_map_releases_results_passed_to_on_result():
    references = []

    def count_live_results(index, result):
        references.append(weakref.ref(result))
        return sum(reference() is not None for reference in references)

    assert max(parallel_map(np.zeros, range(50), on_result=count_live_results)) <= 3


def test_parallel_map_limits_blas_threads_if_described():
    def get_blas_thread_counts(_):
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    assert parallel_map(get_blas_thread_counts, range(2), "Testing") == [{1}, {1}]


def test_parallel_map_raises_exception_of_first_item():
    second_started = threading.Event()

    def raise_error(index):
        if index == 0:
            second_started.wait(TIMEOUT_SECONDS)
            threading.Event().wait(0.1)
        second_started.set()
        raise ValueError(f"item {index}")

    with pytest.raises(ValueError, match="item 0"):
        parallel_map(raise_error, range(2))


def test_parallel_map_cancels_queued_and_running_jobs_on_interrupt(monkeypatch):
    monkeypatch.setattr(parallel, "SHUTDOWN_TIMEOUT_SECONDS", 0.01)
    second_started, caller_returned, cancellations = threading.Event(), threading.Event(), []

    def run_job(index):
        if index == 0:
            return second_started.wait(TIMEOUT_SECONDS)
        second_started.set()
        caller_returned.wait(TIMEOUT_SECONDS)
        cancellations.append(is_job_cancelled())

    def raise_interrupt(index, result):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        parallel_map(run_job, range(20), on_result=raise_interrupt)
    assert has_running_jobs() and not is_job_cancelled()
    caller_returned.set()
    join_worker_threads()
    assert cancellations in ([True], [True, True]) and not has_running_jobs()


@pytest.mark.parametrize(("setting", "expected"), [("1", True), ("0", False), ("", False)])
def test_is_headless_reads_environment(setting, expected, monkeypatch):
    monkeypatch.setenv("OVLIB_HEADLESS", setting)
    assert is_headless() is expected
