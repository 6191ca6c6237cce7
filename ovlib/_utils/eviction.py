"""The cache's size limit. Entries that take the least time per byte to recompute are evicted first."""

import atexit
import math
import os
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from filelock import FileLock

from ovlib._utils.files import get_cache_directory
from ovlib.errors import InputError

DEFAULT_LIMIT_GB = 20
# In order of eviction. The other sections hold cohorts' files, which a running study refers to by path.
EVICTABLE_SECTIONS = ("tiled", "scans", "features", "dictionaries", "models", "results")
STALE_SECONDS = 30 * 24 * 3600  # an entry that was not read for this long precedes all others
CHECKS_PER_LIMIT = 20  # listing the cache is slow, so it is done after each twentieth of the limit is written
KEEP_SUFFIX = ".keep"  # of an empty file that marks features as needed beyond one cross-validation

_LOCK = threading.Lock()
_RETAINED: WeakKeyDictionary[threading.Thread, Path] = WeakKeyDictionary()
_unchecked_bytes: dict[Path, int] = {}  # written by this process since the last check, by cache directory


def get_limit_bytes() -> float:
    """Return `OVLIB_CACHE_LIMIT_GB` in bytes."""
    setting = os.environ.get("OVLIB_CACHE_LIMIT_GB", "").strip() or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(setting) > 0:
            return float(setting) * 1e9
    raise InputError(f"OVLIB_CACHE_LIMIT_GB must be a positive number or inf, got {setting!r}")


def retain_entry(path: Path) -> None:
    """Exempt `path` from the limit, until this thread retains another or ends."""
    with _LOCK:
        _RETAINED[threading.current_thread()] = path


def record_write(byte_count: int) -> None:
    """Account for a new entry, and evict others if the cache may exceed its limit."""
    root, limit = get_cache_directory(), get_limit_bytes()
    with _LOCK:
        _unchecked_bytes[root] = _unchecked_bytes.get(root, 0) + byte_count
        if _unchecked_bytes[root] > limit / CHECKS_PER_LIMIT:
            _unchecked_bytes[root] = 0
            _evict_entries(root, limit, {path for thread, path in _RETAINED.items() if thread.is_alive()})


@atexit.register
def enforce_limit() -> None:
    """Evict entries, retained ones included, from each cache that this process has written to."""
    with suppress(InputError):
        for root in list(_unchecked_bytes):
            _evict_entries(root, get_limit_bytes(), set())


def discard_fold_features(start_time: float) -> None:
    """Delete the features written since `start_time` that served only to compute cached fold results."""
    for path in get_cache_directory("features").glob("[!.]*.zip"):
        with suppress(OSError):
            if path.stat().st_mtime >= start_time and not path.with_suffix(KEEP_SUFFIX).exists():
                path.unlink()


def _evict_entries(root: Path, limit: float, retained: set[Path]) -> None:
    if math.isinf(limit):
        return
    entries = []
    for rank, section in enumerate(EVICTABLE_SECTIONS):
        for entry in os.scandir(root / section) if (root / section).is_dir() else []:
            with suppress(FileNotFoundError):  # another process may evict it meanwhile
                stat = entry.stat()
                last_use = max(stat.st_atime, stat.st_mtime)
                is_recent = time.time() - last_use < STALE_SECONDS
                is_incomplete = is_recent and entry.name.startswith(".partial-")
                if entry.name.endswith((".zip", ".tif")) and not (is_incomplete or Path(entry) in retained):
                    entries.append((is_recent, rank, last_use, Path(entry), stat.st_size))
    excess = sum(size for *_, size in entries) - limit
    for *_, path, size in sorted(entries):
        if excess <= 0:
            break
        # A tiled copy is locked while it is verified and opened. `Timeout` is an `OSError`.
        lock = FileLock(path.with_suffix(".lock"), timeout=0) if path.suffix == ".tif" else nullcontext()
        with suppress(OSError), lock:
            path.unlink(missing_ok=True)
            excess -= size
            path.with_suffix(KEEP_SUFFIX).unlink(missing_ok=True)
