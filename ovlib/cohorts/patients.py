"""Patient identity: from a regular expression, a known naming scheme, or one patient per file."""

import os
import re
from collections import Counter
from pathlib import Path

from ovlib._utils.text import format_count, format_truncated_list, normalize_text
from ovlib.cohorts.directories import get_slide_name
from ovlib.cohorts.file_names import BRACS_CLASSES, is_transcanadian
from ovlib.cohorts.manifest_report import ManifestReport
from ovlib.errors import InputError

BRACS_SCHEME = "slide number in the BRACS"
# Each pattern is matched at the start of a file name, and its first group is the patient ID.
BREAKHIS_SCHEME = "accession number in the BreakHis"
NAMING_SCHEMES = {
    BRACS_SCHEME: rf"(BRACS_\d+)_(?:{'|'.join(BRACS_CLASSES)})_\d+$",
    BREAKHIS_SCHEME: r"SOB_[BM]_[A-Z]+[-_](\d+-\d+)[A-Z]*-\d+-\d+",
    "participant barcode in the TCGA": r"(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})(?![A-Z0-9])",
    "patient number in the CAMELYON17": r"(patient_\d+)_node_\d",
}


def assign_patients(
    report: ManifestReport, patient_pattern: str | None, one_file_per_patient: bool, need_labels: bool
) -> None:
    """Set `patient` on every entry that has a path, and `report.has_patient_ids`."""
    if patient_pattern is not None and one_file_per_patient:
        raise InputError("--patient-pattern and --one-file-per-patient are mutually exclusive")
    if patient_pattern is not None:
        _apply_pattern(report, patient_pattern)
    elif not report.patient_column:
        # Prediction treats each file separately, except for BRACS regions, whose label is their slide's.
        _apply_naming_schemes(report, list(NAMING_SCHEMES) if need_labels else [BRACS_SCHEME])
    file_count = _assign_default_patients(report)
    if patient_pattern is not None or one_file_per_patient or is_transcanadian(report):
        report.has_patient_ids = True
    elif file_count and not report.has_one_file_per_patient:
        report.has_patient_ids = False
        if need_labels:
            report.notes.append(
                f"No patient ID was found for {format_count(file_count, 'file')}, so each is its own "
                "patient and accuracy cannot be estimated. Add a `patient` column, use class/patient/file "
                "directories, or give --patient-pattern REGEX or --one-file-per-patient."
            )


def assign_file_bags(report: ManifestReport) -> None:
    """Give each file a bag, named after it. A patient's feature files of one name, a slide's, share one."""
    keys = {
        entry: (
            get_slide_name(path),
            normalize_text(entry.patient) if entry.kind == "features" else str(path),
        )
        for entry, path in report.paths.items()
    }
    name_counts = Counter(name for name, _ in set(keys.values()))
    names: dict[tuple[str, str], str] = {}
    for entry, path in report.paths.items():
        name = keys[entry][0] if name_counts[keys[entry][0]] == 1 else _get_relative_path(report, path)
        entry.bag = names.setdefault(keys[entry], name)


def _get_relative_path(report: ManifestReport, path: Path) -> str:
    """Return `path` with forward slashes, relative to `report.base_directory` if it is inside it."""
    return str(path).removeprefix(f"{report.base_directory}{os.sep}").replace(os.sep, "/")


def _apply_pattern(report: ManifestReport, patient_pattern: str) -> None:
    option = f"--patient-pattern '{patient_pattern}'"
    try:
        pattern = re.compile(patient_pattern)
    except (re.PatternError, OverflowError) as error:
        raise InputError(f"{option} is not a valid regex: {error}") from None
    first_matches: dict[str, str] = {}
    for entry, path in report.paths.items():
        relative_path = _get_relative_path(report, path)
        match = pattern.search(relative_path)
        patient = (match[min(pattern.groups, 1)] or "").strip() if match else ""
        key = normalize_text(patient)
        if not patient:
            entry.problems.append(f"{option} matches no patient ID in {relative_path!r}")
        elif entry.patient and first_matches.setdefault(normalize_text(entry.patient), key) != key:
            entry.problems.append(
                f"--patient-pattern separates the files of patient {entry.patient} in column "
                f"{report.patient_column!r}. Correct the pattern, or remove the column"
            )
        entry.patient = patient
    report.notes.append(f"Patient IDs are the matches of {option}.")


def _apply_naming_schemes(report: ManifestReport, schemes: list[str]) -> None:
    """Group files by name. A scheme overrides patient directories only if it matches every file."""
    names = [(entry, get_slide_name(path)) for entry, path in report.paths.items()]
    uses_directories = any(entry.patient for entry in report.entries)
    for scheme in schemes:
        pattern = re.compile(NAMING_SCHEMES[scheme], re.IGNORECASE)
        matches = [(entry, match[1].upper()) for entry, name in names if (match := pattern.match(name))]
        if len(matches) < len(names):
            matches = [(entry, patient) for entry, patient in matches if not entry.patient]
        else:
            uses_directories = False
        for entry, patient in matches:
            entry.patient = patient
        if matches:
            report.notes.append(f"The patient ID is the {scheme} file names.")
    if uses_directories:
        patients = dict.fromkeys(entry.patient for entry in report.entries if entry.patient)
        report.notes.append(f"Patient IDs are directory names: {format_truncated_list(patients, 3)}.")


def _assign_default_patients(report: ManifestReport) -> int:
    """Identify each file without a patient by its name, or its path if that is ambiguous; count them."""
    paths = {entry: path for entry, path in report.paths.items() if not entry.patient}
    keys = {}
    for entry, path in paths.items():
        # Feature files that share a name and a label are one slide at several magnifications.
        qualifier = normalize_text(entry.label) if entry.kind == "features" else str(path)
        keys[entry] = normalize_text(get_slide_name(path)), qualifier
    name_counts = Counter(name for name, _ in set(keys.values()))
    existing_ids = {normalize_text(entry.patient) for entry in report.entries}
    patients: dict[tuple[str, str], str] = {}
    for entry, key in keys.items():
        is_unique = name_counts[key[0]] == 1 and key[0] not in existing_ids
        name = get_slide_name(paths[entry]) if is_unique else _get_relative_path(report, paths[entry])
        entry.patient = patients.setdefault(key, name)
    if len(patients) < len(set(paths.values())):
        report.notes.append("Feature files with the same name and label are assigned to one patient.")
    return len(paths)
