"""Transactions on an output directory: lock it, write results to a staging directory, then commit them."""

import filecmp
import json
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from ovlib._utils.files import write_atomically
from ovlib._utils.outputs import CHECKSUM_FILE, check_replaceable, record_output
from ovlib.errors import InputError

STAGING_DIRECTORY = ".ovlib-staging"
JOURNAL_FILE = f"{STAGING_DIRECTORY}/journal.json"  # the renames of the commit in progress
ARCHIVE_DIRECTORY = "earlier"


@contextmanager
def lock_output(lock_path: Path, output: Path) -> Iterator[None]:
    """Hold `lock_path`, or raise `InputError` if another run is writing to `output`.

    The lock file is removed afterwards, and so are the directories created for it if they are empty.
    """
    check_replaceable(
        [lock_path.with_name(STAGING_DIRECTORY) / "any"]
    )  # raises if a parent directory is a file
    created_directories = [directory for directory in lock_path.absolute().parents if not directory.exists()]
    try:
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing to {output}; wait for it or change --out") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()
                for directory in created_directories:
                    directory.rmdir()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`, and discard uncommitted results on entry (after a killed run) and on exit."""
    with lock_output(directory / ".ovlib-lock", directory):
        _discard_uncommitted_files(directory)
        try:
            yield
        finally:
            _discard_uncommitted_files(directory)


def make_staging_path(directory: Path) -> Path:
    """Return a unique path, whose files `commit_outputs` moves to the same relative paths in `directory`."""
    return directory / STAGING_DIRECTORY / uuid.uuid4().hex


def make_archive_path(directory: Path, command: str) -> Path:
    return directory / ARCHIVE_DIRECTORY / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{command}"


def is_reproduced(directory: Path, staging: Path, paths: Iterable[Path]) -> bool:
    """Return whether `staging` has an identical copy of each of the `paths` that exists in `directory`."""
    names = [path.relative_to(directory) for path in paths if path.exists()]
    return filecmp.cmpfiles(directory, staging, names, shallow=False)[0] == names


def commit_outputs(directory: Path, staging: Path, superseded: Iterable[Path], archive: Path | None) -> None:
    """Replace the `superseded` files of the locked `directory` by the files in `staging`.

    Superseded files are moved to `archive`, or deleted if that is None. All are moved out before any new file
    is moved in. The renames are journaled, so a commit that fails or is killed is rolled back.
    """
    staged = sorted(path for path in staging.rglob("*") if path.is_file() and path.name != CHECKSUM_FILE)
    incoming = {path: directory / path.relative_to(staging) for path in staged}
    affected = dict.fromkeys([*superseded, *incoming.values()])
    backup = archive or staging.with_suffix(".backup")
    outgoing = {path: backup / path.relative_to(directory) for path in affected if path.exists()}
    check_replaceable([*affected, *outgoing.values()])
    moves = [*outgoing.items(), *incoming.items()]
    for source, target in moves:
        target.parent.mkdir(parents=True, exist_ok=True)
        record_output(source, target)
    journal = [[str(path.relative_to(directory)) for path in move] for move in moves]
    with write_atomically(directory / JOURNAL_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(journal))
    try:
        check_replaceable(affected)  # again, since hashing many files takes time
        for source, target in moves:
            source.rename(target)
        (directory / JOURNAL_FILE).unlink()
    finally:
        _roll_back_commit(directory)
    if archive and outgoing:
        print(f"The superseded results were moved to {archive}", file=sys.stderr)


def _roll_back_commit(directory: Path) -> None:
    """Undo the renames of an incomplete commit, if there is one."""
    if not (journal := directory / JOURNAL_FILE).exists():
        return
    for move in reversed(json.loads(journal.read_text())):
        source, target = (directory / name for name in move)
        if target.exists() and not source.exists():
            check_replaceable([target])
            target.rename(source)
    journal.unlink()


def _discard_uncommitted_files(directory: Path) -> None:
    _roll_back_commit(directory)
    shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
