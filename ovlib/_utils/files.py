"""The cache and resource directories, atomic writes and file digests."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from platformdirs import user_cache_path

from ovlib.errors import InputError

PACKAGE_DIRECTORY = Path(__file__).parent.parent
PUBLIC_SECTION = "downloads"
MIN_DISK_MEMOIZED_BYTES = 1 << 22  # hashing a smaller file is faster than looking up its digest


def get_cache_directory(section: str = "") -> Path:
    """Create and return a directory of the cache. All sections but `PUBLIC_SECTION` are owner-only.

    They share one subdirectory, so that clearing the cache deletes none of a user's files.
    """
    root = Path(os.environ.get("OVLIB_CACHE") or user_cache_path("ovlib")).absolute() / "ovlib-store"
    root.mkdir(parents=True, exist_ok=True)
    if root.stat().st_mode & 0o066:  # a new or copied cache
        for directory in root.iterdir():
            _restrict_section(directory)
        _remove_permissions(root, 0o066)  # other users may traverse it, to reach the public section
    if section:
        (root / section).mkdir(parents=True, exist_ok=True)
        _restrict_section(root / Path(section).parts[0])
    return root / section


def _restrict_section(directory: Path) -> None:
    if directory.name != PUBLIC_SECTION:
        _remove_permissions(directory, 0o077)


def _remove_permissions(path: Path, mask: int) -> None:
    if (mode := path.stat().st_mode) & mask:
        try:
            path.chmod(mode & ~mask)
        except PermissionError as error:
            raise InputError(
                f"cannot make {path} owner-only: {error.strerror}. Set OVLIB_CACHE to your own directory"
            ) from error


def get_resource_directory(name: str) -> Path:
    """Return the `notebooks` or `data` directory: inside the package in a wheel, beside it in a checkout."""
    bundled = PACKAGE_DIRECTORY / name
    return bundled if bundled.is_dir() else PACKAGE_DIRECTORY.parent / name


def read_sources() -> dict[str, str]:
    """Return the text of each of ovlib's modules, keyed and sorted by its relative POSIX path."""
    paths = PACKAGE_DIRECTORY.rglob("[!.]*.py")
    names = sorted(path.relative_to(PACKAGE_DIRECTORY).as_posix() for path in paths)
    return {name: (PACKAGE_DIRECTORY / name).read_text("utf-8") for name in names}


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_file_digest(path: Path) -> str:
    """Return a file's SHA-256, memoized until its size, mtime or ctime changes."""
    stat = path.stat()
    return _get_memoized_digest(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=1 << 16)
def _get_memoized_digest(path: Path, size: int, mtime_ns: int, ctime_ns: int) -> str:
    if size < MIN_DISK_MEMOIZED_BYTES:
        return _hash_file(path)
    key = hashlib.sha256(repr((path, size, mtime_ns, ctime_ns)).encode()).hexdigest()
    entry = get_cache_directory("digests") / key
    if not (entry.exists() and re.fullmatch(rb"[0-9a-f]{64}", entry.read_bytes())):
        with write_atomically(entry) as temporary_path:
            temporary_path.write_text(_hash_file(path))
    return entry.read_text()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
