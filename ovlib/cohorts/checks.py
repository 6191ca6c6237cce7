"""Checks of a parsed manifest: leakage of a patient between training and testing, and invalid files."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from ovlib._utils.files import compute_file_digest
from ovlib._utils.parallel import parallel_map
from ovlib._utils.text import format_count, format_truncated_list
from ovlib.cohorts.cohort import Entry
from ovlib.cohorts.feature_files import describe_features
from ovlib.cohorts.manifest_report import DraftEntry, ManifestReport
from ovlib.cohorts.validation import find_incompatible_feature_files, read_recorded_mpp, validate_file
from ovlib.errors import InputError
from ovlib.slides.reader import list_source_files


def check_patients(report: ManifestReport) -> None:
    """Report the patients with two labels or two splits, and the rows that lack a split."""
    leaked_patients = []
    for entries in _find_duplicates(report.entries, lambda entry: entry.patient):
        if not report.bags_are_files:
            _report_conflicts(entries, "label", "Give each patient one label, or use --bag-by file")
        if {"train", "test"} <= {entry.split for entry in entries}:
            if report.source.is_dir():
                leaked_patients.append(entries[0].patient)
            else:
                _report_conflicts(entries, "split", "Give each patient one split, or remove the column")
    for entries in _find_duplicates(report.entries, lambda entry: entry.bag):
        _report_conflicts(entries, "label", "Give all magnifications of a slide one label")
    if leaked_patients:
        report.general_problems.append(
            f"the train and test directories share {format_count(len(leaked_patients), 'patient')} "
            f"({format_truncated_list(leaked_patients, 3)}), so the split leaks. Merge them into one "
            "directory per class to cross-validate by patient, give the train directory alone, or move each "
            "patient to one split"
        )
    if any(entry.split for entry in report.entries):
        for entry in report.entries:
            if not entry.split and not entry.problems:
                entry.problems.append("no split is given, but other rows have one. Set it to train or test")


def check_kinds(report: ManifestReport) -> None:
    """Report a mixture of images and feature files."""
    features = [entry for entry in report.entries if entry.kind == "features"]
    images = [entry for entry in report.entries if entry.kind in ("slide", "roi")]
    minority, majority = sorted((features, images), key=len)
    for entry in minority:
        entry.problems.append(
            f"`kind` is {entry.kind}, but {majority[0].kind} in {majority[0].location}. "
            "A cohort must contain either images or feature files"
        )
    if len({entry.kind for entry in images}) > 1:
        report.notes.append("Some images are read as slides and some as regions; a `kind` column sets which.")


def check_duplicates(report: ManifestReport) -> None:
    """Report the files that are listed twice, or have a copy under another patient."""
    paths = report.paths
    for first, *others in _find_duplicates(paths, lambda entry: os.path.realpath(paths[entry])):
        for entry in others:
            entry.problems.append(f"{entry.path} is the same file as in {first.location}. List it once")
            del paths[entry]
    files = dict(zip(paths, parallel_map(_list_readable_files, paths), strict=True))
    # Only files of equal size are hashed.
    size_groups = _find_duplicates(paths, lambda entry: sum(file.stat().st_size for file in files[entry]))
    candidates = [entry for group in size_groups for entry in group]
    digests = parallel_map(lambda entry: tuple(sorted(map(compute_file_digest, files[entry]))), candidates)
    for first, *others in _find_duplicates(candidates, dict(zip(candidates, digests, strict=True)).get):
        for entry in others:
            if entry.patient != first.patient:
                entry.problems.append(
                    f"{entry.path} (patient {entry.patient}) is identical to the file of {first.location} "
                    f"(patient {first.patient}). Remove one, or give both the same patient"
                )


def check_files(report: ManifestReport) -> None:
    """Report the files that a run would exclude, and fill in the scales that the files record."""
    paths = report.paths
    errors: dict[Entry, InputError] = {}

    def validate_draft(draft: DraftEntry) -> Entry:
        draft.mpp = draft.mpp or read_recorded_mpp(paths[draft])
        entry = draft.build_entry()
        try:
            validate_file(entry)
        except InputError as error:
            errors[entry] = error.with_traceback(None)  # its frames reference the file's features
        return entry

    entries = parallel_map(validate_draft, paths)
    incompatible = find_incompatible_feature_files(entries, errors)
    without_boxes = []
    for draft, entry in zip(paths, entries, strict=True):
        if file_error := errors.get(entry, incompatible.get(entry)):
            draft.problems.append(str(file_error))
        elif entry.kind == "features" and not describe_features(entry.path, entry.mpp).in_pixels:
            without_boxes.append(draft.location)
    if without_boxes:
        report.notes.append(
            f"Saliency cannot be placed on the slide for {format_count(len(without_boxes), 'file')} "
            f"({format_truncated_list(without_boxes, 3)}): that needs coords and, for STAMP's microns, mpp."
        )


def _report_conflicts(entries: list[DraftEntry], field: str, advice: str) -> None:
    """Add a problem to each of one patient's `entries` whose `field` differs from the first that is set."""
    values = [(entry, value) for entry in entries if (value := getattr(entry, field))]
    for entry, value in values:
        first, expected = values[0]
        if value != expected:
            conflict = f"{field} {value!r}, but {expected!r} in {first.location}"
            entry.problems.append(f"patient {entry.patient} has {conflict}. {advice}")


def _list_readable_files(entry: DraftEntry) -> list[Path]:
    """Return the files that constitute `entry`, or none if it is unreadable, which `check_files` reports."""
    with suppress(InputError, OSError):
        if entry.path is not None and os.access(entry.path, os.R_OK):
            files = [entry.path] if entry.kind == "features" else list_source_files(entry.path)
            return [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    return []


def _find_duplicates[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the groups of two or more `items` that have the same truthy `key`."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for value, group in groups.items() if value and len(group) > 1]
