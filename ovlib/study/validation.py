"""External validation: which labeled predictions may be scored, and their metrics."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from ovlib._utils.text import format_count, format_truncated_list
from ovlib.cohorts import Cohort, Entry
from ovlib.cohorts.cohort import REST
from ovlib.cohorts.scan import Patient
from ovlib.cohorts.tables import normalize_value
from ovlib.plots.metric_files import write_metric_files
from ovlib.study.model_file import Model
from ovlib.study.reference import compute_identity_keys

SCORED, TRAINED = "scored", "trained the model"
# The other values of the column `validation`, with the advice for each.
EXCLUSIONS = {
    TRAINED: "A file or the patient ID was in training. If the ID is another person's, change it",
    "unknown class": "The label is not one of the model's classes",
    "unknown patient": "Add a `patient` column, or give --patient-pattern REGEX or --one-file-per-patient",
    "unknown training set": "This model file does not record its training patients. Train it again",
}


def assign_validation_roles(model: Model, cohort: Cohort, patients: Mapping[str, Patient]) -> pd.DataFrame:
    """Return each entry's label in the model's spelling, and `SCORED` or one of `EXCLUSIONS`."""
    keys = set(model.training_keys)
    trained = {bag.entries[0].patient for bag in patients.values() if keys & compute_identity_keys(bag)}
    classes = {normalize_value(name): name for name in model.classes}
    rest = next((name for name in (f"not {REST}", REST) if model.positive and name in model.classes), None)
    bag_labels = {entry.bag_name: entry.label for entry in cohort.entries if entry.label}

    def assign_role(entry: Entry) -> tuple[str | None, str | None]:
        if not (label := bag_labels.get(entry.bag_name)):
            return None, None
        label = classes.get(normalize_value(label), rest or label)
        conditions = (
            entry.patient in trained,
            label not in model.classes,
            not cohort.has_patient_ids,
            not keys,
        )
        return label, next(
            (name for name, holds in zip(EXCLUSIONS, conditions, strict=True) if holds), SCORED
        )

    return pd.DataFrame(map(assign_role, cohort.entries), dtype=object)


def write_validation(table: pd.DataFrame, model: Model, directory: Path) -> None:
    """Write the metric files of the scored bags in `table`, if any. It has a row for each file."""
    if "validation" not in table:
        return
    predicted = table.dropna(subset="predicted")
    columns = ["patient", "bag", "label", "predicted", *(f"score_{name}" for name in model.classes)]
    if len(scored := predicted[predicted["validation"] == SCORED].filter(columns).drop_duplicates()):
        counts = predicted.groupby("validation")["patient"].nunique()
        details = {
            "protocol": "external validation",
            "trained_on": model.trained_on,
            "patients": counts[SCORED],
        }
        details |= {"failed_files": len(table) - len(predicted), "excluded_patients": counts.drop(SCORED)}
        title = f"Validation on {format_count(counts[SCORED], 'patient')}"
        title += f", {format_count(len(scored), 'file')}" if "bag" in scored else ""
        write_metric_files(scored, model.classes, model.positive, title, details, directory)


def list_validation_notes(table: pd.DataFrame) -> Iterator[str]:
    """Yield a message for each reason for which labeled patients were not scored."""
    for reason, advice in EXCLUSIONS.items() if "validation" in table else ():
        if len(patients := table.loc[table["validation"] == reason, "patient"].unique()):
            count, names = format_count(len(patients), "patient"), format_truncated_list(patients)
            yield f"Refused to score {count} ({reason}): {names}. {advice}"
