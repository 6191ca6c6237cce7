import os
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from ovlib.report import execution
from ovlib.report.execution import Notebook, execute_notebook


def execute_cells(directory, *sources):
    """Execute a notebook whose path contains braces, and return its printed text and its error message."""
    path = directory / "01_{seed}.ipynb"
    cells = [new_code_cell("seed = 0", metadata={"tags": ["parameters"]}), *map(new_code_cell, sources)]
    nbformat.write(new_notebook(cells=cells), path)
    document, error = execute_notebook(Notebook(path, "", frozenset(), False), {"seed": 7}, 1, lambda _: None)
    text = "".join(output.get("text", "") for cell in document.cells for output in cell.get("outputs", []))
    return text, error


@pytest.mark.parametrize(
    "source, expected_error",
    [
        ("raise ValueError('invalid')", "ValueError: invalid"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(1)", "Kernel died"),
    ],
)
def test_execute_notebook_returns_partial_notebook_on_failure(tmp_path, source, expected_error):
    text, error = execute_cells(tmp_path, "print('seed', seed)", source, "print('unreachable')")
    assert "seed 7" in text and "unreachable" not in text and expected_error in error


def test_execute_notebook_reports_stderr_if_kernel_fails_to_start(tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "KERNEL_COMMAND", [execution.KERNEL_COMMAND[0], "-m", "missing_kernel"])
    text, error = execute_cells(tmp_path, "print(seed)")
    assert text == "" and "No module named missing_kernel" in error


@pytest.mark.skipif(os.name == "nt", reason="Windows kernels use TCP")
def test_execute_notebook_uses_sockets_in_private_temporary_directory(tmp_path):
    source = """
import os, ipykernel
info = ipykernel.get_connection_info(unpack=True)
directory = os.path.dirname(info["ip"])
print(info["transport"], oct(os.stat(directory).st_mode & 0o777), directory, sep="\\n")
"""
    text, error = execute_cells(tmp_path, source)
    transport, mode, directory = text.splitlines()
    assert (transport, mode, error) == ("ipc", "0o700", None) and not Path(directory).exists()
