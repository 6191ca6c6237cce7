"""A table of ratings: one row per case and one column per rater."""

import re
from collections import Counter
from itertools import compress
from pathlib import Path

import pandas as pd

from ovlib._utils.text import normalize_text
from ovlib.cohorts import rating_layouts, tables
from ovlib.cohorts.rating_layouts import ID_NAME, LAYOUT_ADVICE, REFERENCE_NAME, are_unique, matches_name
from ovlib.cohorts.tables import Rows, Table, normalize_number
from ovlib.errors import InputError
from ovlib.stats.kappa import MAX_RATERS

COMMENT_NAME = re.compile("(note|comment|remark)s?")
SUMMARY_NAME = re.compile("(grand)?totals?|sum|mean|average|median|count")

Columns = dict[str, list[str]]


def read_ratings(path: str | Path) -> pd.DataFrame:
    """Read a table of categorical ratings in one of the layouts of docs/formats.md.

    Parameters
    ----------
    path : str or Path
        A CSV, TSV or XLSX file.

    Returns
    -------
    DataFrame of str, shape (n_cases, n_raters)
        Indexed by case ID, or by row number if there are no IDs. Missing ratings are NA. Unrated cases and
        reference diagnoses are excluded; `attrs["notes"]` lists the latter, and any change of layout.

    Raises
    ------
    InputError
        If the table is unreadable or ambiguous, or has fewer than two raters.
    """
    path = Path(path)
    table = tables.read_table(path, _find_header, "the names of at least two raters")
    try:
        table = rating_layouts.restore_row_name_column(table)
        messages = {row: table.get_overflow_message(row) for row in table.rows}
        if errors := [f"row {row}: {message}" for row, message in messages.items() if message]:
            raise InputError("\n".join(errors[:3]))
        return _parse_ratings(*rating_layouts.convert_layout(table))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _find_header(rows: Rows) -> int | None:
    """Return the first row that names every mostly filled column, except possibly the ID column."""
    filled = {row: {index for index, cell in enumerate(cells) if cell} for row, cells in rows.items()}
    candidates = [row for row in rows if len(filled[row]) > 1]
    counts = Counter(column for row in candidates for column in filled[row])
    used_columns = sorted(column for column, count in counts.items() if 2 * count > len(candidates))
    header = next((row for row in candidates if filled[row].issuperset(used_columns[1:])), None)
    if header is None:
        return None
    # If that row holds ratings and its predecessor is one cell shorter, the latter is R's short header.
    ratings = {cell for row in candidates if row > header for cell in rows[row][1:]}
    is_data = rows[header][-1] in ratings and not matches_name(ID_NAME, rows[header][0])
    has_short_header = header - 1 in candidates and filled[header - 1] == set(used_columns[:-1])
    return header - 1 if is_data and has_short_header else header


def _parse_ratings(table: Table, notes: list[str]) -> pd.DataFrame:
    columns = _get_columns(table)
    id_names = [name for name in columns if matches_name(ID_NAME, name)]
    references = [name for name in columns if matches_name(REFERENCE_NAME, name)]
    if len(columns) - len(id_names) == 2:  # one rater against the reference is the only possible comparison
        notes += [f"Column {name!r} is compared with the only other rater." for name in references]
        references = []
    notes += [
        f"Column {name!r} is read as a reference and left out of every kappa. Rename it if it is a rater."
        for name in references
    ]
    others = {name: cells for name, cells in columns.items() if name not in (*id_names, *references)}
    others = {name: cells for name, cells in _normalize_categories(others).items() if any(cells)}
    ids = id_names + [name for name in others if _is_id_column(name, others)]
    raters = {name: cells for name, cells in others.items() if name not in ids}
    if len(raters) < 2:
        found = f"only {next(iter(raters))!r} has any" if raters else "none has any"
        raise InputError(f"at least two columns need ratings, each a category such as a grade, but {found}")
    if len(raters) > MAX_RATERS:
        raise InputError(f"the table has {len(raters):,} raters, but the limit is {MAX_RATERS:,}")
    rating_layouts.reject_counts_table(raters)
    categories = set().union(*raters.values())
    for first, second in tables.find_equal_numbers(categories):
        raise InputError(f"{first!r} and {second!r} are equal as numbers. Use one spelling, or rename one")
    if not id_names and not categories.isdisjoint(map(normalize_number, raters)):
        raise InputError("the header row contains ratings. Name every column: `case`, then the raters")

    is_rated = [any(ratings) for ratings in zip(*raters.values(), strict=True)]
    row_numbers = list(compress(table.rows, is_rated))
    raters = {name: list(compress(cells, is_rated)) for name, cells in raters.items()}
    _check_raters(raters, row_numbers, has_ids=bool(ids))
    index = _build_index({name: list(compress(columns[name], is_rated)) for name in ids}, raters, row_numbers)
    ratings = pd.DataFrame(raters, index, dtype="string").replace("", pd.NA)
    ratings.attrs["notes"] = notes
    return ratings


def _get_columns(table: Table) -> Columns:
    if len(table.header) > 2 * MAX_RATERS:
        raise InputError(f"the table exceeds the limit of {MAX_RATERS:,} raters. {LAYOUT_ADVICE}")
    columns: Columns = {}
    seen_names = set()
    for index, name in enumerate(table.header):
        cells = table.get_column(index)
        if not any(cells) or matches_name(COMMENT_NAME, name):
            continue
        if not name and columns:
            raise InputError(f"column {index + 1} has no name. Add its rater's name, or remove it")
        if normalize_text(name) in seen_names:
            raise InputError(f"two columns are named {name!r}. Each rater needs a unique name")
        if matches_name(SUMMARY_NAME, name):
            raise InputError(f"column {name!r} is a summary. Remove it, or rename it if it is a rater")
        columns[name] = cells
        seen_names.add(normalize_text(name))
    return columns


def _normalize_categories(columns: Columns) -> Columns:
    """Unify the spellings of each category, and replace missing ratings with ""."""
    values = [normalize_number(cell) for cells in columns.values() for cell in cells]
    missing = tables.find_missing_values(values)
    spellings = tables.unify_spellings(value for value in values if value not in missing)
    return {name: [spellings.get(normalize_number(cell), "") for cell in columns[name]] for name in columns}


def _count_columns_by_value(columns: Columns) -> Counter[str]:
    return Counter(value for cells in columns.values() for value in set(cells))


def _has_unshared_values(cells: list[str], column_counts: Counter[str]) -> bool:
    """Return whether most values of `cells` occur in no other column."""
    values = [cell for cell in cells if cell]
    unshared = [cell for cell in values if column_counts[cell] == 1]
    return len(unshared) == len(values) or (2 * len(unshared) > len(values) and len(set(unshared)) > 2)


def _is_id_column(name: str, columns: Columns) -> bool:
    """Return whether the column's values are unique, and too many to be categories or unlike the raters'."""
    values = [cell for cell in columns[name] if cell]
    if not are_unique(values) or any(sum(map(bool, cells)) > len(values) for cells in columns.values()):
        return False
    if len(values) > 20:
        return True
    return len(values) > 4 and _has_unshared_values(values, _count_columns_by_value(columns))


def _check_raters(raters: Columns, row_numbers: list[int], has_ids: bool) -> None:
    advice = "If it contains case IDs, name it `case`; if it is a rater, add a `case` column"
    column_counts = _count_columns_by_value(raters)
    for name, cells in raters.items():
        if not has_ids and are_unique(cells):
            raise InputError(f"column {name!r} could be a rater or the case IDs. {advice}")
        for row, cell in zip(row_numbers, cells, strict=True):
            if tables.SPREADSHEET_ERROR.fullmatch(cell):
                raise InputError(f"row {row}: {name!r} has the spreadsheet error {cell}. Correct the cell")
        if _has_unshared_values(cells, column_counts):
            raise InputError(
                f"column {name!r} has values that the raters do not share, such as {max(cells)!r}. "
                "Remove it, name it `case` if it contains case IDs, name it `rater` if the table is in long "
                "format, or use the same categories throughout"
            )
    first, *rest = zip(*raters.values(), strict=True)
    later_values = set().union(*rest) - {""}
    is_first_row_text = all(cell and not cell.isdigit() for cell in first)
    if is_first_row_text and later_values and all(map(str.isdigit, later_values)):
        raise InputError(f"row {row_numbers[0]} is probably a second header. Keep one header row")


def _build_index(ids: Columns, raters: Columns, row_numbers: list[int]) -> pd.Index:
    if not ids:
        return pd.Index([str(row) for row in row_numbers], name="row")
    categories = set().union(*raters.values())
    unique = [name for name, cells in ids.items() if are_unique(cells)]
    for name, cells in ids.items():
        if name not in unique and {normalize_number(cell) for cell in cells} <= categories and unique:
            raise InputError(f"column {name!r} is named like an ID but contains ratings. Rename or remove it")
    key_names = [name for name in unique if name][:1] or unique[:1] or list(ids)
    cases = ["/".join(filter(None, parts)) for parts in zip(*(ids[name] for name in key_names), strict=True)]
    first_rows: dict[str, int] = {}
    errors = []
    for row, case in zip(row_numbers, cases, strict=True):
        if not case:
            errors.append(f"row {row}: there are ratings but no case ID")
        elif matches_name(SUMMARY_NAME, case):
            errors.append(f"row {row}: {case!r} is a summary, not a case. Remove the row")
        elif first_rows.setdefault(case, row) != row:
            errors.append(f"row {row}: case {case!r} is also in row {first_rows[case]}. {LAYOUT_ADVICE}")
    if errors:
        raise InputError("\n".join([f"the case IDs are read from {'/'.join(key_names)!r}", *errors[:3]]))
    return pd.Index(cases, name="/".join(key_names) or "case")
