"""Reading CSV, TSV and XLSX tables as text, with the row numbers that a spreadsheet shows."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from ovlib._utils.text import normalize_text
from ovlib.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_ROWS = 200_000
MAX_CELLS = 20_000_000
MAX_BYTES = 200_000_000  # of a workbook after decompression
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # a short table cannot distinguish more code pages
DELIMITERS = "\t;|,"  # ties resolve to the first, since commas also occur in numbers and in prose
HEADER_SEARCH_ROWS = 100
DELIMITER_SEARCH_ROWS = 1000
MISSING_VALUE = re.compile(
    r"|n[/.]?a\.?|#n/a|<na>|nan|null|\\n|\?+|\.|'?--+"
    r"|\[(not [a-z ]+|unknown|discrepancy|pending)\]"  # TCGA's clinical tables
)
SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|DIV/0|SPILL)!)")
DASHES = frozenset("-\u2013\u2014\u2212")

# Keyed by the row number that a spreadsheet shows, without blank rows or trailing blank cells.
Rows = dict[int, list[str]]
HeaderFinder = Callable[[Rows], int | None]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Rows  # each at least as long as the header

    def get_column(self, index: int) -> list[str]:
        return [cells[index] for cells in self.rows.values()]

    def get_overflow_message(self, row_number: int) -> str:
        """Return an error message if the row is longer than the header (shifted cells), or else ""."""
        extra_cells = [cell for cell in self.rows[row_number][len(self.header) :] if cell]
        advice = "The header is too short: name the column, or quote text that contains the delimiter"
        return f"{extra_cells[0]!r} is beyond the last column. {advice}" if extra_cells else ""


def read_table(path: Path, find_header: HeaderFinder, expected_header: str) -> Table:
    """Read the rows below the header that `find_header` selects. `expected_header` is for error messages."""
    if not path.is_file():
        raise InputError(f"{path} is a directory, not a table" if path.is_dir() else f"{path} does not exist")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} has the unsupported format {path.suffix}. Save the table as XLSX or CSV.")
    try:
        _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        rows = _read_workbook(path, find_header) if is_workbook else _read_text(path, find_header)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not rows:
        raise InputError(f"{path} is empty")
    header_row = find_header(_get_first_rows(rows))
    if header_row is None:
        first_row = ", ".join(next(iter(rows.values())))
        raise InputError(f"{path} has no header row with {expected_header}. It begins: {first_row[:200]!r}")
    header = rows[header_row]
    body = {row: cells for row, cells in rows.items() if row > header_row and cells != header}
    if not body:
        raise InputError(f"{path} has no rows below its header, which is row {header_row}")
    _check_limit(path, len(body), MAX_ROWS, "rows")
    _check_limit(path, len(body) * len(header), MAX_CELLS, "cells")
    return Table(header, {row: cells + [""] * (len(header) - len(cells)) for row, cells in body.items()})


def normalize_column_name(name: str) -> str:
    """Remove case, spacing and punctuation, so that `Slide ID`, `slide-id` and `slide_id` are equal."""
    # `Pt #` is an ID, whereas `pT` is a tumor stage.
    name = re.sub(r"^pt\W*#$", "pt no", normalize_text(name))
    return re.sub(r"[\W_]+", "", name)


def normalize_number(text: str) -> str:
    """Convert `3.0` and `3,00` to `3`, and `2,5` to `2.5`. `1.10` is kept: as a code it is not `1.1`."""
    if re.fullmatch(r"-?\d(\.\d+)?E[+-]\d\d", text):  # a spreadsheet's scientific format
        return f"{float(text):.15g}"
    match = re.fullmatch(r"(-?\d+)[.,](?:0*|(\d+))", text)
    return ".".join(filter(None, match.groups())) if match else text


def normalize_value(text: str) -> str:
    """Return a key under which equivalent spellings of a category or number are equal."""
    return normalize_text(normalize_number(text))


def find_equal_numbers(values: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs of distinct `values` that are equal as numbers, such as `1.1` and `1.10`."""
    first_values: dict[float, str] = {}
    numbers = [value for value in sorted(set(values)) if re.fullmatch(r"-?\d+(\.\d+)?", value)]
    return [(first, x) for x in numbers if (first := first_values.setdefault(float(x), x)) != x]


def find_missing_values(values: Iterable[str]) -> set[str]:
    """Return the `values` that are missing-value markers. On a scale such as -, +, ++ a dash is not one."""
    distinct = set(values)
    markers = {value for value in distinct if MISSING_VALUE.fullmatch(normalize_text(value))}
    if any(value.endswith("+") for value in distinct):
        return markers - {"--", "---"}
    return markers | (distinct & DASHES)


def unify_spellings(values: Iterable[str]) -> dict[str, str]:
    """Map each value to the most frequent one that equals it after `normalize_text`, ignoring a final dot."""
    by_frequency = [value for value, _ in Counter(values).most_common()]
    spellings: dict[str, str] = {}
    return {value: spellings.setdefault(normalize_text(value).rstrip("."), value) for value in by_frequency}


def _check_limit(path: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{path} has more than {limit:,} {unit}, which is the limit for a table")


def _get_first_rows(rows: Rows) -> Rows:
    return dict(islice(rows.items(), HEADER_SEARCH_ROWS))


def _clean_records(path: Path, records: Iterable[Iterable[str]]) -> Rows:
    rows, cell_count = {}, 0
    for row_number, record in enumerate(records, 1):
        cells = [cell.replace("\ufeff", "").replace("\u200b", "").strip(" \x1a").strip() for cell in record]
        cell_count += len(cells)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[row_number] = cells
        _check_limit(path, len(rows) - HEADER_SEARCH_ROWS, MAX_ROWS, "rows")
        _check_limit(path, cell_count, MAX_CELLS, "cells")
    return rows


def _read_text(path: Path, find_header: HeaderFinder) -> Rows:
    decoded = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} is not a table in a known encoding. Save it as XLSX or as CSV in UTF-8.")

    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        """Return whether a header is found, and the number of delimiters in rows of the dominant width."""
        try:
            records = list(islice(_parse_records(path, text, delimiter, strict=False), DELIMITER_SEARCH_ROWS))
        except InputError:
            return False, 0
        widths = Counter(len(record) for record in records)
        regularity = max(((width - 1) * count for width, count in widths.items()), default=0)
        return find_header(_get_first_rows(_clean_records(path, records))) is not None, regularity

    return _clean_records(path, _parse_records(path, text, max(DELIMITERS, key=score_delimiter), strict=True))


def _parse_records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline=None)
    row_number = 1
    try:
        for record in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield record
            row_number += 1
    except csv.Error as error:
        raise InputError(f"{path}, row {row_number}: a quotation mark is misplaced ({error})") from error


def _read_workbook(path: Path, find_header: HeaderFinder) -> Rows:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_limit(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not used
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {}
            for sheet in workbook.worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs record incorrect dimensions
                    sheets[sheet.title] = _clean_records(path, (map(_format_cell, row) for row in sheet.rows))
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates the exceptions of its ZIP and XML parsers
        raise InputError(f"{path} is damaged, encrypted or not an XLSX workbook: {error}") from error
    tables = [name for name, rows in sheets.items() if find_header(_get_first_rows(rows)) is not None]
    if len(tables) > 1:
        raise InputError(f"{path} has several worksheets with a header ({', '.join(tables)}). Keep one.")
    return sheets[tables[0]] if tables else next(filter(None, sheets.values()), {})


def _format_cell(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float) and value == int(value):
        zeros = re.fullmatch("0+", cell.number_format or "")  # the format that shows 7 as 007
        return str(int(value)).zfill(len(zeros[0]) if zeros else 0)
    return "" if value is None else str(value)
