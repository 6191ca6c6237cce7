"""Class labels: which values denote a missing label, and the exclusion of unlabeled patients."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ovlib._utils.text import format_count, format_truncated_list, normalize_text
from ovlib.cohorts.manifest_report import ManifestReport
from ovlib.cohorts.tables import find_equal_numbers, find_missing_values

MISSING_LABEL = re.compile(
    r"unk(nown)?|missing|pending|tbd|unlabell?ed|no[ _](data|label)"
    r"|not[ _]?(available|applicable|reported|evaluated|assessed|specified|done|tested|performed|known)"
)
MAX_LISTED_PATIENTS = 1000


def find_missing_labels(labels: Iterable[str], keep_labels: Sequence[str]) -> set[str]:
    """Return the `labels` that denote a missing value, except those in `keep_labels`."""
    distinct = set(labels)
    phrases = {label for label in distinct if MISSING_LABEL.fullmatch(normalize_text(label))}
    kept = set(map(normalize_text, keep_labels)) - {""}
    return {label for label in find_missing_values(distinct) | phrases if normalize_text(label) not in kept}


def clear_missing_labels(report: ManifestReport, keep_labels: Sequence[str]) -> list[str]:
    """Replace each missing-value marker with an empty label, and return the markers that occurred."""
    markers = find_missing_labels((entry.label for entry in report.entries), keep_labels)
    roi_markers = find_missing_labels((entry.roi_label or "" for entry in report.entries), keep_labels)
    for entry in report.entries:
        entry.label = "" if entry.label in markers else entry.label
        entry.roi_label = None if entry.roi_label in roi_markers else entry.roi_label
    return sorted(markers - {""})


def check_missing_labels(report: ManifestReport, markers: list[str]) -> None:
    """Report a cohort without labels; otherwise exclude the patients that have none."""
    if any(entry.label for entry in report.entries):
        _exclude_unlabeled_patients(report, markers)
    elif report.has_label_column or markers:
        values = format_truncated_list(markers) or "blank"
        report.general_problems.append(f"no patient has a label; the values are {values}")
    else:
        report.general_problems.append(
            "there are no labels. Add a label sheet, or put the files in one subdirectory per class"
            if report.source.is_dir()
            else "there is no `label` column. Add one, or give --label-column or --clinical"
        )


def check_classes(report: ManifestReport, keep_labels: Sequence[str]) -> None:
    """Report ambiguous labels, and classes that are too few or too small."""
    patient_counts = Counter(label for _, label in {(e.patient, e.label) for e in report.entries if e.label})
    is_none_ambiguous = "none" not in map(normalize_text, keep_labels) and not report.source.is_dir()
    for label in patient_counts:
        if is_none_ambiguous and normalize_text(label) == "none":
            report.general_problems.append(
                f"the label {label!r} can be a class or a missing value. "
                f"Give --keep-label {label} if it is a class; otherwise leave those cells blank"
            )
    for first, second in find_equal_numbers(patient_counts):
        report.notes.append(f"{first!r} and {second!r} are separate classes, although equal as numbers.")
    if len(patient_counts) == 1:
        report.notes.append("There is only one class, and training requires two.")
    if names := format_truncated_list(sorted(name for name, n in patient_counts.items() if n == 1), 20):
        report.notes.append(f"Classes with only one patient cannot be both trained on and tested: {names}.")


def _exclude_unlabeled_patients(report: ManifestReport, markers: list[str]) -> None:
    """Move the entries of patients without a label to `report.excluded_entries`."""
    labeled = {entry.patient: entry for entry in report.entries if entry.label and not report.bags_are_files}
    entries, report.entries = report.entries, []
    for entry in entries:
        if not entry.label and not markers and report.source.is_dir():
            entry.problems.append("there is no label. Move the file to the directory of its class")
        if not entry.label and entry.patient and (other := labeled.get(entry.patient)):
            entry.problems.append(
                f"there is no label, but patient {entry.patient} has {other.label!r} in {other.location}. "
                "Give every file of a patient the same label, or use --bag-by file"
            )
        (report.entries if entry.label or entry.problems else report.excluded_entries).append(entry)
    if patients := list(dict.fromkeys(entry.bag or entry.patient for entry in report.excluded_entries)):
        unit = "file" if report.bags_are_files else "patient"
        values = format_truncated_list(map(repr, markers))
        advice = f" Read as missing: {values}; --keep-label LABEL makes one a class." if markers else ""
        report.notes.append(
            f"Left out {format_count(len(patients), unit)} with no label: "
            f"{format_truncated_list(patients, MAX_LISTED_PATIENTS)}.{advice}"
        )
