"""Reading a user's cohort from a label sheet or a directory, and writing one as a label sheet."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from ovlib._utils.files import write_atomically
from ovlib._utils.parallel import parallel_map
from ovlib._utils.text import format_count, format_truncated_list, normalize_text
from ovlib._utils.validation import require_choice
from ovlib.cohorts import checks, file_names, label_sheet, labels
from ovlib.cohorts.cohort import Cohort
from ovlib.cohorts.directories import is_feature_file, list_directory
from ovlib.cohorts.manifest_report import ManifestReport
from ovlib.cohorts.patients import assign_file_bags, assign_patients
from ovlib.cohorts.tables import unify_spellings
from ovlib.cohorts.validation import detect_entry_kind, read_recorded_mpp
from ovlib.errors import InputError
from ovlib.slides.reader import FLAT_SUFFIXES, SCALE_TOLERANCE, check_mpp

PAPER_SUBTYPES = tuple(file_names.SUBTYPES.values())


def read_manifest(
    path: str | Path,
    slides: str | Path | None = None,
    clinical: str | Path | None = None,
    label_column: str | None = None,
    mpp: float | None = None,
    need_labels: bool = True,
    **options: Any,
) -> Cohort:
    """Read the cohort in a label sheet, in a directory with one, or in one subdirectory per class.

    Parameters
    ----------
    path : str or Path
        The label sheet or directory. docs/formats.md specifies both.
    slides : str or Path, optional
        The directory of the files. By default, that of the sheet.
    clinical : str or Path, optional
        A second table, with the labels by patient.
    label_column : str, optional
        The column of labels. By default, `label`.
    mpp : float, optional
        Microns per pixel of the files whose scale neither the sheet nor the file records.
    need_labels : bool, default=True
        False for prediction, which keeps the patients that have no label.
    patient_pattern : str, optional
        A regex searched in each relative path. Its first group, or else its match, is the patient ID.
    one_file_per_patient : bool, default=False
        Declares that the files without a patient ID all belong to different patients.
    keep_labels : sequence of str, optional
        Labels such as `NA` that are classes, not missing values.
    bag_by : {"patient", "file"}, default="patient"
        "file" makes each file a bag with its own label. Splits are still by patient.

    Returns
    -------
    Cohort

    Raises
    ------
    InputError
        With all the problems of the sheet. Missing and unreadable files are left to `check_manifest`.
    """
    report = _parse_manifest(path, slides, clinical, label_column, mpp, need_labels, **options)
    if report.problems:
        raise InputError(f"{report.source} has {report.format_problems()}")
    entries = tuple(entry.build_entry() for entry in report.paths)
    names = {entry.label for entry in entries} - {""}
    order = report.class_order or (PAPER_SUBTYPES if names <= set(PAPER_SUBTYPES) else ())
    classes = (*(name for name in order if name in names), *sorted(names - set(order), key=_get_sort_key))
    is_binary = [normalize_text(name) for name in classes] in (["0", "1"], ["false", "true"])
    positive = report.positive if report.positive in classes else classes[1] if is_binary else None
    source = _make_absolute(path)
    name = source.name if source.is_dir() else source.stem
    notes = tuple(dict.fromkeys(report.notes))
    return Cohort(name, entries, classes, positive, notes=notes, has_patient_ids=report.has_patient_ids)


def check_manifest(
    path: str | Path,
    slides: str | Path | None = None,
    clinical: str | Path | None = None,
    label_column: str | None = None,
    mpp: float | None = None,
    need_labels: bool = True,
    **options: Any,
) -> ManifestReport:
    """Report the problems that `read_manifest` raises, and the files that a run would exclude.

    Parameters
    ----------
    path : str or Path
        The label sheet or directory.
    slides, clinical, label_column, mpp, need_labels, **options
        As in `read_manifest`.

    Returns
    -------
    ManifestReport
        Print it for a summary. Its `problems` is empty if the sheet and all its files are valid.
    """
    report = _parse_manifest(path, slides, clinical, label_column, mpp, need_labels, **options)
    checks.check_files(report)
    return report


def write_manifest(cohort: Cohort, path: Path) -> None:
    """Write a label sheet with absolute paths, which `read_manifest` reads back with no options.

    Parameters
    ----------
    cohort : Cohort
        The cohort to write. Its phantom masks are omitted, and `bag_by` must be given again.
    path : Path
        The CSV file to create or replace.
    """
    table = pd.DataFrame(map(asdict, cohort.entries), dtype=object)
    table = table.drop(columns=["mask_path", "bag"]).dropna(axis=1, how="all")
    table["path"] = table["path"].map(os.path.abspath)
    # The apostrophe keeps a spreadsheet from evaluating the cell, and is removed on reading.
    table = table.replace(r"^(?=[=+\-@'])", "'", regex=True)
    metadata = {name: getattr(cohort, name) for name in ("classes", "positive", "has_patient_ids", "notes")}
    table[label_sheet.METADATA_COLUMN] = pd.Series([json.dumps(metadata)])
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False)


def get_fallback_mpp(path: Path, mpp: float | None) -> float | None:
    """Return `mpp`, or None if the image at `path` records its own scale."""
    return None if mpp is None or read_recorded_mpp(path) else mpp


def _parse_manifest(
    path: str | Path,
    slides: str | Path | None = None,
    clinical: str | Path | None = None,
    label_column: str | None = None,
    mpp: float | None = None,
    need_labels: bool = True,
    patient_pattern: str | None = None,
    one_file_per_patient: bool = False,
    keep_labels: Sequence[str] | None = None,
    bag_by: str | None = None,
) -> ManifestReport:
    """Run every step of parsing and collect the problems. `read_manifest` documents the parameters."""
    source = _make_absolute(path)
    directory, clinical_path = (_make_absolute(other) if other else None for other in (slides, clinical))
    try:
        check_mpp(mpp)
        require_choice((None, "patient", "file"), bag_by=bag_by)
        if directory and not directory.is_dir():
            raise InputError(f"--slides must be a directory, got {directory}")
        sheet = label_sheet.find_sheet(source, clinical_path) if source.is_dir() else source
        if sheet:
            report = label_sheet.list_sheet(sheet, directory, label_column, bool(clinical_path))
        elif directory or clinical_path or label_column:
            raise InputError(f"--slides, --clinical and --label-column need a sheet, but {source} has none")
        else:
            by_patient = need_labels and patient_pattern is None and not one_file_per_patient
            report = list_directory(source, by_patient, bag_by == "file")
        report.bags_are_files = bag_by == "file"
        keep_labels = [keep_labels] if isinstance(keep_labels, str) else keep_labels or ()
        keep_labels = [*keep_labels, *report.class_order]
        _assign_kinds(report)
        assign_patients(report, patient_pattern, one_file_per_patient, need_labels)
        if clinical_path:
            label_sheet.join_clinical_table(report, clinical_path, label_column, keep_labels, need_labels)
        markers = labels.clear_missing_labels(report, keep_labels)
        file_names.apply_bracs_names(report)
        file_names.apply_transcanadian_names(report, need_labels)
    except (InputError, OSError) as error:
        return ManifestReport(source, general_problems=[str(error)])

    _normalize_values(report)
    if report.bags_are_files:
        assign_file_bags(report)
    if need_labels:
        labels.check_missing_labels(report, markers)
        labels.check_classes(report, keep_labels)
    _assign_scales(report, mpp)
    if need_labels or sheet:  # in prediction, directory names are not labels or splits
        checks.check_patients(report)
    checks.check_kinds(report)
    checks.check_duplicates(report)
    return report


def _make_absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _assign_kinds(report: ManifestReport) -> None:
    """Complete each entry's `kind`. An unreadable file gets the most frequent kind."""
    paths = report.paths
    for entry, path in paths.items():
        if is_feature_file(path):
            if entry.kind == "roi" or (entry.kind == "slide" and entry.mpp is None):
                entry.problems.append(f"`kind` is {entry.kind}, but {path.name} is a feature file")
            entry.kind = None
    kinds = parallel_map(lambda entry: entry.kind or detect_entry_kind(paths[entry]), paths)
    most_common = Counter(filter(None, kinds)).most_common(1)
    for (entry, path), kind in zip(paths.items(), kinds, strict=True):
        kind_by_suffix = "roi" if path.suffix.lower() in FLAT_SUFFIXES else "slide"
        entry.kind = kind or (most_common[0][0] if most_common else kind_by_suffix)


def _normalize_values(report: ManifestReport) -> None:
    """Unify the spellings of labels, patients and sites, and merge the validation split into train."""
    for fields in (("label", "roi_label"), ("patient",), ("site",)):
        cells = [(entry, field, getattr(entry, field)) for field in fields for entry in report.entries]
        spellings = unify_spellings(value for _, _, value in cells if value)
        for entry, field, value in cells:
            setattr(entry, field, spellings.get(value, value))
        if changes := format_truncated_list(f"{a!r} as {b!r}" for a, b in spellings.items() if a != b):
            report.notes.append(f"Case and spacing are ignored in {fields[0]}s: read {changes}.")
    if any(entry.split == "validation" for entry in report.entries):
        report.notes.append("Validation patients join the training set, in which hyperparameters are tuned.")
    for entry in report.entries:
        entry.split = "train" if entry.split == "validation" else entry.split


def _assign_scales(report: ManifestReport, mpp: float | None) -> None:
    """Apply `mpp` to the files with no other scale, and note where the sheet overrides a file's own."""
    paths = {entry: path for entry, path in report.paths.items() if entry.mpp or mpp}
    recorded_mpps = parallel_map(read_recorded_mpp, paths.values())
    overridden: list[str] = []
    unaffected: list[str] = []
    for (entry, path), recorded in zip(paths.items(), recorded_mpps, strict=True):
        if not recorded:
            entry.mpp = entry.mpp or mpp
        elif (scale := entry.mpp or mpp) and max(scale, recorded) > SCALE_TOLERANCE * min(scale, recorded):
            description = f"{path.name} (records {recorded:.4g}, given {scale:g})"
            (overridden if entry.mpp else unaffected).append(description)
    if overridden:
        report.notes.append(
            "The sheet's mpp overrides a different scale recorded in "
            f"{format_count(len(overridden), 'file')}: {format_truncated_list(overridden, 3)}."
        )
    if unaffected:
        report.notes.append(
            f"--mpp applies only to files with no scale, so not to {format_truncated_list(unaffected, 3)}. "
            "An `mpp` column overrides a file's scale."
        )


def _get_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a natural sort key, under which grade 2 precedes grade 10."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", normalize_text(name))]
