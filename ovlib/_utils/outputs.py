"""Writing output files atomically, without overwriting a file that the user created or modified."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ovlib._utils.files import compute_file_digest, write_atomically
from ovlib._utils.text import format_truncated_list
from ovlib.errors import InputError

CHECKSUM_FILE = ".ovlib-written"  # the digest and name of each file that ovlib wrote in a directory
CHECKSUM_ENTRY = re.compile(r'([0-9a-f]{64}) ("(?:[^"\\\n]|\\.)*")\n')  # a truncated entry does not match
FORMULA_PREFIX = re.compile(r"[\t\r]|\s*[=+\-@]")
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?"
# A number with an optional confidence interval. It references no cell or function, so it needs no escaping.
NUMERIC_CELL = re.compile(rf"{NUMBER}( \({NUMBER} to {NUMBER}\))?")


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise `InputError` unless each path is unused or an unmodified output. Call it before long jobs."""
    user_files = []
    for path in map(Path, paths):
        ancestor = next(parent for parent in path.absolute().parents if parent.exists())
        if not ancestor.is_dir():
            raise InputError(f"{ancestor} is a file, not a directory; choose another output directory")
        if path.is_dir():
            raise InputError(f"output path {path} is a directory, expected a file; choose another name")
        if path.is_symlink() or (path.exists() and not is_unmodified_output(path)):
            user_files.append(path)
    if user_files:
        raise InputError(
            "will not replace files that ovlib did not write, or that were modified since: "
            f"{format_truncated_list(user_files)}. Move or delete them, or choose another output path"
        )


def is_unmodified_output(path: Path) -> bool:
    """Return whether ovlib wrote `path` and its content is unchanged."""
    digests = _read_checksums(path.parent).get(path.name)
    return digests is not None and path.is_file() and compute_file_digest(path) in digests


def list_outputs(directory: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the files matching the glob `patterns` that ovlib wrote, modified or not."""
    paths = sorted(path for pattern in patterns for path in directory.glob(pattern))
    return [path for path in paths if path.name in _read_checksums(path.parent)]


def record_output(source: Path, target: Path) -> None:
    """Record `source`'s digest for `target`. Call it before the rename, so a kill in between is harmless."""
    with target.with_name(CHECKSUM_FILE).open("a", encoding="ascii", newline="") as file:
        file.write(f"{compute_file_digest(source)} {json.dumps(target.name)}\n")


@contextmanager
def write_output(path: Path) -> Iterator[Path]:
    """Like `write_atomically`, but check that `path` is replaceable and record its digest."""
    path = Path(path)
    check_replaceable([path])
    with write_atomically(path) as temporary_path:
        yield temporary_path
        check_replaceable([path])  # it may have been modified during the block
        record_output(temporary_path, path)


def _read_checksums(directory: Path) -> dict[str, set[str]]:
    """Return the recorded digests of each file name in `directory`."""
    if not (path := directory.absolute() / CHECKSUM_FILE).is_file():
        return {}
    stat = path.stat()
    return _parse_checksums(path, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=64)
def _parse_checksums(path: Path, size: int, ctime_ns: int) -> dict[str, set[str]]:
    digests: dict[str, set[str]] = {}
    for digest, name in CHECKSUM_ENTRY.findall(path.read_text(encoding="ascii", errors="replace")):
        digests.setdefault(json.loads(name), set()).add(digest)
    return digests


def read_json(path: Path) -> dict[str, Any]:
    """Return the object that `write_json` wrote, or an empty dict if the file is missing or modified."""
    return json.loads(path.read_text(encoding="utf-8")) if is_unmodified_output(path) else {}


def write_text(text: str, path: Path) -> None:
    with write_output(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(value: Any, path: Path) -> None:
    """Write strict JSON: NumPy and pandas values become built-in types, and NaN becomes null."""
    write_text(json.dumps(_convert_to_json_types(value), indent=1, allow_nan=False) + "\n", path)


def write_csv(frame: pd.DataFrame, path: Path, index: bool = False) -> None:
    """Write `frame`, prefixing an apostrophe to text that a spreadsheet would evaluate as a formula."""
    frame = frame.rename(index=_escape_formula, columns=_escape_formula)
    frame = frame.rename_axis(index=_escape_formula, columns=_escape_formula)
    for column_index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            frame.isetitem(column_index, frame.iloc[:, column_index].astype(object).map(_escape_formula))
    with write_output(path) as temporary_path:
        # With CRLF, a field that has either character is quoted. File names may have undecodable bytes.
        frame.to_csv(temporary_path, index=index, lineterminator="\r\n", errors="backslashreplace")


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and FORMULA_PREFIX.match(value) and not NUMERIC_CELL.fullmatch(value)
    return f"'{value}" if is_formula else value


def _convert_to_json_types(value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series):
        value = value.to_dict()
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_types(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def check_output_command(output_directory: Path, command: str) -> None:
    """Raise `InputError` if `evaluate` would replace the `predictions.csv` of `predict`, or vice versa."""
    if (table := output_directory / "predictions.csv").exists():
        writer = "evaluate" if "fold" in pd.read_csv(table, nrows=0) else "predict"
        if writer != command:
            raise InputError(f"{output_directory} has results of `ovlib {writer}`; choose another --out")
