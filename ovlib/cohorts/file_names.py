"""Labels and splits that file names encode: BRACS's lesions and the Transcanadian split."""

import re

from ovlib._utils.text import normalize_text
from ovlib.cohorts.directories import get_slide_name
from ovlib.cohorts.manifest_report import DraftEntry, ManifestReport
from ovlib.errors import InputError

BRACS_CLASSES = ("N", "PB", "UDH", "FEA", "ADH", "DCIS", "IC")  # by increasing severity
BRACS_NAME = re.compile(rf"BRACS_\d+_({'|'.join(BRACS_CLASSES)})_\d+", re.IGNORECASE)
TRANSCANADIAN_NAME = re.compile(r"\d+_(test_)?.+")
TRANSCANADIAN_CASE = re.compile(r"\d+_(test_)?(OOU|VOA|VS)\d+.*", re.IGNORECASE)
SUBTYPES = {
    "high_grade": "HGSC",
    "endometrioid": "EN",
    "mucinous": "MC",
    "low_grade": "LGSC",
    "clear_cell": "CC",
}


def apply_bracs_names(report: ManifestReport) -> None:
    """If all files are BRACS regions, set each `roi_label` and, unless the user gave labels, each `label`."""
    matches = {entry: BRACS_NAME.fullmatch(get_slide_name(path)) for entry, path in report.paths.items()}
    lesions = {entry: match[1].upper() for entry, match in matches.items() if match}
    if not lesions or len(lesions) < len(matches):
        return
    for entry, lesion in lesions.items():
        entry.roi_label = entry.roi_label or lesion
    if any(entry.label and not _is_in_lesion_directory(entry, lesion) for entry, lesion in lesions.items()):
        return
    by_severity = sorted(lesions, key=lambda entry: BRACS_CLASSES.index(lesions[entry]))
    most_severe = {normalize_text(entry.patient): lesions[entry] for entry in by_severity}
    for entry in lesions:
        entry.label = lesions[entry] if report.bags_are_files else most_severe[normalize_text(entry.patient)]
    report.class_order = BRACS_CLASSES
    report.notes.append("Each bag's label is the most severe lesion in the BRACS names of its regions.")


def apply_transcanadian_names(report: ManifestReport, need_labels: bool) -> None:
    """Set the split from the file names, and rename the subtypes to match the paper's tables."""
    matches = {entry: TRANSCANADIAN_NAME.fullmatch(path.name) for entry, path in report.paths.items()}
    splits = {entry: "test" if match[1] else "train" for entry, match in matches.items() if match}
    has_split = any(entry.split for entry in report.entries)
    if not has_split and len(splits) == len(matches) and len(set(splits.values())) == 2:
        for entry, split in splits.items():
            entry.split = split
        report.notes.append("As in the Transcanadian study, names with _test_ denote the test slides.")
    if not is_transcanadian(report):
        return
    # The unmodified download has no sheet, and no directories other than those of the split.
    pairs = {(entry.split, entry.label) for entry in report.entries}
    if need_labels and report.source.is_dir() and len(pairs) == len({split for split, _ in pairs}):
        raise InputError(
            "these are Transcanadian file names, which do not determine the subtypes. Save this table of "
            "labels in the directory: https://raw.githubusercontent.com/scjjb/Ovarian_Features/"
            "ee5cbea624bd297a26d4ca55c8c408f701ea6447/dataset_csv/ExternalData.csv"
        )
    labeled = [entry for entry in report.entries if entry.label]
    if labeled and all(entry.label in SUBTYPES for entry in labeled):
        for entry in labeled:
            entry.label = SUBTYPES[entry.label]
        report.notes.append(f"Subtypes take the paper's names: {', '.join(SUBTYPES.values())}.")


def is_transcanadian(report: ManifestReport) -> bool:
    """Return whether every file has a name from the Transcanadian study."""
    names = [entry.path.name if entry.path else "" for entry in report.entries]
    return bool(names) and all(map(TRANSCANADIAN_CASE.fullmatch, names))


def _is_in_lesion_directory(entry: DraftEntry, lesion: str) -> bool:
    """Return whether `entry.label` is a directory such as `5_DCIS`, which classifies regions, not slides."""
    return entry.row is None and entry.label.upper().rpartition("_")[2] == lesion
