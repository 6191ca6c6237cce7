import ast
import hashlib
import json
import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pandas as pd
import pytest
from filelock import FileLock

# Compiled code is shared by all tests and their subprocesses, whatever their OVLIB_CACHE.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "numba"))


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Tests never touch the user's cache. Parallel test workers share this one, as two runs may."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVLIB_CACHE", str(directory))
        yield directory


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Mirror:
    """The directory of real data. A test is skipped if a file that it needs is absent."""

    def __init__(self, directory):
        self.directory, self.glob = directory, directory.glob

    def __truediv__(self, name):
        if not (self.directory / name).exists():
            pytest.skip(f"needs real data: the mirror has no {name}")
        return self.directory / name


@pytest.fixture(scope="session")
def mirror():
    directory = os.environ.get("OVLIB_MIRROR", "")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs real data: set OVLIB_MIRROR to a directory that holds it")
    return Mirror(Path(directory))


class NotebookRun:
    """What one notebook wrote when `ovlib reproduce` ran it. `numbers` has the values of its probe."""

    def __init__(self, directory):
        self.directory = directory
        (self.items,) = (json.loads(path.read_text())["items"] for path in directory.glob("items/*.json"))
        self.numbers = json.loads((directory.parent / "probe.json").read_text())
        self.not_run = {item["name"]: item["text"] for item in self.items if item["kind"] == "not_run"}

    def read_table(self, name, **options):
        return pd.read_csv(self.directory / "tables" / f"{name}.csv", **options)


@pytest.fixture(scope="session")
def offline_environment(shared_cache, tmp_path_factory):
    """A context manager in which kernels use the session's cache and one worker, and download no data."""
    empty_mirror = str(tmp_path_factory.mktemp("mirror"))

    @contextmanager
    def set_environment():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OVLIB_CACHE", str(shared_cache))
            patch.setenv("OVLIB_WORKERS", "1")
            patch.setenv("OVLIB_MIRROR", os.environ.get("OVLIB_MIRROR") or empty_mirror)
            yield

    return set_environment


@pytest.fixture(scope="session")
def run_cells():
    """Execute chosen code cells of a notebook on the test's own variables, and return the namespace.

    Each of `markers` is text that occurs in exactly one code cell. The notebook's imports are run first.
    """

    def run(number, *markers, **variables):
        (path,) = Path(__file__).parent.parent.glob(f"notebooks/{number}_*.ipynb")
        sources = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        statements = [statement for source in sources for statement in ast.parse(source).body]
        imports = [
            statement for statement in statements if isinstance(statement, ast.Import | ast.ImportFrom)
        ]
        namespace = {"results": Mock()}
        exec(ast.unparse(ast.Module(imports)), namespace)
        namespace |= variables
        for marker in markers:
            (source,) = (source for source in sources if marker in source)
            exec(source, namespace)
        return namespace

    return run


@pytest.fixture(scope="session")
def run_notebook(shared_cache, offline_environment):
    """Run a notebook on the smoke profile, once for all tests, and return its `NotebookRun`."""

    def run(number, cohort="phantom", **parameters):
        from ovlib.report import scheduler
        from ovlib.report.runner import reproduce_papers
        from tests.notebook.probes import execute_with_probe

        if cohort == "ebhi" and not os.environ.get("OVLIB_MIRROR"):
            pytest.skip("needs real data: set OVLIB_MIRROR to a directory that holds it")
        name = hashlib.sha256(repr((str(cohort), parameters)).encode()).hexdigest()[:8]
        out = shared_cache.parent / "notebooks" / f"{number}-{name}"
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out.with_suffix(".lock")), offline_environment(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(scheduler, "execute_notebook", partial(execute_with_probe, out / "probe.json"))
            if not (out / "passed").exists():
                assert reproduce_papers([cohort], "smoke", [number], out, parameters=parameters) == 0
                (out / "passed").touch()
        return NotebookRun(next(out.glob("*/items")).parent)

    return run
