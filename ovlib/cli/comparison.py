"""`ovlib compare`: reading two evaluations' predictions, and testing their differences."""

import json
from pathlib import Path

import pandas as pd

from ovlib import stats
from ovlib._utils.text import normalize_text
from ovlib.cohorts.tables import Rows, normalize_column_name, normalize_number, read_table
from ovlib.errors import InputError

KEYS = ["repeat", "fold", "patient", "label", "bag"]
COLUMNS = [*KEYS[:-1], "predicted"]


def compare_evaluations(first: Path, second: Path) -> pd.DataFrame:
    """Return each metric's two values and their paired difference. The splits must be identical."""
    a, b = _read_predictions(first), _read_predictions(second)
    if len(unmatched := a[KEYS].merge(b[KEYS], "outer", indicator="side").query("side != 'both'")):
        repeat, fold, patient, label, _, side = unmatched.iloc[0]
        raise InputError(
            f"{first} and {second} were not evaluated on the same splits: only "
            f"{first if side == 'left_only' else second} tests patient {patient} as {label} in repeat "
            f"{repeat}, fold {fold}. Use the same cohort, --positive, --bag-by, --seed, --folds and --repeats"
        )
    classes, rows = sorted({*a["label"], *a["predicted"], *b["predicted"]}), {}
    for metric in stats.METRICS:
        values = [stats.estimate_contrast([table], [1], classes, metric).value for table in (a, b)]
        rows[metric] = (*values, *stats.estimate_paired_effect(a, b, classes, metric))
    return pd.DataFrame(rows, ["a", "b", "difference", "low", "high", "pvalue"]).T


def format_comparison_json(table: pd.DataFrame) -> str:
    """Return `table` as JSON by metric, with null for an undefined value."""
    rows = table.astype(object).where(table.notna(), None).to_dict("index")
    for row in rows.values():
        row["interval"] = [row.pop("low"), row.pop("high")]
    return json.dumps(rows, indent=1)


def _read_predictions(source: Path) -> pd.DataFrame:
    path, frame = read_prediction_table(source, COLUMNS, ["bag"])
    frame = frame if "bag" in frame else frame.assign(bag=frame["patient"])
    if len(incomplete := frame.index[(frame[COLUMNS] == "").any(axis=1)]):
        raise InputError(f"row {incomplete[0]} of {path} lacks one of {', '.join(COLUMNS)}")
    if len(duplicates := frame.index[frame.duplicated(["repeat", "bag"])]):
        raise InputError(f"row {duplicates[0]} of {path} tests a patient twice in one repeat")
    frame[KEYS[:2]] = frame[KEYS[:2]].map(normalize_number)
    # `write_csv` puts an apostrophe before a class such as `+`, but not within the name of its score column.
    frame[["label", "predicted"]] = frame[["label", "predicted"]].map(lambda name: name.removeprefix("'"))
    score_columns = {
        normalize_text(f"score {name}".replace("_", " ")): f"score_{name}" for name in frame["label"]
    }
    result = frame[[*COLUMNS, "bag"]].copy()
    for column in frame:
        if score_name := score_columns.get(normalize_text(column.replace("_", " "))):
            try:
                result[score_name] = pd.to_numeric(frame[column].str.replace(",", "."))
            except ValueError as error:
                raise InputError(f"the column {column} of {path} must hold numbers: {error}") from error
    return result


def read_prediction_table(
    source: Path, required: list[str], optional: list[str]
) -> tuple[Path, pd.DataFrame]:
    """Return the path of `predictions.csv`, given itself or its directory, and its cells as text."""

    def find_header(rows: Rows) -> int | None:
        return next(
            (n for n, row in rows.items() if set(required) <= set(map(normalize_column_name, row))), None
        )

    path = source / "predictions.csv" if source.is_dir() else source
    table = read_table(path, find_header, f"{', '.join(required)}, as `ovlib evaluate` writes")
    header = [
        name if (name := normalize_column_name(cell)) in required + optional else cell
        for cell in table.header
    ]
    return path, pd.DataFrame(
        [cells[: len(header)] for cells in table.rows.values()], list(table.rows), header
    )
