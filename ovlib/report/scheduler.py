"""Executing notebooks concurrently, each in a separate kernel."""

import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from subprocess import Popen
from typing import Any

import nbformat

from ovlib._utils.outputs import write_text
from ovlib._utils.parallel import get_worker_count
from ovlib._utils.staging import STAGING_DIRECTORY, make_staging_path
from ovlib.report.execution import Notebook, execute_notebook
from ovlib.report.index_page import write_index_page
from ovlib.report.notebook_pages import render_notebook_page
from ovlib.report.run_record import RunRecord

STANDARD_PARAMETERS = ("cohort", "profile", "seed", "out")


class NotebookScheduler:
    """Executes the notebooks that `plan` lists by cohort key, and commits their results to `record`.

    There is at most one kernel per cohort, since notebooks of one cohort block on each other's cache
    entries. A kernel whose cohort has no pending notebook is used for another cohort.
    """

    def __init__(self, record: RunRecord, plan: dict[str, list[Notebook]], parameters: Mapping[str, Any]):
        self.record, self.extra_parameters = record, parameters
        self.pending = {key: list(notebooks) for key, notebooks in plan.items()}
        self.running: dict[tuple[str, str], Popen | None] = {}  # kernels by cohort key and notebook name
        self.kernel_count = max(1, min(get_worker_count(), len(plan)))
        self.workers_per_kernel = get_worker_count() // self.kernel_count
        self.lock, self.is_cancelled = threading.Lock(), False

    def run(self) -> None:
        """Execute every pending notebook. On an exception, Ctrl-C included, kill the kernels and re-raise."""
        total = sum(map(len, self.pending.values()))
        # Not `parallel_map`: the main thread must stay free to kill the kernels, and must then join the
        # threads before the staging directory is removed.
        with ThreadPoolExecutor(self.kernel_count) as executor:
            try:
                futures = as_completed([executor.submit(self._execute_next) for _ in range(total)])
                for count, future in enumerate(futures, 1):
                    print(f"[{count}/{total}] {future.result()}", flush=True)
            finally:
                self.is_cancelled = True
                executor.shutdown(wait=False, cancel_futures=True)
                for process in filter(None, list(self.running.values())):
                    process.kill()

    def _dequeue_notebook(self) -> tuple[str, Notebook]:
        """Dequeue from the cohort with the fewest running notebooks, and then the most pending ones."""
        with self.lock:
            running_keys = [key for key, _ in self.running]
            keys = [key for key, queue in self.pending.items() if queue]
            key = min(keys, key=lambda key: (running_keys.count(key), -len(self.pending[key])))
            queue = self.pending[key]
            # A second kernel on one cohort starts at the tail, which shares the fewest cache entries.
            is_head_running = any(other == key and name < queue[0].name for other, name in self.running)
            notebook = queue.pop(-1 if is_head_running else 0)
            self.running[key, notebook.name] = None
            return key, notebook

    def _execute_next(self) -> str | None:
        """Execute and commit the next notebook, and return its status line, or None if cancelled."""
        key, notebook = self._dequeue_notebook()

        def register_kernel(process: Popen) -> None:
            self.running[key, notebook.name] = process
            if self.is_cancelled:
                process.kill()

        record, start_time = self.record, time.perf_counter()
        cohort, staging = record.cohorts[key], make_staging_path(record.directory)
        extras = {name: value for name, value in self.extra_parameters.items() if name in notebook.parameters}
        values = cohort["source"], record.profile, record.seed, str(staging / key)
        parameters = dict(zip(STANDARD_PARAMETERS, values, strict=True)) | extras
        document, error = execute_notebook(notebook, parameters, self.workers_per_kernel, register_kernel)
        if self.is_cancelled:
            return None
        seconds = round(time.perf_counter() - start_time, 1)
        # The saved notebook shows the directory that its results are committed to.
        staging_suffix = rf"[/\\]+{re.escape(STAGING_DIRECTORY)}[/\\]+{staging.name}"
        source = re.sub(staging_suffix, "", nbformat.writes(document))
        header = {"title": notebook.title, "cohort": cohort["title"], "profile": record.profile}
        path = staging / key / "notebooks" / notebook.path.name
        with self.lock:
            page = render_notebook_page(source, path.name, record.get_links(key), error=error, **header)
            write_text(source, path)
            write_text(page, path.with_suffix(".html"))
            record.commit_notebook(key, notebook.name, staging, extras, seconds, error)
            write_index_page(record, is_running=True)
            del self.running[key, notebook.name]
        return f"{cohort['title']} {notebook.name}: " + (f"FAILED: {error}" if error else f"{seconds:.0f} s")
