"""A disk cache, keyed by a hash of each value's inputs, ovlib's source code and the library versions."""

import shutil
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from ovlib._utils import serialization
from ovlib._utils.eviction import record_write
from ovlib._utils.files import get_cache_directory, read_sources, write_atomically
from ovlib._utils.parallel import is_job_cancelled
from ovlib.errors import InputError

# The required libraries that compute values. An estimator reports optional ones in `describe_runtime`.
LIBRARIES = (
    *("numpy", "scipy", "pandas", "sklearn", "statsmodels", "numba", "llvmlite"),
    *("cv2", "PIL", "skimage", "openslide", "pyvips", "tifffile", "imagecodecs", "h5py"),
)
UNHASHED_PACKAGES = ("plots/", "notebook/", "report/", "cli/")  # they compute no cached value
TRANSIENT_SECTION = "transient"
TRANSIENT_MAX_AGE_SECONDS = 24 * 3600


@cache
def get_versions() -> dict[str, str]:
    """Return the digest of ovlib's source and the versions of `LIBRARIES`, which every cache key includes."""
    sources = {name: text for name, text in read_sources().items() if not name.startswith(UNHASHED_PACKAGES)}
    modules = {name: import_module(name) for name in LIBRARIES}
    return {
        "ovlib": serialization.compute_digest(sources),
        **{name: module.__version__ for name, module in modules.items()},
        "libopenslide": modules["openslide"].__library_version__,
        "libvips": ".".join(str(modules["pyvips"].version(part)) for part in range(3)),
    }


def get_cache_path(section: str, *key: Any) -> Path:
    """Return an entry's path. If `key` includes a `TransientKey`, the entry is deleted with that object."""
    name = serialization.compute_digest((get_versions(), key))
    owner = next((part for part in (*key, name) if isinstance(part, serialization.TransientKey)), None)
    directory = get_cache_directory(section) if owner is None else _get_transient_directory(owner)
    return directory / f"{name[:40]}.zip"


def _get_transient_directory(owner: serialization.TransientKey) -> Path:
    section = get_cache_directory(TRANSIENT_SECTION)
    directory = section / str(owner)  # a plain copy, so that the path does not keep `owner` alive
    if not hasattr(owner, "finalizer"):
        owner.finalizer = weakref.finalize(owner, shutil.rmtree, directory, ignore_errors=True)
        for other_directory in section.iterdir():  # a killed process runs no finalizer
            with suppress(FileNotFoundError):
                if time.time() - other_directory.stat().st_mtime > TRANSIENT_MAX_AGE_SECONDS:
                    shutil.rmtree(other_directory, ignore_errors=True)
    return directory


def read_entry(path: Path) -> Any:
    """Return the cached value, or None if the entry is missing or corrupt."""
    try:
        return serialization.load(path)
    except InputError:
        return None


def write_entry(path: Path, value: Any) -> None:
    with write_atomically(path) as temporary_path:
        serialization.dump(value, temporary_path)
        byte_count = temporary_path.stat().st_size
    record_write(byte_count)


def get_or_compute[Value](path: Path, compute: Callable[[], Value]) -> Value:
    """Return the cached value, or compute and store it. A file lock prevents concurrent computation."""
    if path.parent.parent.name == TRANSIENT_SECTION:  # from code outside ovlib: never reused
        return compute()
    if (value := read_entry(path)) is None:
        with FileLock(path.with_suffix(".lock")):
            if (value := read_entry(path)) is None:
                value = compute()
                if not is_job_cancelled():  # its BLAS thread limit has ended, so it may round differently
                    write_entry(path, value)
    return value


def measure_usage() -> pd.DataFrame:
    """Return the file count and the size in megabytes of each section of the cache."""
    rows = {}
    for section in sorted(path for path in get_cache_directory().iterdir() if path.is_dir()):
        sizes = [path.stat().st_size for path in section.rglob("*") if path.is_file()]
        rows[section.name] = len(sizes), round(sum(sizes) / 1e6, 1)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["files", "MB"])


def clear_cache() -> None:
    shutil.rmtree(get_cache_directory())
