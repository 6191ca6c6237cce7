"""Listing the bundled notebooks, and executing one with papermill in a kernel of this interpreter."""

import ast
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from ovlib._utils import files

KERNEL_COMMAND = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
MAX_TMPDIR_BYTES = 80  # the kernel's sockets add 20, and a socket's path is limited to 103 on macOS
KERNEL_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    "VECLIB_MAXIMUM_THREADS": "1",
    **dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(1 << 27)),  # reuse freed pages
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "OVLIB_HEADLESS": "1",
}

type StartCallback = Callable[[subprocess.Popen], None]

# `execute_notebook` returns the errors that papermill would also log to stderr.
logging.getLogger("papermill").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Notebook:
    """A notebook file, with its title and the names that its `parameters` cell assigns."""

    path: Path
    title: str
    parameters: frozenset[str]
    accepts_feature_files: bool  # runs on a cohort that has feature files and no images
    is_recorded: bool = False  # reads recorded results, and ignores its cohort

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def number(self) -> str:
        return self.name[:2]


def list_notebooks() -> list[Notebook]:
    """Return the bundled notebooks, sorted by number."""
    paths = files.get_resource_directory("notebooks").glob("[0-9][0-9]_*.ipynb")
    return [_read_notebook(path) for path in sorted(paths)]


def _read_notebook(path: Path) -> Notebook:
    document = nbformat.read(path, as_version=4)
    markdown = "\n".join(cell.source for cell in document.cells if cell.cell_type == "markdown")
    title = next((line[2:] for line in markdown.splitlines() if line.startswith("# ")), path.stem)
    code = "\n".join(cell.source for cell in document.cells if "parameters" in cell.metadata.get("tags", []))
    names = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)]
    parameters = frozenset(node.id for node in names if isinstance(node.ctx, ast.Store))
    flags = document.metadata.get("ovlib", {})
    return Notebook(path, title, parameters, bool(flags.get("features")), bool(flags.get("recorded")))


def clear_outputs(document: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Remove the outputs of `document` in place, and return it."""
    for cell in document.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return document


def execute_notebook(
    notebook: Notebook, parameters: dict[str, Any], worker_count: int, on_start: StartCallback
) -> tuple[nbformat.NotebookNode, str | None]:
    """Execute `notebook` in a new kernel.

    Parameters
    ----------
    notebook : Notebook
        The notebook to execute. Its file is not modified.
    parameters : dict
        Values that override those of its `parameters` cell.
    worker_count : int
        The kernel's `OVLIB_WORKERS`.
    on_start : callable
        Called with the kernel's `subprocess.Popen`. Any thread may kill that process to stop the execution.

    Returns
    -------
    document : nbformat.NotebookNode
        The notebook, with the outputs of the cells that ran.
    error_message : str or None
        The error that stopped the execution, if any.
    """
    # The last is returned: the unexecuted file if the kernel never starts, or else papermill's copy.
    documents = [clear_outputs(nbformat.read(notebook.path, as_version=4))]
    is_tmpdir_too_long = os.name != "nt" and len(tempfile.gettempdirb()) > MAX_TMPDIR_BYTES
    with (
        tempfile.TemporaryDirectory(dir="/tmp" if is_tmpdir_too_long else None) as directory,
        open(Path(directory, "log"), "w+", errors="replace") as log,
    ):
        try:
            document = papermill.execute_notebook(
                str(notebook.path).replace("{", "{{").replace("}", "}}"),  # papermill formats the path
                output_path=None,
                parameters=parameters,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                start_timeout=300,
                kernel_manager_class=_make_kernel_manager_class(directory, log, worker_count, on_start),
                on_notebook_start=lambda notebook: documents.append(notebook),
                store_widget_state=False,
            )
        except papermill.PapermillExecutionError as error:
            return documents[-1], f"{error.ename}: {error.evalue}"
        except RuntimeError as error:  # the kernel failed to start or died, for example out of memory
            log.seek(0)
            return documents[-1], f"{error}. {log.read()[-300:]}".strip()
    # papermill does not raise after `sys.exit(0)`, although the remaining cells were skipped.
    return document, "SystemExit" if document.metadata.papermill["exception"] else None


def _make_kernel_manager_class(directory: str, log: IO, worker_count: int, on_start: StartCallback) -> type:
    """Return a manager that starts this interpreter, whichever kernel is installed as `python3`."""
    environment = os.environ | KERNEL_ENVIRONMENT | {"OVLIB_WORKERS": str(worker_count)}

    class KernelManager(AsyncKernelManager):
        kernel_spec = KernelSpec(argv=KERNEL_COMMAND, language="python")

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # Sockets in a private directory: other users cannot connect, and kernels do not race for ports.
            self.connection_file = f"{directory}/k.json"
            self.transport = "tcp" if os.name == "nt" else "ipc"
            await super().start_kernel(env=environment, stdout=subprocess.DEVNULL, stderr=log, **options)
            on_start(self.provisioner.process)  # type: ignore[union-attr]

    return KernelManager
