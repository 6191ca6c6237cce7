"""`ovlib lab`: a working copy of the notebooks, opened in JupyterLab."""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path

import nbformat

from ovlib._utils import files
from ovlib._utils.outputs import is_unmodified_output, write_text
from ovlib.errors import InputError
from ovlib.report.execution import KERNEL_COMMAND, clear_outputs, list_notebooks

SOLUTION_BLOCK = re.compile(r"^( *)# BEGIN SOLUTION *\n(.*?)^ *# END SOLUTION *$", re.MULTILINE | re.DOTALL)


def run_lab(directory: Path | str, student: bool = False, launch: bool = True) -> int:
    """Copy the bundled notebooks to a directory and open it in JupyterLab.

    Parameters
    ----------
    directory : Path or str
        The destination. Notebooks that were edited there are not overwritten.
    student : bool, default=False
        Replace the exercises' solutions by placeholders, and remove the outputs.
    launch : bool, default=True
        Start JupyterLab and wait until it exits.

    Returns
    -------
    int
        JupyterLab's exit status, or 0 if `launch` is False.
    """
    directory = Path(directory).absolute()
    if student and directory.resolve() == files.get_resource_directory("notebooks").resolve():
        raise InputError(
            f"--student would overwrite the bundled notebooks in {directory}; use another directory"
        )
    for notebook in list_notebooks():
        document = nbformat.read(notebook.path, as_version=4)
        for cell in clear_outputs(document).cells if student else []:
            cell.source = strip_solutions(cell.source) if cell.cell_type == "code" else cell.source
        target = directory / notebook.path.name
        if not os.path.lexists(target) or (is_unmodified_output(target) and not target.is_symlink()):
            write_text(nbformat.writes(document), target)
        elif target.resolve() != notebook.path.resolve():
            print(f"Kept the modified {target.name}; delete it to restore the original.")
    print(f"The notebooks are in {directory}")
    return _launch_jupyterlab(directory) if launch else 0


def strip_solutions(source: str) -> str:
    """Replace each solution by `name = ...` for the names it assigns, or `return ...` if it returns."""

    def make_placeholder(match: re.Match) -> str:
        block = ast.parse(textwrap.dedent(match[2]))
        names = [
            node.id
            for statement in block.body
            if isinstance(statement, ast.Assign | ast.AnnAssign)
            for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
            for node in ast.walk(target)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
        returns = match[1] and any(isinstance(node, ast.Return) for node in ast.walk(block))
        lines = ["return ..."] if returns else [f"{name} = ..." for name in dict.fromkeys(names)] or ["..."]
        return "\n".join(f"{match[1]}{line}  # your answer" for line in lines)

    return SOLUTION_BLOCK.sub(make_placeholder, source)


def _launch_jupyterlab(directory: Path) -> int:
    """Run JupyterLab with this interpreter's kernel first in JUPYTER_PATH, overriding any other `python3`."""
    with tempfile.TemporaryDirectory() as kernel_root:
        spec_path = Path(kernel_root, "kernels", "python3", "kernel.json")
        spec_path.parent.mkdir(parents=True)
        spec = {"argv": KERNEL_COMMAND, "display_name": "Python 3 (ovlib)", "language": "python"}
        spec_path.write_text(json.dumps(spec))
        search_path = os.pathsep.join(filter(None, [kernel_root, os.environ.get("JUPYTER_PATH")]))
        command = [sys.executable, "-m", "jupyterlab", "--allow-root", str(directory)]
        server = subprocess.Popen(command, env=os.environ | {"JUPYTER_PATH": search_path})
        while server.poll() is None:
            with suppress(KeyboardInterrupt):  # JupyterLab also receives SIGINT, and prompts before exiting
                server.wait()
        return server.returncode
