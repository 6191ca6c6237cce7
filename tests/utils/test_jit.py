import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ovlib

PACKAGE = Path(ovlib.__file__).parent
SCRIPT = """
import numba, numpy
from ovlib.baselines.milboost import _assign_bins

@numba.njit(cache=True)
def get_user_value():
    return 1

assert _assign_bins(numpy.array([[1.2]]), numpy.eye(1)) == 1 == get_user_value()
print(_assign_bins.stats.cache_path, get_user_value.stats.cache_path, sep="\\n")
print(len(_assign_bins.stats.cache_hits))
"""


@pytest.fixture
def run_script(tmp_path, empty_cache):
    def run_with_environment(**variables):
        (tmp_path / "script.py").write_text(SCRIPT)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        command = [sys.executable, tmp_path / "script.py"]
        lines = subprocess.check_output(command, env=environment | variables, text=True).splitlines()
        return Path(lines[0]), Path(lines[1]), int(lines[2])

    return run_with_environment


def test_jit_cache_is_per_cpu_type_and_excludes_user_code(run_script, empty_cache, tmp_path):
    directory, user_directory, _ = run_script()
    assert directory.is_relative_to(empty_cache) and user_directory == tmp_path / "__pycache__"
    assert run_script(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")[0] != directory
    assert run_script() == (directory, user_directory, 1)
    assert run_script(NUMBA_CACHE_DIR=str(tmp_path / "numba"))[0].is_relative_to(tmp_path / "numba")


def test_jit_cache_falls_back_to_temporary_directory(run_script, tmp_path):
    assert not run_script(OVLIB_CACHE=str(tmp_path / "script.py" / "cache"))[0].exists()


def test_jit_cache_is_invalidated_by_edits_to_other_numba_modules(run_script, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "ovlib", ignore=shutil.ignore_patterns("__pycache__"))
    directory = run_script()[0]
    with (package / "_utils/jit.py").open("a") as file:
        file.write("EDITED = True\n")
    assert run_script()[0] != directory


def test_compiled_modules_import_njit_from_jit_module():
    for path in PACKAGE.rglob("*.py"):
        if "@njit" in (source := path.read_text("utf-8")):
            assert "from ovlib._utils.jit import njit" in source, path
