"""Interrupted, concurrent and distributed runs, and corrupt cache entries."""

import errno
import itertools
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from ovlib._utils import cache, cluster, parallel, serialization
from ovlib.errors import InputError, Unavailable
from ovlib.slides._backends import pixels
from ovlib.slides.reader import open_slide
from ovlib.study import feature_store
from ovlib.study.encoding import Encoder
from tests.cohort_files import (
    SMOKE,
    draw_tissue,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_feature_file,
    write_region,
    write_sheet,
)

# Runs a command, and is killed while it writes the features of its fifth patient.
KILLED_RUN_SCRIPT = """
import itertools, os, signal, sys
from ovlib._utils import serialization
from ovlib.cli import main
dump, write_counter = serialization.dump, itertools.count(1)
def dump_and_kill(value, path):
    dump(value, path)
    if path.parent.name == "features" and next(write_counter) == 17:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
serialization.dump = dump_and_kill
main(sys.argv[1:])
"""
# One patient's job raises ENOSPC while another's thread is inside OpenCV, which aborts as Python exits.
BUSY_THREAD_SCRIPT = """
import errno, sys, cv2, numpy
from ovlib.cli import main
from ovlib.cohorts import scan
def scan_patient(statuses, settings):
    while statuses[0].entry.patient == "000":
        cv2.blur(numpy.zeros((500, 500)), (3, 3))
    raise OSError(errno.ENOSPC, "No space left on device")
scan._scan_patient = scan_patient
sys.exit(main())
"""
# A Dask worker that logs each patient that it encodes, and is killed if `<log>.kill` exists.
WORKER_SCRIPT = """
import os, signal, sys
from pathlib import Path
from distributed.cli.dask_worker import main
from ovlib.study import feature_store
from ovlib.study.encoding import Encoder
encode_patient, log_path = feature_store.encode_patient, Path(sys.argv.pop())
def log_and_encode(*arguments):
    with log_path.open("a") as file:
        file.write("x")
    if log_path.with_suffix(".kill").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return encode_patient(*arguments)
feature_store.encode_patient = log_and_encode
main()
"""
needs_kill = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")


def make_evaluate_command(sheet_path, output_directory):
    arguments = ("evaluate", sheet_path, *SMOKE, "--folds", 2, "--repeats", 1, "--out", output_directory)
    return [str(argument) for argument in arguments]


def read_results(directory):
    return [(directory / name).read_text() for name in ("predictions.csv", "metrics.json", "files.csv")]


@pytest.fixture(scope="module")
def sheet_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("regions")
    return write_sheet(write_cohort(directory, write_region, ".png", 12), directory / "labels.csv")


@pytest.fixture(scope="module")
def expected_results(sheet_path):
    assert run_ovlib(*make_evaluate_command(sheet_path, sheet_path.parent / "out")) == 0
    return read_results(sheet_path.parent / "out")


@needs_kill
def test_evaluate_resumes_after_sigkill(sheet_path, expected_results, empty_cache, tmp_path, monkeypatch):
    command = make_evaluate_command(sheet_path, tmp_path / "out")
    assert subprocess.run([sys.executable, "-c", KILLED_RUN_SCRIPT, *command]).returncode == -signal.SIGKILL
    encode, encoded = feature_store.encode_patient, []
    monkeypatch.setattr(feature_store, "encode_patient", lambda *job: encoded.append(job) or encode(*job))
    assert run_ovlib(*command) == 0
    assert read_results(tmp_path / "out") == expected_results and len(encoded) == 12 - 4


def test_evaluate_exits_with_status_2_on_enospc(
    sheet_path, expected_results, empty_cache, tmp_path, monkeypatch, capsys
):
    dump, rename, failed_targets = serialization.dump, Path.replace, set()

    def raise_enospc_once(target, partial):
        if target not in failed_targets:
            failed_targets.add(target)
            os.truncate(partial, 50)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def dump_with_enospc(value, path):
        dump(value, path)
        raise_enospc_once(path.parent.name, path)

    def rename_with_enospc(partial, path):
        if path.name == "metrics.json":
            raise_enospc_once(path.name, partial)
        return rename(partial, path)

    monkeypatch.setattr(serialization, "dump", dump_with_enospc)
    monkeypatch.setattr(Path, "replace", rename_with_enospc)
    assert [run_ovlib(*make_evaluate_command(sheet_path, tmp_path / "out")) for _ in range(6)] == [2] * 5 + [
        0
    ]
    assert failed_targets == {"scans", "dictionaries", "features", "results", "metrics.json"}
    assert capsys.readouterr().err.count("Free disk space") == 5
    assert read_results(tmp_path / "out") == expected_results and not list(tmp_path.rglob(".partial-*"))


def test_evaluate_exits_on_error_while_thread_is_running(sheet_path, empty_cache, tmp_path):
    command = [sys.executable, "-c", BUSY_THREAD_SCRIPT, *make_evaluate_command(sheet_path, tmp_path / "out")]
    environment = os.environ | {"OVLIB_WORKERS": "2"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert run.returncode == 2 and run.stderr.startswith("ovlib: ") and run.stderr.count("\n") == 1


def test_concurrent_runs_share_cache_and_write_nothing_to_stderr(
    sheet_path, expected_results, empty_cache, tmp_path
):
    commands = [
        [sys.executable, "-m", "ovlib", *make_evaluate_command(sheet_path, tmp_path / name)] for name in "ab"
    ]
    runs = [subprocess.Popen(command, stderr=subprocess.PIPE) for command in commands]
    assert [run.communicate()[1] for run in runs] == [b"", b""]
    assert read_results(tmp_path / "a") == read_results(tmp_path / "b") == expected_results


@pytest.mark.parametrize("is_terminal", [True, False])
def test_show_progress_updates_once_per_minute_without_terminal(monkeypatch, capsys, is_terminal):
    clock = [time.time()]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    bar = parallel.show_progress(range(20), "Encoding")
    if bar.disable:
        pytest.skip("TQDM_DISABLE is set")
    for _ in bar:
        clock[0] += 10
    stderr = capsys.readouterr().err
    assert "[01:00<02:20" in stderr and stderr.count("Encoding") == (20 if is_terminal else 3)


@pytest.mark.parametrize("sections", [["surveys/*.?.zip", "dictionaries/*", "features/*"], ["*/*"]])
def test_evaluate_recomputes_missing_and_corrupt_cache_entries(
    sheet_path, expected_results, empty_cache, tmp_path, sections
):
    assert run_ovlib(*make_evaluate_command(sheet_path, tmp_path / "out")) == 0
    entries = {path for s in [*sections, "results/*"] for path in empty_cache.glob(f"ovlib-store/{s}")}
    entries = sorted(path for path in entries if path.suffix == ".zip")
    for path, corruption in zip(entries, itertools.cycle(["delete", "truncate", "flip"])):
        content = bytearray(path.read_bytes())
        content[100] ^= 0xFF
        path.write_bytes(content[:50] if corruption == "truncate" else content)
        if corruption == "delete":
            path.unlink()
    assert run_ovlib(*make_evaluate_command(sheet_path, tmp_path / "out")) == 0
    assert read_results(tmp_path / "out") == expected_results


def test_open_slide_rebuilds_corrupt_tiled_copy(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_IN_MEMORY_PIXELS", 1000)
    path = write_region(tmp_path / "giant.png", 0, True, (600, 300))
    for _ in range(2):
        with open_slide(path) as image:
            assert np.array_equal(image.read_thumbnail(), draw_tissue(600, 300, 0, True))
        (copy,) = empty_cache.rglob("*.tif")
        copy.write_bytes(copy.read_bytes()[:5000])


@pytest.mark.parametrize("change", ["pixels", "label", "--seed=1", "--levels=1", "--dictionary=csp"])
def test_evaluate_invalidates_cache_when_input_changes(expected_results, tmp_path, monkeypatch, change):
    rows, image = write_cohort(tmp_path, write_region, ".png", 12), tmp_path / "004.png"
    if change == "pixels":
        assert (
            run_ovlib(*make_evaluate_command(write_sheet(rows, tmp_path / "labels.csv"), tmp_path / "out"))
            == 0
        )
        timestamps = image.stat().st_atime_ns, image.stat().st_mtime_ns
        os.utime(write_region(image, 99, False), ns=timestamps)
    rows.loc[4, "label"] = "tumour" if change == "label" else "benign"
    command = make_evaluate_command(write_sheet(rows, tmp_path / "labels.csv"), tmp_path / "out") + [
        change
    ] * ("=" in change)
    assert run_ovlib(*command) == 0
    cached = read_results(tmp_path / "out")
    monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / "empty"))
    assert run_ovlib(*command) == 0
    assert read_results(tmp_path / "out") == cached and cached[0] != expected_results[0]


def test_evaluate_invalidates_cache_when_magnification_files_are_renamed(tmp_path):
    scores = []
    for suffix, status in ((".h5", 0), ("-fine.h5", 1)):  # as separate slides, their tile sizes conflict
        coarse = write_cohort(tmp_path / "coarse", write_feature_file, ".h5", size=512)
        rows = coarse.merge(write_cohort(tmp_path / "fine", write_feature_file, suffix), how="outer")
        assert (
            run_ovlib(*make_evaluate_command(write_sheet(rows, tmp_path / "labels.csv"), tmp_path / "out"))
            == status
        )
        scores.append(list(read_result_table(tmp_path / "out/predictions.csv")["score_tumour"]))
    assert scores[0] != scores[1]


def test_cache_clear_preserves_user_files(empty_cache, capsys):
    cache.write_entry(cache.get_cache_path("features", 1), np.zeros(250_000))
    user_file = write_region(empty_cache / "features/user.png", 0, False)
    (empty_cache / "ovlib-store/features/link").symlink_to(user_file.parent)
    assert run_ovlib("cache") == 0 and f"2.0 MB in {empty_cache}" in capsys.readouterr().out
    assert run_ovlib("cache", "--clear") == 0
    assert sorted(empty_cache.rglob("*")) == [user_file.parent, user_file]


@needs_kill
def test_evaluate_tolerates_one_killed_worker_and_fails_when_all_are_killed(
    sheet_path, expected_results, empty_cache, tmp_path, capsys
):
    """The workers are fresh processes, as under spawn, and have their own cache."""
    distributed = pytest.importorskip("distributed")
    options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
    environment = os.environ | {"OVLIB_CACHE": str(tmp_path / "worker-cache")}
    (tmp_path / "first.kill").touch()
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        command = [
            *make_evaluate_command(sheet_path, tmp_path / "out"),
            "--scheduler",
            cluster.scheduler_address,
        ]
        worker_command = [sys.executable, "-c", WORKER_SCRIPT, cluster.scheduler_address, *options]
        processes = [
            subprocess.Popen([*worker_command, tmp_path / n], env=environment) for n in ("first", "second")
        ]
        try:
            cluster.wait_for_workers(2, timeout=300)
            assert run_ovlib(*command) == 0 and processes[0].poll() == -signal.SIGKILL
            assert (
                len((tmp_path / "second").read_text()) == 12
                and read_results(tmp_path / "out") == expected_results
            )

            (tmp_path / "second.kill").touch()
            cluster.scheduler.allowed_failures = 0
            assert run_ovlib(*command, "--seed", 1) == 2 and "workers keep dying" in capsys.readouterr().err
        finally:
            for process in processes:
                process.kill()
                process.wait()


@pytest.fixture
def dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=0, processes=False, **options) as cluster:
        yield cluster


@pytest.mark.parametrize("is_job_pending", [True, False])
def test_connect_cluster_raises_unavailable_when_scheduler_closes(dask_cluster, is_job_pending):
    def close_scheduler():
        while is_job_pending and not dask_cluster.scheduler.tasks:
            time.sleep(0.01)
        dask_cluster.close()

    address, thread = dask_cluster.scheduler_address, threading.Thread(target=close_scheduler, daemon=True)
    with (
        pytest.raises(Unavailable, match=f"lost the connection .* at {address}"),
        cluster.connect_cluster(address),
    ):
        thread.start()
        if not is_job_pending:
            thread.join()
        parallel.parallel_map(abs, [1, 2], "Testing", remote=True)


class DeviceProbe:
    def describe_runtime(self):
        return {"device": "cuda" if "Dask" in threading.current_thread().name else "cpu"}


def test_parallel_map_rejects_worker_with_different_library_or_device(dask_cluster, monkeypatch):
    def get_versions():
        return {"ovlib": "same", "numpy": "2.0" if "Dask" in threading.current_thread().name else "2.1"}

    monkeypatch.setattr(cache, "get_versions", get_versions)
    dask_cluster.scale(1)
    message = "hardware: numpy is 2.0 there and 2.1 here; device is cuda there and cpu here"
    with pytest.raises(Unavailable, match=message), cluster.connect_cluster(dask_cluster.scheduler_address):
        parallel.parallel_map(len, [[Encoder(DeviceProbe(), 0)]], "Testing", remote=True)


@pytest.mark.parametrize(("setting", "expected"), [("auto", 7), ("", 7), (" 3 ", 3)])
def test_get_worker_count_reads_environment(setting, expected, monkeypatch):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 7)
    monkeypatch.setenv("OVLIB_WORKERS", setting)
    assert parallel.get_worker_count() == expected


@pytest.mark.parametrize("setting", ["many", "0", "-1", "2.5", "²"])
def test_get_worker_count_rejects_invalid_setting(setting, monkeypatch):
    monkeypatch.setenv("OVLIB_WORKERS", setting)
    with pytest.raises(InputError, match=f"OVLIB_WORKERS .* got '{setting}'"):
        parallel.get_worker_count()


def test_show_progress_is_disabled_in_worker_threads(monkeypatch):
    monkeypatch.setenv("OVLIB_WORKERS", "2")
    results = parallel.parallel_map(lambda items: parallel.show_progress(items, "Testing"), [[1], [2]])
    assert [type(result) for result in results] == [list, list]


def test_get_or_compute_does_not_cache_result_of_cancelled_job(empty_cache, monkeypatch):
    def run_job(should_fail):
        if should_fail:
            started.wait(30)
            raise InputError("failed")
        started.set()
        results.put(cache.get_or_compute(path, lambda: caller_failed.wait(30)))

    monkeypatch.setenv("OVLIB_WORKERS", "2")
    monkeypatch.setattr(parallel, "SHUTDOWN_TIMEOUT_SECONDS", 0.1)
    started, caller_failed, results = threading.Event(), threading.Event(), queue.Queue()
    path = cache.get_cache_path("dictionaries", 1)
    with pytest.raises(InputError):
        parallel.parallel_map(run_job, [False, True], "Testing")
    caller_failed.set()
    assert results.get(timeout=30) and not path.exists()
