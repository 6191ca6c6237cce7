"""The layouts of a ratings table, converted to one row per case and one column per rater, or rejected."""

import re

import numpy as np

from ovlib._utils.text import format_truncated_list
from ovlib.cohorts import tables
from ovlib.cohorts.tables import Table, normalize_column_name, normalize_value, unify_spellings
from ovlib.errors import InputError

CASE_WORDS = "case|slide|patient|sample|specimen|biopsy|image|subject|item|accession|file|path|region|roi|wsi"
RATER_WORDS = "rater|reader|observer|annotator|pathologist|coder|judge|reviewer|grader|expert|doctor|worker"
RATING_WORDS = "rating|score|grade|label|diagnosis|dx|category|class|value|response|answer|annotation|result"
# These patterns match the result of `normalize_column_name`.
ID_NAME = re.compile(
    rf"({CASE_WORDS}|row|study|record|index|id|identifier|no|nr|num|number|name|code|unnamed\d+){{0,3}}"
)
CASE_NAME = re.compile(f"({CASE_WORDS}).*")
ROW_INDEX_NAME = re.compile(r"|row|index|unnamed\d+")
RATER_COLUMN_NAME = re.compile(f"({RATER_WORDS})s?(id|name|no|number)?|variable")
NUMBERED_RATER_NAME = re.compile(rf"({RATER_WORDS})(\d+|[a-z])|(r|obs|dr)\d+")
RATING_NAME = re.compile(f"({RATING_WORDS})s?")
REFERENCE_NAME = re.compile(
    "(ref|reference|(ground)?truth|gt|gold|true|correct|actual|final|consensus|majority|adjudicated)"
    f"(standard|vote)?({RATING_WORDS})?|(answer)?key|label|diagnosis"
)
LAYOUT_ADVICE = "Give one row per case and one column per rater, or the columns `case`, `rater` and `rating`"


def restore_row_name_column(table: Table) -> Table:
    """Complete a header that is one cell short, as R's `write.table` writes it."""
    width, rows = len(table.header) + 1, table.rows.values()
    if any(len(row) != width for row in rows):
        return table
    id_indexes = [0] + [index + 1 for index in _find_columns(table, ID_NAME)]
    is_long = bool(_find_columns(table, RATER_COLUMN_NAME))
    is_unique = [are_unique(table.get_column(index)) for index in id_indexes]
    if is_unique[0] and (is_long or len(is_unique) == 1 or any(is_unique[1:])):
        return Table(["", *table.header], table.rows)
    return table


def convert_layout(table: Table) -> tuple[Table, list[str]]:
    """Return the table with cases in rows and raters in columns, and notes on the conversion."""
    table = _drop_row_index(table)
    _reject_contingency_table(table)
    id_indexes = _find_columns(table, ID_NAME)
    raters = _find_columns(table, RATER_COLUMN_NAME)
    if raters and are_unique(table.get_column(raters[0])) and raters[0] == 0 and not id_indexes:
        return _transpose_table(table)
    if raters and _is_long_format(table, raters[0], id_indexes):
        return _pivot_long_table(table, raters[0], id_indexes)
    if not any(matches_name(CASE_NAME, table.header[index]) for index in [0, *id_indexes]):
        if all(matches_name(NUMBERED_RATER_NAME, name) for name in table.get_column(0)):
            return _transpose_table(table)
        names = [name for name in table.header[1:] if not matches_name(NUMBERED_RATER_NAME, name)]
        numbered = [name for name in names if re.search(r"\d", name)]
        if len(numbered) > len(table.rows) or sum(matches_name(CASE_NAME, name) for name in numbered) > 2:
            raise InputError(
                f"the raters seem to be in rows, and the cases ({format_truncated_list(numbered, 3)}) in "
                "columns. If so, name the first column `rater`; otherwise name it `case`"
            )
    return table, []


def reject_counts_table(raters: dict[str, list[str]]) -> None:
    """Raise `InputError` if the columns are counts or probabilities by category, whose row sums are fixed."""
    is_numeric = all(re.fullmatch(r"(\d+(\.\d+)?)?", cell) for cells in raters.values() for cell in cells)
    if not is_numeric or all(matches_name(NUMBERED_RATER_NAME, name) for name in raters):
        return
    values = np.array([[float(cell or 0) for cell in cells] for cells in raters.values()])
    case_count = values.shape[1]
    # Raters correlate positively, so the variance of their sum is at least the sum of their variances.
    has_zeros = any(cell == "0" for cells in raters.values() for cell in cells)
    max_ratio = 0.25 if has_zeros and case_count >= 10 else 1e-9
    if case_count < (3 if has_zeros else 5) or np.isin(values, (0, 1)).all():
        return
    if values.sum(axis=0).var() < max_ratio * values.var(axis=1).sum():
        raise InputError(
            f"this is a table of counts by category ({format_truncated_list(raters)}), with constant row "
            f"sums and no rater identities. {LAYOUT_ADVICE}. If these are raters, name them rater1, rater2..."
        )


def are_unique(cells: list[str]) -> bool:
    """Return whether all `cells` are non-empty and distinct."""
    return all(cells) and len(set(cells)) == len(cells)


def matches_name(pattern: re.Pattern[str], name: str) -> bool:
    """Return whether the normalized column `name` matches `pattern`."""
    return bool(pattern.fullmatch(normalize_column_name(name)))


def _find_columns(table: Table, pattern: re.Pattern[str]) -> list[int]:
    return [index for index, name in enumerate(table.header) if matches_name(pattern, name)]


def _drop_row_index(table: Table) -> Table:
    """Remove the row numbers that pandas and R write, if another column identifies the cases."""
    case_id_indexes = set(_find_columns(table, CASE_NAME)) & set(_find_columns(table, ID_NAME))
    is_numbered = all(row[0].isdecimal() for row in table.rows.values())
    if case_id_indexes and is_numbered and matches_name(ROW_INDEX_NAME, table.header[0]):
        return Table(table.header[1:], {number: row[1:] for number, row in table.rows.items()})
    return table


def _reject_contingency_table(table: Table) -> None:
    row_names = {normalize_value(row[0]) for row in table.rows.values()}
    column_names = {normalize_value(name) for name in table.header[1:]}
    shared = row_names & column_names
    is_square = len(shared) >= max(2, len(row_names) - 1, len(column_names) - 1)
    if is_square and not matches_name(CASE_NAME, table.header[0]):
        names = format_truncated_list(sorted(shared))
        raise InputError(f"this is a contingency table: {names} name both rows and columns. {LAYOUT_ADVICE}")


def _transpose_table(table: Table) -> tuple[Table, list[str]]:
    header, *rows = map(list, zip(table.header, *table.rows.values(), strict=False))
    return Table(["case", *header[1:]], dict(enumerate(rows, 2))), ["Each row is read as one rater."]


def _is_long_format(table: Table, rater_index: int, id_indexes: list[int]) -> bool:
    """Return whether column `rater_index` holds raters' names, as opposed to one rater's ratings."""
    cases = [i for i in id_indexes if matches_name(CASE_NAME, table.header[i])] or id_indexes
    if not cases:
        return len(table.header) == 3 and bool(_find_columns(table, RATING_NAME))
    keys = list(zip(*map(table.get_column, cases), strict=True))
    return 4 * len(set(keys)) <= 3 * len(keys) and not are_unique(table.get_column(rater_index))


def _pivot_long_table(table: Table, rater_index: int, id_indexes: list[int]) -> tuple[Table, list[str]]:
    """Convert the long format, which has one row per rating."""
    header = table.header
    columns = [table.get_column(index) for index in range(len(header))]
    others = [i for i, cells in enumerate(columns) if i not in (rater_index, *id_indexes) and any(cells)]
    candidates = [i for i in others if matches_name(RATING_NAME, header[i])]
    ratings = [i for i in candidates if not matches_name(REFERENCE_NAME, header[i])] or candidates or others
    cases = [i for i in id_indexes if not are_unique(columns[i])] or [i for i in others if i not in ratings]
    if len(ratings) != 1 or len(cases) == 0:
        raise InputError("in long format, the columns are ambiguous. Name them `case`, `rater` and `rating`")
    missing = tables.find_missing_values(columns[ratings[0]])
    rater_names = unify_spellings(filter(None, columns[rater_index]))
    case_ids = unify_spellings(cell for index in cases for cell in columns[index])
    records: dict[tuple[str, ...], dict[str, str]] = {}
    first_rows: dict[tuple[str, ...], int] = {}
    for row_number, row in table.rows.items():
        case, rating = tuple(case_ids[row[index]] for index in cases), row[ratings[0]]
        if rating in missing:
            continue
        if not (all(case) and row[rater_index]):
            raise InputError(f"row {row_number}: in long format, every rating needs a case and a rater")
        rater = rater_names[row[rater_index]]
        if rater in records.setdefault(case, {}):
            raise InputError(
                f"row {row_number}: rater {rater!r} has already rated case {'/'.join(case)!r}. "
                "In long format, keep one row per case and rater"
            )
        records[case][rater] = rating
        first_rows.setdefault(case, row_number)
    raters = list(dict.fromkeys(rater_names[name] for name in columns[rater_index] if name))
    if len(records) * len(raters) > tables.MAX_CELLS:
        raise InputError(f"the table of cases by raters exceeds the limit of {tables.MAX_CELLS:,} cells")
    rows = {first_rows[c]: ["/".join(c), *(records[c].get(name, "") for name in raters)] for c in records}
    note = (
        f"Read as long format: cases from {'/'.join(header[i] for i in cases)!r}, "
        f"raters from {header[rater_index]!r} and ratings from {header[ratings[0]]!r}."
    )
    if unused := [header[i] for i in others if i not in (*ratings, *cases)]:
        note += f" Columns that are not used: {format_truncated_list(unused, 10)}."
    return Table(["case", *raters], rows), [note]
