"""Importing this module moves Numba's cache of ovlib's functions, and of no others, into ovlib's cache.

Numba numbers its cache files without a lock, so two CPU types that share a directory can load each other's
code. ovlib's modules import `njit` from here.
"""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Self

import numba
from llvmlite import binding
from numba import njit
from numba.core import caching, codegen, config

from ovlib._utils.files import PACKAGE_DIRECTORY, get_cache_directory, read_sources
from ovlib.errors import InputError

__all__ = ["njit"]


def _compute_build_key() -> str:
    """Hash the CPU type and all sources that use Numba, which itself ignores edits to a callee's file."""
    host = binding.get_process_triple(), binding.get_host_cpu_name(), codegen.get_host_cpu_features()
    sources = [source for source in read_sources().values() if "njit" in source or "numba" in source]
    key = host, config.CPU_NAME, config.CPU_FEATURES, numba.__version__, str(PACKAGE_DIRECTORY), sources
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


@cache
def _create_cache_directory() -> Path:
    """Create a directory in `NUMBA_CACHE_DIR` or ovlib's cache, or a temporary one if that is read-only."""
    try:
        root = Path(config.CACHE_DIR, "ovlib") if config.CACHE_DIR else get_cache_directory("numba")
        directory = root.absolute() / _compute_build_key()
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError, InputError:
        directory = Path(tempfile.mkdtemp(prefix="ovlib-numba-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


class _CacheLocator(caching.UserProvidedCacheLocator):
    def get_cache_path(self) -> str:
        return str(_create_cache_directory() / Path(self._py_file).parent.relative_to(PACKAGE_DIRECTORY))

    @classmethod
    def from_function(cls, py_func: Callable, py_file: str) -> Self | None:
        return cls(py_func, py_file) if Path(py_file).is_relative_to(PACKAGE_DIRECTORY) else None


caching.CacheImpl._locator_classes.insert(0, _CacheLocator)
