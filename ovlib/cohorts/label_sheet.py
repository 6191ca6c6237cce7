"""Parsing label sheets in the formats of ovlib, CLAM, STAMP, UBC-OCEAN and LungHist700."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ovlib._utils.text import format_truncated_list, normalize_text
from ovlib.cohorts import tables
from ovlib.cohorts.directories import PathResolver, is_ignored
from ovlib.cohorts.labels import find_missing_labels
from ovlib.cohorts.manifest_report import SPLITS, DraftEntry, ManifestReport
from ovlib.cohorts.tables import Rows, Table, normalize_column_name, normalize_number, normalize_value
from ovlib.errors import InputError
from ovlib.slides.reader import check_mpp

ID_SUFFIX = "(id|identifier|no|nr|num|number|code|barcode|uid)"
# Each field's column names, as patterns for the result of `normalize_column_name`, in order of precedence.
COLUMNS = {
    "path": (
        *("path", "filepath", "slidepath", "filename", "file", "slideid", "imageid", "slide", "image"),
        *("(image|wsi)path", "(slide|image|wsi)(file)?name", "wsi(id)?", "images"),
    ),
    "patient": (
        *("patient", "patientid", f"(anon|bcr)?(patient|pat){ID_SUFFIX}?|pt{ID_SUFFIX}|idpatient|pid"),
        f"(subject|subj|participant|person|individual|donor){ID_SUFFIX}?",
        f"(patient)?mrn|medicalrecord{ID_SUFFIX}",
        # A patient can have several cases, so these follow the patient-level names.
        *("(cases?)?submitterid", "caseid", f"case{ID_SUFFIX}?", "patientname"),
    ),
    "label": ("label", "labels|wsilabel"),
    **{name: (name,) for name in ("kind", "mpp", "split", "site")},
    "roi_label": ("roilabel",),
    "is_tma": ("istma",),
    "metadata": ("ovlibmetadata",),
}
METADATA_COLUMN = "ovlib_metadata"  # written by `write_manifest`
KINDS = ("slide", "roi", "features")
MPP_PATTERN = re.compile(r"\+?(\d*[.,]?\d+(?:e[+-]?\d+)?) ?(?:[uμ]m|microns?)?(?:/px|/pixel)?")
UBC_MPP = {"true": 0.25, "1": 0.25, "false": 0.5, "0": 0.5}  # by `is_tma`
UBC_LABELS = {"cc", "ec", "hgsc", "lgsc", "mc", "other", ""}
LUNGHIST_NAME_COLUMNS = ("superclass", "subclass", "resolution", "imageid")  # joined, they name the image
LUNGHIST_MPP = {"20x": 0.5, "40x": 0.25}  # nominal


def read_sheet(path: Path) -> Table:
    """Read a table that has a column of paths or slide IDs."""
    return _read_table_with_column(path, "path", "a `path` column (or slide_id, FILENAME, wsi or image_id)")


def find_sheet(directory: Path, clinical: Path | None) -> Path | None:
    """Return the label sheet in `directory`, or None if it contains no table other than `clinical`."""
    paths = [path for path in sorted(directory.iterdir()) if path.suffix.lower() in tables.TABLE_SUFFIXES]
    paths = [path for path in paths if path != clinical and not is_ignored(path)]
    if len(paths) < 2:
        return paths[0] if paths else None
    sheets = []
    for path in paths:
        with suppress(InputError):
            read_sheet(path)
            sheets.append(path)
    if len(sheets) != 1:
        names = format_truncated_list(path.name for path in paths)
        raise InputError(f"{directory} contains several tables ({names}). Give the path of the label sheet")
    return sheets[0]


def list_sheet(
    path: Path, slides: Path | None, label_column: str | None, has_clinical: bool
) -> ManifestReport:
    """Parse each row of the sheet at `path` into an entry. With `has_clinical`, its labels are ignored."""
    report, table = ManifestReport(path, base_directory=slides or path.parent), read_sheet(path)
    table = _complete_lunghist_table(table, report)
    label_column = None if has_clinical else label_column
    columns = _map_columns(path, table, label_column, need_label=bool(label_column))
    if "patient" in columns:
        report.patient_column = table.header[columns["patient"]]
    if is_generated := "metadata" in columns:
        _read_metadata(report, max(table.get_column(columns["metadata"])))
    resolver = PathResolver(report.base_directory, is_explicit=slides is not None)
    is_id = not normalize_column_name(table.header[columns["path"]]).endswith("path")

    for row, cells in table.rows.items():
        values = {name: cells[index] for name, index in columns.items()}
        if is_generated:
            values = {name: text.removeprefix("'") for name, text in values.items()}
        if has_clinical:
            values.pop("label", None)
        entry = DraftEntry(row, None)
        if message := table.get_overflow_message(row):
            entry.problems.append(message)
        try:
            entry.path = resolver.resolve_path(values["path"], is_id) if values["path"] else None
        except InputError as error:
            entry.problems.append(str(error))
        if not values["path"]:
            entry.problems.append("no path is given. Fill in the `path` column, or remove the row")
        if "patient" in values and _is_missing(values["patient"]) and not is_generated:
            entry.problems.append("no patient is given. Fill or unmerge the cell, or remove the column")
        else:
            entry.patient = values.get("patient", "")
        entry.problems += _parse_fields(entry, values)
        report.entries.append(entry)

    if normalize_column_name(report.patient_column) not in ("", "patient"):
        report.notes.append(f"Patient IDs are those of column {report.patient_column}.")
    if directories := format_truncated_list(sorted(resolver.search_directories), 3):
        report.notes.append(f"Files were searched for by name, and found in {directories}.")
    if "is_tma" in columns:
        report.has_one_file_per_patient = "patient" not in columns
        report.notes.append(
            "Unless a row gives mpp, the scale comes from is_tma, as UBC-OCEAN's participants report it: "
            "0.25 microns per pixel for TMAs (40x) and 0.5 for slides (20x)."
        )
    labels = {entry: normalize_text(entry.label) for entry in report.entries}
    is_ubc = "is_tma" in columns or normalize_column_name(table.header[columns["path"]]) == "imageid"
    if is_ubc and {"ec"} <= set(labels.values()) <= UBC_LABELS:
        for entry in report.entries:
            entry.label = "EN" if labels[entry] == "ec" else entry.label
        report.notes.append("UBC-OCEAN's label EC (endometrioid) is read as EN, the paper's name.")
    if report.has_one_file_per_patient:
        report.notes.append("UBC-OCEAN's table has no patient IDs, so each image counts as one patient.")
    if unused_columns := [name for i, name in enumerate(table.header) if name and i not in columns.values()]:
        report.notes.append(f"Columns that are not used: {format_truncated_list(unused_columns, 10)}.")
    report.has_label_column = has_clinical or "label" in columns
    return report


def _complete_lunghist_table(table: Table, report: ManifestReport) -> Table:
    """Return LungHist700's `data.csv` with the columns that it implies, and any other table unchanged."""
    keys = [normalize_column_name(name) for name in table.header]
    if not set(LUNGHIST_NAME_COLUMNS) <= set(keys) or {"file", "path", "filename"} & set(keys):
        return table
    added, rows = [name for name in ("file", "label", "mpp") if name not in keys], {}
    for row, cells in table.rows.items():
        parts = [normalize_value(cells[keys.index(key)]) for key in LUNGHIST_NAME_COLUMNS]
        name = "_".join(part for part in parts if not _is_missing(part))
        values = {"file": name, "label": parts[0], "mpp": str(LUNGHIST_MPP.get(parts[2], parts[2]))}
        rows[row] = [*(values[column] for column in added), *cells]
    report.notes.append(
        "This is LungHist700's table: by default the label is `superclass`, and the scale is 0.5 microns per "
        "pixel at 20x and 0.25 at 40x."
    )
    return Table([*added, *table.header], rows)


def join_clinical_table(
    report: ManifestReport,
    path: Path,
    label_column: str | None,
    keep_labels: Sequence[str],
    need_labels: bool,
) -> None:
    """Set each entry's label from the clinical table, and its split and site unless the sheet gives them."""
    if not (report.has_patient_ids or report.patient_column):
        raise InputError(f"{report.source} needs a `patient` column, which is the key for joining {path}")
    table = _read_table_with_column(path, "patient", "a `PATIENT` column")
    id_indexes = _find_columns(table.header, COLUMNS["patient"])
    if not label_column and len(table.header) == 2:
        label_column = table.header[1 - id_indexes[0]]
    columns = _map_columns(path, table, label_column, need_label=True)
    report.notes.append(f"Labels are those of column {table.header[columns['label']]} in {path.name}.")

    # GDC's tables have two IDs for each patient, of which only one occurs in the sheet.
    patients = {normalize_text(entry.patient) for entry in report.entries} - {""}
    sheet_column = normalize_column_name(report.patient_column)
    id_indexes.sort(key=lambda index: normalize_column_name(table.header[index]) != sheet_column)
    matching = (i for i in id_indexes if patients.intersection(map(normalize_text, table.get_column(i))))
    id_index = next(matching, id_indexes[0])
    fields = {"label", "split", "site"} & set(columns)
    markers = find_missing_labels(table.get_column(columns["label"]), keep_labels)
    records: dict[str, dict[str, str]] = {}
    for row, cells in table.rows.items():
        patient, error_message = cells[id_index], table.get_overflow_message(row)
        record = records.setdefault(normalize_text(patient), {}) if patient else {}
        for field in fields:
            value, previous = cells[columns[field]], record.get(field, "")
            if not previous or previous in markers:
                record[field] = value or previous
            elif value and value not in markers and normalize_value(value) != normalize_value(previous):
                error_message = f"patient {patient} has {field} {value!r}, but {previous!r} in an earlier row"
        if error_message:
            report.general_problems.append(f"{path.name}, row {row}: {error_message}")
    for entry in report.entries:
        record = records.get(normalize_text(entry.patient), {})
        unset_values = {name: value for name, value in record.items() if not getattr(entry, name)}
        entry.problems += _parse_fields(entry, unset_values)
    if need_labels and patients and patients.isdisjoint(records):
        examples = format_truncated_list(sorted(entry.patient for entry in report.entries), 3)
        raise InputError(
            f"no patient of the sheet ({examples}) is in column {table.header[id_index]} of {path.name} "
            f"({format_truncated_list(table.get_column(id_index), 3)})"
        )


def _read_metadata(report: ManifestReport, text: str) -> None:
    """Restore the cohort-level fields that `write_manifest` stored as JSON."""
    try:
        metadata = json.loads(text)
        report.class_order = tuple(map(str, metadata["classes"]))
        report.positive = metadata["positive"]
        report.has_patient_ids = metadata["has_patient_ids"] is True
        report.notes += map(str, metadata["notes"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{report.source}: column {METADATA_COLUMN} is invalid ({error!r})") from None


def _is_missing(text: str) -> bool:
    return normalize_text(text) == "none" or bool(find_missing_labels([text], ()))


def _find_columns(header: list[str], patterns: Sequence[str]) -> list[int]:
    """Return the indexes of the columns that match `patterns`, in the order of the patterns."""
    keys = [normalize_column_name(name) for name in header]
    return [index for pattern in patterns for index, key in enumerate(keys) if re.fullmatch(pattern, key)]


def _read_table_with_column(path: Path, field: str, expected_header: str) -> Table:
    def find_header(rows: Rows) -> int | None:
        """Select the row with the most known column names, since a title can equal one of them."""
        fields = {row: [f for f in COLUMNS if _find_columns(rows[row], COLUMNS[f])] for row in rows}
        candidates = [row for row in rows if field in fields[row]]
        return max(candidates, key=lambda row: len(fields[row]), default=None)

    return tables.read_table(path, find_header, expected_header)


def _map_columns(path: Path, table: Table, label_column: str | None, need_label: bool) -> dict[str, int]:
    """Return each field's column index."""
    keys = [normalize_column_name(name) for name in table.header]
    columns = {}
    patterns = COLUMNS | ({"label": (normalize_column_name(label_column),)} if label_column else {})
    if "wsifilename" in keys:  # BRACS.xlsx calls its split `Set`
        patterns["split"] = ("split", "set")
    for field, names in patterns.items():
        if indexes := _find_columns(table.header, names):
            if keys.count(keys[indexes[0]]) > 1:
                raise InputError(f"{path} has two columns named {table.header[indexes[0]]!r}. Remove one")
            columns[field] = indexes[0]
    if need_label and "label" not in columns:
        raise InputError(
            f"{path} has no column `{label_column or 'label'}`. "
            f"--label-column must be one of: {format_truncated_list(filter(None, table.header), 30)}."
        )
    return columns


def _parse_fields(entry: DraftEntry, values: dict[str, str]) -> Iterator[str]:
    """Set the fields of `entry` from `values`, and yield an error message for each invalid value."""
    for field, text in values.items():
        if tables.SPREADSHEET_ERROR.fullmatch(text) and not (field.endswith("label") and _is_missing(text)):
            yield f"`{field}` is the spreadsheet error {text}. Correct the formula"
    entry.label = normalize_number(values.get("label", ""))
    entry.roi_label = normalize_number(values.get("roi_label", "")) or entry.roi_label
    entry.site = values.get("site") or entry.site

    if not _is_missing(split := values.get("split", "")):
        entry.split = SPLITS.get(normalize_text(split).rstrip("."))
        if entry.split is None:
            yield f"`split` must be train or test, got {split!r}"
    if tma := values.get("is_tma"):
        entry.kind, entry.mpp = "slide", UBC_MPP.get(normalize_value(tma))
        if entry.mpp is None:
            yield f"`is_tma` must be true or false, got {tma!r}"
    if kind := normalize_text(values.get("kind", "")):
        if kind in KINDS:
            entry.kind = kind
        else:
            yield f"`kind` must be slide, roi or features, got {values['kind']!r}"
    if not _is_missing(values.get("mpp", "")):
        try:
            entry.mpp = _parse_mpp(values["mpp"])
        except InputError as error:
            yield str(error)


def _parse_mpp(text: str) -> float:
    """Parse microns per pixel, with a decimal point or comma and an optional unit."""
    match = MPP_PATTERN.fullmatch(normalize_text(text))
    mpp = float(match[1].replace(",", ".")) if match else math.nan
    check_mpp(mpp, repr(text))
    return mpp
