"""`ovlib agreement --predictions`: adding a model's predictions to a ratings table, as one more rater."""

from pathlib import Path, PureWindowsPath

import pandas as pd

from ovlib._utils.text import format_truncated_list
from ovlib.cli.comparison import read_prediction_table
from ovlib.cohorts.tables import normalize_value
from ovlib.errors import InputError
from ovlib.study.validation import TRAINED

RATER_NAME = "model"


def add_model_ratings(ratings: pd.DataFrame, source: Path) -> pd.DataFrame:
    """Return `ratings` with the column `model`. A case is matched to a patient, a bag or a file name."""
    path, table = read_prediction_table(
        source, ["patient", "predicted"], ["bag", "path", "repeat", "validation"]
    )
    if ratings.index.name == "row" or RATER_NAME in ratings:
        raise InputError(
            f"--predictions needs ratings with a `case` column, and no rater called {RATER_NAME}"
        )
    notes = list(ratings.attrs["notes"])
    if "repeat" in table and (repeats := table["repeat"].map(normalize_value)).nunique() > 1:
        table = table[repeats == repeats.mode()[0]]
        notes.append("The model's ratings are those of the first repeat of cross-validation.")
    if "validation" in table and (is_trained := table["validation"].map(normalize_value) == TRAINED).any():
        table = table[~is_trained]
        notes.append("The model does not rate the patients who trained it.")
    table = table[table["predicted"] != ""]
    keys = [table[column] for column in ("patient", "bag") if column in table]
    if "path" in table:
        keys += [
            table["path"].map(lambda text, part=part: getattr(PureWindowsPath(text), part))
            for part in ("name", "stem")
        ]
    cases = ratings.index.map(_normalize_cell)
    key = max((key.map(_normalize_cell) for key in keys), key=lambda key: cases.isin(key).sum())
    pairs = pd.DataFrame({"case": key, "predicted": table["predicted"]})[key.isin(cases)].drop_duplicates()
    if pairs.empty:
        examples = format_truncated_list(ratings.index, 3)
        raise InputError(f"no case of the ratings ({examples}) is a patient or a file in {path}")
    if len(ambiguous := pairs.loc[pairs["case"].duplicated(), "case"]):
        raise InputError(
            f"{path} has several predictions for case {ambiguous.iloc[0]}; rate its files instead"
        )

    categories = {_normalize_cell(name): name for name in ratings.stack().dropna().unique()}
    predicted = pairs["predicted"].map(
        lambda name: categories.get(_normalize_cell(name), name.removeprefix("'"))
    )
    if unknown := set(predicted) - set(categories.values()):
        message = f"no rater uses the model's class {format_truncated_list(sorted(unknown))}"
        if len(unknown) == predicted.nunique():
            raise InputError(f"{message}; the ratings have {format_truncated_list(categories.values())}")
        notes.append(f"Check the spelling: {message}.")
    notes.append(f"The model rates {len(pairs)} of {len(ratings)} cases, and changes no other rater's kappa.")
    result = ratings.assign(**{RATER_NAME: predicted.set_axis(pairs["case"]).reindex(cases).to_numpy()})
    result.attrs = {"notes": notes, "model": RATER_NAME}
    return result


def _normalize_cell(text: str) -> str:
    """Remove the apostrophe with which `write_csv` escapes a formula, and unify case and spacing."""
    return normalize_value(text.removeprefix("'"))
